--- Views, and how the gradients of many add up to that of the memory under them. A view is no step and has no rule
--- of its own: `transpose`, `narrow`, `expand`, `unfold` and the rest are all just an offset and strides.
local internal = require("statepack.core").internal
local numeric = require "statepack.numeric"
local sp = require("statepack.core").public

local views = {}

--- Where a tensor's elements lie. Two views with one `region` have the same elements, in the same order once their
--- dimensions are permuted by `order`.
---@class statepack.grad.View
---@field tensor statepack.Tensor
---@field storage lightuserdata
---@field owner any What the gradient belongs to: the storage, or the `detach` that this is a view of.
---@field offset integer
---@field last integer The offset of the last element.
---@field strides integer[]
---@field order integer[] The dimensions, from the greatest stride to the least.
---@field region string
---@field overlaps integer? If elements may repeat, other than by a stride of 0: the shorter of two dimensions that meet.
---@field isDense boolean Whether it is contiguous.
---@field repeats boolean Whether any dimension does so by a stride of 0.

---@param tensor statepack.Tensor
---@return statepack.grad.View
function views.of(tensor)
  local storage, alias, offset, strides, isDense = internal.placeOf(tensor)
  local shape, order = tensor:shape(), {}
  for d = 1, #shape do
    order[d] = d
  end
  table.sort(order, function(d, e) return strides[d] > strides[e] or strides[d] == strides[e] and d < e end)

  -- The region lists the sizes and strides from the inside out, with dimensions merged where they can be.
  local region, reach, inner, overlaps, repeats = { offset }, 0, nil, nil, false
  for i = #order, 1, -1 do
    local d, n = order[i], #region
    local size, stride = shape[d], strides[d]
    if size > 1 and stride > 0 then
      if n > 1 and stride == region[n - 1] * region[n] then
        region[n - 1] = region[n - 1] * size
      else
        region[n + 1], region[n + 2] = size, stride
      end
      if stride <= reach then overlaps = size < shape[inner] and d or inner end
      reach, inner = reach + (size - 1) * stride, d
    end
    repeats = repeats or size > 1 and stride == 0
  end
  return {
    tensor = tensor,
    storage = storage,
    owner = alias ~= 0 and alias or storage,
    offset = offset,
    last = offset + reach,
    strides = strides,
    order = order,
    region = table.concat(region, " "),
    overlaps = overlaps,
    repeats = repeats,
    isDense = isDense,
  }
end

--- Whether the columns of a tensor's matrices are dense, and not their rows.
---@param tensor statepack.Tensor
---@return boolean
function views.isTransposed(tensor)
  local strides = select(4, internal.placeOf(tensor))
  return strides[#strides - 1] == 1 and strides[#strides] > 1
end

--- Sums a gradient over the dimensions that a view was broadcast along, or repeats itself along.
local function sumRepeats(g, view)
  local shape, summed, extra = view.tensor:shape(), {}, g:nDimension() - view.tensor:nDimension()
  for d = 1, g:nDimension() do
    if view.strides[d - extra] == 0 then shape[d - extra] = 1 end
    if g:size(d) ~= (shape[d - extra] or 1) then summed[#summed + 1] = d end
  end
  return (summed[1] and g:sum(summed) or g):reshape(shape)
end

--- The gradient of some memory. While all of its views have one region, as most do, it is a sum that can be fused.
--- Otherwise each region is added into zeros that are laid out like the memory.
---@class statepack.grad.Gradient
---@field dtype string
---@field first integer The offsets that its views lie between.
---@field last integer
---@field parts {view: statepack.grad.View, sum: statepack.Tensor}[] One for each region, with its dimensions in `order`.
---@field byRegion table<string, table>
---@field memory statepack.Tensor?
local Gradient = {}
Gradient.__index = Gradient

---@param dtype string
---@param first integer
---@param last integer
---@return statepack.grad.Gradient
function views.gradient(dtype, first, last)
  return setmetatable({ dtype = dtype, first = first, last = last, parts = {}, byRegion = {} }, Gradient)
end

--- Adds the gradient of a view.
---@param view statepack.grad.View
---@param g statepack.Tensor
function Gradient:add(view, g)
  g = numeric.as(sumRepeats(g, view), self.dtype):permute(view.order)
  local part = self.byRegion[view.region]
  if part then
    part.sum = part.sum + g:reshape(part.sum:shape())
  else
    part = { view = view, sum = g }
    self.parts[#self.parts + 1], self.byRegion[view.region] = part, part
  end
end

--- The same view of the gradient's memory.
function Gradient:mirror(view)
  return internal.asStrided(self.memory, view.offset - self.first, view.tensor:shape(), view.strides)
end

--- Windows that overlap are added a slice at a time.
local function addInto(target, g)
  local d = views.of(target).overlaps
  if not d then return target:add_(g) end
  for i = 1, g:size(d) do
    addInto(target:select(d, i), g:select(d, i))
  end
end

function Gradient:addPartsToMemory()
  self.memory = self.memory or sp.zeros({ self.last - self.first + 1 }, self.dtype)
  for _, part in ipairs(self.parts) do
    local target = self:mirror(part.view):permute(part.view.order)
    for d = 1, target:nDimension() do
      target = target:narrow(d, 1, part.sum:size(d))
    end
    addInto(target, part.sum)
  end
  self.parts, self.byRegion = {}, {}
end

--- The gradient of a view in which no element repeats, or nil if none has reached it. With `clear`, the view
--- has none afterwards, as what it held before a write had no effect.
---@param view statepack.grad.View
---@param clear boolean
---@return statepack.Tensor?
function Gradient:take(view, clear)
  local part = self.byRegion[view.region]
  if not self.memory and #self.parts == (part and 1 or 0) then
    if not part then return nil end
    if clear then
      self.parts, self.byRegion = {}, {}
    end
    local inverse = {}
    for i, d in ipairs(view.order) do
      inverse[d] = i
    end
    return part.sum:reshape(view.tensor:permute(view.order):shape()):permute(inverse)
  end
  self:addPartsToMemory()
  local g = self:mirror(view)
  if not clear then return g end
  local copy = g:clone()
  g:fill_(0)
  return copy
end

return views
