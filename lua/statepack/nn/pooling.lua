--- Pooling: layers that reduce each window of their last dimensions to one value. They pool one dimension after
--- another, which takes fewer steps than all at once.
local check = require "statepack.check"
local core = require "statepack.core"
local numeric = require "statepack.numeric"
local operands = require "statepack.nn.operands"
local pass = require "statepack.grad.pass"

local sp, untraced = core.public, core.internal.untraced

local pooling = {}

local like, sizes, widened = operands.like, operands.sizes, operands.widened

local KEYS = { "stride", "padding", "ceilMode" }

-- Up to this size, a window's elements are quicker combined one by one than by a reduction.
local MAX_UNROLLED = 4
local MAX_POOLED = 16 -- likewise, by maxPool

--- How a window slides along one dimension.
---@class statepack.Window
---@field size integer
---@field stride integer
---@field dilation integer
---@field before integer padding
---@field after integer
---@field ceilMode boolean? whether a last window may hang over the end

--- How many windows there are along d, and how far the last one hangs over the padding.
local function countWindows(x, d, window)
  local span, stride = (window.size - 1) * window.dilation + 1, window.stride
  local length = window.before + x:size(d) + window.after
  local count = (window.ceilMode and math.ceil or math.floor)((length - span) / stride) + 1
  if window.ceilMode and (count - 1) * stride >= length - window.after then count = count - 1 end
  if count < 1 then check.fail("a window of size %d does not fit in a padded size of %d", span, length) end
  return count, math.max((count - 1) * stride + span - length, 0)
end

--- A view of the windows along d, with a new last dimension that runs through each.
local function slide(x, d, window, fill)
  local count, overhang = countWindows(x, d, window)
  local padded = operands.padded(x, d, window.before, window.after + overhang, fill)
  local slices = padded:unfold(d, (window.size - 1) * window.dilation + 1, window.stride)
  return slices:narrow(d, 1, count):unfold(-1, 1, window.dilation):select(-1, 1)
end

local ONE_ROW = { size = 1, stride = 1, dilation = 1, before = 0, after = 0 }

--- The greatest of each window in the last two dimensions.
local function maxOfPlanes(x, down, across)
  local shape, dtype = x:shape(), numeric.isHalf(x:dtype()) and "f32" or x:dtype()
  local rank, planes = #shape, x:unsqueeze(1):flatten(1, -3)
  shape[rank - 1], shape[rank] = countWindows(x, -2, down), (countWindows(x, -1, across))
  local y =
    core.internal.maxPool(numeric.as(planes, dtype), untraced(sp.full, {}, numeric.lowest(dtype), dtype), {
      groups = 1,
      strideY = shape[rank - 1] > 1 and down.stride or 1,
      strideX = shape[rank] > 1 and across.stride or 1,
      dilationY = down.dilation,
      dilationX = across.dilation,
      top = down.before,
      left = across.before,
    }, shape[rank - 1], shape[rank], down.size, across.size)
  return like(x, y:view(shape))
end

--- The greatest value of each window. `windows` has one for each of the last dimensions of x.
---@param x statepack.Tensor
---@param windows statepack.Window[]
---@return statepack.Tensor
function pooling.max(x, windows)
  local lowest, down, across = numeric.lowest(x:dtype()), windows[#windows - 1] or ONE_ROW, windows[#windows]
  if not pass.open and #windows <= 2 and math.max(down.size, across.size) <= MAX_POOLED then
    return maxOfPlanes(x, down, across)
  end
  for i = #windows, 1, -1 do
    local slices = slide(x, x:nDimension() - #windows + i, windows[i], lowest)
    -- With max, equal values would share the gradient. In PyTorch it goes to a window's first, in row-major order.
    x = pass.open and slices:gather(-1, slices:argmax(-1, { keepDim = true })):squeeze(-1) or slices:max(-1)
  end
  return x
end

--- The sum of each window.
local function sumsOf(x, windows)
  for i, window in ipairs(windows) do
    local slices = slide(x, x:nDimension() - #windows + i, window, 0)
    if window.size == 1 or window.size > MAX_UNROLLED then
      x = slices:sum(-1)
    else
      x = slices:select(-1, 1)
      for j = 2, window.size do
        x = x + slices:select(-1, j)
      end
    end
  end
  return x
end

--- How many values each window averages: one number if all are full, and otherwise a tensor.
local function countsOf(shape, dtype, windows, countsPadding)
  local counts = 1 ---@type any
  for i, window in ipairs(windows) do
    local own = window.size
    if window.ceilMode or not countsPadding and window.before + window.after > 0 then
      local length = shape[#shape - #windows + i]
      local inside = slide(sp.ones({ length }, dtype), 1, window, 0)
      if countsPadding then
        local starts = sp.arange(#inside, dtype) * window.stride
        own = ((window.before + length + window.after - starts) / window.dilation):ceil():minimum(own)
      else
        own = inside:sum(-1)
      end
    end
    counts = (type(counts) == "number" and counts or counts:unsqueeze(-1)) * own
  end
  return counts
end

--- The mean of each window, in which padding counts as zeros or not at all.
---@param x statepack.Tensor
---@param windows statepack.Window[]
---@param countsPadding boolean
---@return statepack.Tensor
function pooling.average(x, windows, countsPadding)
  local sums = sumsOf(widened(x), windows)
  return like(x, sums / untraced(countsOf, x:shape(), sums:dtype(), windows, countsPadding))
end

local function windowsOf(x, size, options)
  operands.checkSpatial(x, 2)
  options = check.options(options, KEYS)
  size = sizes("size", size, 2, 1)
  local stride, padding =
    sizes("stride", options.stride, 2, 1, size), sizes("padding", options.padding, 2, 0, 0)
  local ceilMode, windows = numeric.flag("ceilMode", options.ceilMode), {}
  for i, border in ipairs(padding) do
    if 2 * border > size[i] then
      check.fail("padding: %d is more than half of the window's size, %d", border, size[i])
    end
    windows[i] = {
      size = size[i],
      stride = stride[i],
      dilation = 1,
      before = border,
      after = border,
      ceilMode = ceilMode,
    }
  end
  return windows
end

function pooling.maxPool2d(x, size, options) return pooling.max(x, windowsOf(x, size, options)) end
function pooling.avgPool2d(x, size, options) return pooling.average(x, windowsOf(x, size, options), true) end

--- For `count` windows that cover a length evenly: a row of indices for each, which of them it has, and how many.
local function unevenWindows(length, count, dtype)
  local at = sp.arange(count, "i64")
  local starts = (at * length):idiv(count)
  local lengths = ((at + 1) * length + count - 1):idiv(count) - starts
  local offsets = sp.arange(lengths:max(), "i64")
  return (starts:unsqueeze(2) + offsets + 1):minimum(length),
    offsets:lt(lengths:unsqueeze(2)),
    lengths:to(dtype)
end

local function adaptiveMeans(x, count)
  local length = x:size(-1)
  if length % count == 0 then return x:unfold(-1, length / count, length / count):mean(-1) end
  local indices, inside, lengths = untraced(unevenWindows, length, count, x:dtype())
  return sp.where(inside, x:take(-1, indices), 0):sum(-1) / lengths
end

function pooling.adaptiveAvgPool2d(x, size)
  operands.checkSpatial(x, 2)
  size = sizes("size", size, 2, 1)
  if x:size(-2) * x:size(-1) == 0 then
    check.fail("x: shape %s has nothing to average", operands.shapeText(x:shape()))
  end
  if size[1] * size[2] == 1 then return x:mean({ -2, -1 }, { keepDim = true }) end
  local rows = adaptiveMeans(widened(x):transpose(-2, -1), size[1]):transpose(-2, -1)
  return like(x, adaptiveMeans(rows, size[2]))
end

return pooling
