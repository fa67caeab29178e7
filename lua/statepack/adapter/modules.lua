--- Places each module of an adapter, a pair of low-rank factors, on the weight that it changes.
local bypassed = require "statepack.adapter.bypassed"
local check = require "statepack.check"
local experts = require "statepack.adapter.experts"
local listing = require "statepack.listing"
local numeric = require "statepack.numeric"
local peft = require "statepack.adapter.peft"
local slots = require "statepack.adapter.slots"

local modules = {}

local function sameShape(a, b) return listing.shape(a) == listing.shape(b) end

local function isConv1DName(name) return name:find "%f[%w]c_%a+%.weight$" or name:find "%f[%w]q_attn%.weight$" end

--- A function that says whether a weight is stored as [in, out], as GPT-2's are; or nil, if this model does not show it.
--- Other models have layers of the same names, so the size of a bias decides.
---@param entries statepack.model.Entry[]
---@param find fun(name: string): any
---@return fun(name: string): boolean?
function modules.orientation(entries, find)
  for _, entry in ipairs(entries) do
    local shape = entry.shape
    local bias = #shape == 2 and shape[1] ~= shape[2] and isConv1DName(entry.name)
    bias = bias and find((entry.name:gsub("weight$", "bias")))
    if bias and bias.count == shape[2] then
      return function(name) return isConv1DName(name) ~= nil end
    end
  end
  return function() end
end

-- The shape of B A. A convolution's A has the kernel's dimensions, and its B has ones there.
local function productShape(module)
  local shape, up = module.down:shape(), module.up:shape()
  if #shape < 2 or #up < 2 or shape[1] == 0 or up[2] ~= shape[1] or module.up:nElement() ~= up[1] * up[2] then
    local name = check.describe(module.name)
    check.fail("%s: lora_B %s and lora_A %s make no product", name, listing.shape(up), listing.shape(shape))
  end
  shape[1] = up[1]
  return shape
end

local function scaleOf(module, rank, options)
  local rslora = options.rslora
  if rslora == nil then rslora = module.config and module.config.settings.use_rslora end
  local alpha =
    numeric.finite("the alpha of " .. check.describe(module.name), options.alpha or module.alpha, rank)
  return alpha / (rslora and math.sqrt(rank) or rank)
end

-- PEFT corrects fan_in_fan_out for each layer but saves one value, so with its configuration the shape decides wherever
-- it can. `doubts` notes a square weight that had to go by that value, and whether any weight has contradicted it.
local function isTransposed(module, slot, known, option, doubts)
  local shape, stated = productShape(module), option
  if stated == nil then stated = known end
  if stated == nil then stated = module.config ~= nil and module.config.settings.fan_in_fan_out == true end
  local turned = #shape == 2 and { shape[2], shape[1] } or shape
  local asIs, asTurned = sameShape(shape, slot.shape), sameShape(turned, slot.shape)
  local transposed = #shape == 2 and (module.embedding or stated and not module.isParameter)
  if #shape == 2 and module.config and not module.embedding then
    if asIs ~= asTurned then transposed = asTurned end
    doubts.square = doubts.square or asIs and asTurned and known == nil and option == nil and module
    doubts.contradicted = doubts.contradicted or transposed ~= stated
  end
  if not (transposed and asTurned or not transposed and asIs) then
    slots.failShape(
      slot,
      transposed and turned or shape,
      (asIs or asTurned) and " (is fanInFanOut right?)" or nil
    )
  end
  return transposed
end

-- How many times PEFT's live model adds a module's product. Other tools change the weight itself, and so add it once.
local function timesAdded(module, slot, find)
  local how = (module.config or module.entry:find "^base_model%.") and bypassed(slot.name, find)
  if how == "by release" and module.up:any() then
    check.fail("only some releases of Transformers apply the LoRA on %s", check.describe(module.name))
  end
  if how ~= "always" then return 1 end
  if not module.entry:find "%.base_layer%.out_proj%." then return 0 end
  -- PEFT's wrapper of a whole MultiheadAttention does change this weight, and before 0.22 did so twice.
  if not module.config then
    check.fail(
      "the LoRA on %s depends on PEFT's version: give the adapter's folder",
      check.describe(module.name)
    )
  end
  return peft.isBefore(module.config.settings, 22) and 2 or 1
end

local function placeOnWeight(module, slot, transposed, find, options)
  local rank, outputs, times = module.down:size(1), module.up:size(1), timesAdded(module, slot, find)
  if times == 0 then return end
  if module.magnitude and module.magnitude:nElement() ~= outputs then
    local got = listing.shape(module.magnitude:shape())
    check.fail("%s: expected %d magnitudes, got %s", check.describe(module.name), outputs, got)
  end
  local left, right, scale =
    module.up:flatten(2), module.down:flatten(2), times * scaleOf(module, rank, options)
  if transposed then
    left, right = right:transpose(), left:transpose()
  end
  local update =
    { left = left, right = right, scale = scale, magnitude = module.magnitude, transposed = transposed }
  slots.assign(slot, "update", update, module.entry)
  if module.bias then
    local bias = find(module.name .. ".bias") or slots.failUnused(module.entry, module.name .. ".bias")
    if not module.bias:isSize(bias.shape) then slots.failShape(bias, module.bias:shape()) end
    slots.assign(bias, "shift", { bias = module.bias, scale = scale }, module.entry)
  end
end

-- `slot` has all the experts, or is nil if the base stores each by itself.
local function placeOnExperts(module, slot, find, options)
  ---@type statepack.adapter.Piece[]?, integer[]?
  local pieces, shape = {}, slot and slot.shape
  if not slot then
    pieces, shape = experts.pieces(module.name, find)
  end
  if not (pieces and shape) then return slots.failUnused(module.entry, module.name) end
  local left, right = experts.factors(module, shape, find)
  local scale = scaleOf(module, right:size(2), options)
  if slot then slots.assign(slot, "update", { left = left, right = right, scale = scale }, module.entry) end
  for _, piece in ipairs(pieces) do
    local rows, size = left[piece.expert]:narrow(1, piece.first, piece.rows), { piece.rows, shape[3] }
    if not sameShape(piece.entry.shape, size) then slots.failShape(piece.entry, size) end
    slots.assign(
      piece.entry,
      "update",
      { left = rows, right = right[piece.expert], scale = scale },
      module.entry
    )
  end
end

--- Notes each module's update on its slot. Returns the leading name, if any, that the base's names lack.
---@param list statepack.adapter.Module[]
---@param plan statepack.adapter.Slot[]
---@param find fun(name: string): any, string?
---@param options {alpha: number?, fanInFanOut: boolean?, rslora: boolean?}
---@return string?
function modules.place(list, plan, find, options)
  local orientation, doubts, lacked = modules.orientation(plan, find), {}, nil
  for _, module in ipairs(list) do
    local name = module.isParameter and module.name or module.name .. ".weight"
    local slot, root = find(name)
    slot, lacked = slot or find(module.name .. ".in_proj_weight"), lacked or root
    if module.isParameter and (not slot or #slot.shape == 3) then
      placeOnExperts(module, slot, find, options)
    else
      if not slot then slots.failUnused(module.entry, name) end
      local transposed = isTransposed(module, slot, orientation(slot.name), options.fanInFanOut, doubts)
      placeOnWeight(module, slot, transposed, find, options)
    end
  end
  if doubts.square and doubts.contradicted then
    local name = check.describe(doubts.square.name)
    check.fail("cannot tell which way round the square %s is stored: give fanInFanOut", name)
  end
  return lacked
end

return modules
