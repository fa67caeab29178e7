--- The operands of a step, worked out once for a set of parameters so that later steps make no garbage.
local check = require "statepack.check"
local listing = require "statepack.listing"
local numeric = require "statepack.numeric"
local sp = require("statepack.core").public

local unpack = table.unpack or unpack

--- The `{key, shape, dtype}` of each floating parameter's slots; an unnamed entry's key is its position as text.
---@alias statepack.optim.Layout {entries: table[], hasHalves: boolean?}

---@class statepack.optim.Binding
---@field params any As the caller gave them.
---@field floats any Their floating entries.
---@field layout statepack.optim.Layout
---@field slots any[] The kernel's slot operands.
---@field destinations any[] `floats`, then `slots`.
---@field shape integer[]? A lone tensor's.
---@field positions integer[]? Where `floats` lie in `params`, unless they are all of it.
---@field fullGrads any The last gradients that had to be cut down,
---@field floatGrads any and what they came to.
local Binding = {}
Binding.__index = Binding

local function addSlot(layout, key, tensor)
  local dtype = numeric.wideType(tensor)
  table.insert(layout.entries, { tostring(key), tensor:shape(), dtype })
  layout.hasHalves = layout.hasHalves or dtype ~= tensor:dtype()
end

local function pick(container, positions, names)
  local list = {}
  for i, position in ipairs(positions) do
    list[i] = container:get(position)
  end
  local pack = sp.TensorPack(list)
  return names and sp.State.fromTensorPack(pack, names) or pack
end

---@return statepack.optim.Binding
function Binding.new(params)
  local self = setmetatable({ params = params, floats = params, layout = { entries = {} } }, Binding)
  if check.typeOf(params) == "Tensor" then
    if not params:isFloat() then check.fail("expected floating parameters, got %s", params:dtype()) end
    self.shape = params:shape()
    addSlot(self.layout, 1, params)
    return self
  end

  check.expect(check.isContainer(params), "a State, TensorPack or Tensor of parameters", params)
  local positions, names, position = {}, {}, 0
  for key, tensor in params:entries() do
    position = position + 1
    if tensor:isFloat() then
      positions[#positions + 1] = position
      addSlot(self.layout, key, tensor)
      if type(key) == "string" then names[#names + 1] = key end
    end
  end
  if #positions < #params then
    self.positions, self.floats = positions, pick(params, positions, names[1] and names)
  end
  return self
end

--- Whether this binding is for `params`. A tensor's handle, unlike a container, can change its shape.
---@return boolean
function Binding:serves(params)
  return rawequal(params, self.params) and (not self.shape or params:isSize(self.shape))
end

---@param held statepack.optim.Slots Fitted to `self.layout`.
function Binding:attach(held)
  local slots = {}
  for i, slot in ipairs(held) do
    slots[i] = self.shape and slot:get(1) or slot
  end
  self.slots, self.destinations = slots, { self.floats, unpack(slots) }
end

--- The gradients of `floats`. The kernel checks what this does not.
function Binding:gradients(grads)
  if self.shape then
    check.expect(check.typeOf(grads) == "Tensor", "a Tensor of gradients", grads)
    if not grads:isSize(self.shape) then -- The kernel would broadcast it.
      check.fail(
        "gradients: expected %s, got %s",
        listing.shape(self.params:shape()),
        listing.shape(grads:shape())
      )
    end
    return grads
  end

  check.expect(check.isContainer(grads), "a State or TensorPack of gradients", grads)
  if not self.positions or #grads ~= #self.params then return grads end
  if not rawequal(grads, self.fullGrads) then
    local layout = {}
    for key, tensor in self.params:entries() do
      layout[#layout + 1] = type(key) == "string" and { key, tensor:shape() } or tensor:shape()
    end
    self.fullGrads, self.floatGrads = grads, pick(grads:cast(layout), self.positions)
  end
  return self.floatGrads
end

return Binding
