--- Layers that slide a window over their last dimensions: convolution and pooling.
local check = require "statepack.check"
local internal = require("statepack.core").internal
local operands = require "statepack.nn.operands"

local windows = {}

local like, widened = operands.like, operands.widened

local CONV_KEYS = { "stride", "padding", "dilation", "groups" }
local POOL_KEYS = { "stride", "padding" }

-- Up to this size, a window's elements are quicker combined one by one than by a reduction.
local MAX_UNROLLED = 4

local function checkInteger(name, value, min)
  if type(value) ~= "number" or value % 1 ~= 0 or value < min or value >= 2 ^ 31 then
    check.fail("%s: expected an integer from %d to 2^31 - 1, got %s", name, min, check.describe(value))
  end
  return math.floor(value)
end

--- One integer for each of `count` dimensions, from one for all or a list.
local function sizes(name, value, count, min, default)
  if value == nil then value = default end
  local isList, list = type(value) == "table", {}
  if isList and check.list(value, "a list of sizes") ~= count then
    check.fail("%s: expected one number or a list of %d, got a list of %d", name, count, #value)
  end
  for d = 1, count do
    list[d] = checkInteger(name, isList and value[d] or value, min)
  end
  return list
end

local function checkInput(x, spatial)
  local shape = operands.shapeOf("x", x, 0)
  if #shape ~= spatial + 1 and #shape ~= spatial + 2 then
    local expected = spatial == 1 and "channels,length" or "channels,height,width"
    check.fail("x: expected [batch,%s] or [%s], got %s", expected, expected, operands.shapeText(shape))
  end
end

local function padded(x, d, before, after, value)
  return before + after > 0 and x:pad(d, before, after, value) or x
end

local function padForKernel(x, kernel, padding, stride, dilation)
  local same = padding == "same"
  padding = sizes("padding", (same or padding == "valid") and 0 or padding, #kernel, 0, 0)
  for d = #kernel, 1, -1 do
    if same and stride[d] > 1 then check.fail 'padding: "same" needs a stride of 1' end
    local total = same and dilation[d] * (kernel[d] - 1) or 2 * padding[d]
    x = padded(x, d - #kernel - 1, math.floor(total / 2), math.ceil(total / 2), 0)
  end
  return x
end

local function convolution(spatial, x, w, ...)
  local options, b = operands.optional(CONV_KEYS, 1, ...)
  checkInput(x, spatial)
  local shape = operands.shapeOf("w", w, 0)
  if #shape ~= spatial + 2 then
    check.fail("w: expected a rank of %d, got shape %s", spatial + 2, operands.shapeText(shape))
  end
  if b ~= nil then operands.expectShape("b", b, { shape[1] }) end
  local stride = sizes("stride", options.stride, spatial, 1, 1)
  local dilation = sizes("dilation", options.dilation, spatial, 1, 1)
  local groups = sizes("groups", options.groups, 1, 1, 1)[1]

  local batched = x:nDimension() == spatial + 2
  local y = padForKernel(widened(x), { shape[3], shape[4] }, options.padding, stride, dilation)
  if not batched then y = y:unsqueeze(1) end
  if spatial == 1 then
    y = internal.convolve(y:unsqueeze(3), w:unsqueeze(3), b, groups, 1, 1, stride[1], dilation[1]):flatten(3)
  else
    y = internal.convolve(y, w, b, groups, stride[1], dilation[1], stride[2], dilation[2])
  end
  return like(x, batched and y or y:flatten(1, 2))
end

function windows.conv1d(x, w, ...) return convolution(1, x, w, ...) end
function windows.conv2d(x, w, ...) return convolution(2, x, w, ...) end

--- Pools along the height and then along the width, which takes fewer steps than both at once. `combine`
--- and `reduce` name the elementwise method and the reduction. Also returns the number of values in a window.
local function pool(x, size, options, fill, combine, reduce)
  options = check.options(options, POOL_KEYS)
  size = sizes("size", size, 2, 1)
  local stride, padding =
    sizes("stride", options.stride, 2, 1, size), sizes("padding", options.padding, 2, 0, 0)
  for i, d in ipairs { -2, -1 } do
    if 2 * padding[i] > size[i] then
      check.fail("padding: %d is more than half of the window's size, %d", padding[i], size[i])
    end
    x = padded(x, d, padding[i], padding[i], fill)
    if x:size(d) < size[i] then
      check.fail("a window of size %d does not fit in a padded size of %d", size[i], x:size(d))
    end
    local slices = x:unfold(d, size[i], stride[i])
    if size[i] == 1 or size[i] > MAX_UNROLLED then
      x = slices[reduce](slices, -1)
    else
      x = slices:select(-1, 1)
      for j = 2, size[i] do
        x = x[combine](x, slices:select(-1, j))
      end
    end
  end
  return x, size[1] * size[2]
end

function windows.maxPool2d(x, size, options)
  checkInput(x, 2)
  return (pool(x, size, options, -math.huge, "maximum", "max"))
end

function windows.avgPool2d(x, size, options)
  checkInput(x, 2)
  local sums, count = pool(widened(x), size, options, 0, "add", "sum")
  return like(x, sums / count)
end

return windows
