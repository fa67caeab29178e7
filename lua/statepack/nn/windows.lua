--- Layers that slide a window over their last dimensions: convolution.
local check = require "statepack.check"
local internal = require("statepack.core").internal
local operands = require "statepack.nn.operands"

local windows = {}

local like, widened = operands.like, operands.widened
local checkInput, padded, sizes = operands.checkSpatial, operands.padded, operands.sizes

local CONV_KEYS = { "stride", "padding", "dilation", "groups" }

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

return windows
