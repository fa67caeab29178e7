--- Convolution, and its transpose.
local check = require "statepack.check"
local internal = require("statepack.core").internal
local operands = require "statepack.nn.operands"

local windows = {}

local sizes = operands.sizes

local CONV_KEYS = { "stride", "padding", "dilation", "groups" }
local TRANSPOSED_KEYS = { "stride", "padding", "outputPadding", "dilation", "groups" }

--- Each of these two gives the padding before a dimension of this size, and the size of the result there.
--- `axis` has the options' values for that dimension.
local function convolved(size, taps, axis)
  local reach = axis.dilation * (taps - 1.0)
  if axis.same and axis.stride > 1 then check.fail 'padding: "same" needs a stride of 1' end
  local padding = axis.same and reach or 2 * axis.padding
  if size + padding <= reach then
    local message = "a kernel of size %d and dilation %d does not fit in a padded size of %d"
    check.fail(message, taps, axis.dilation, size + padding)
  end
  return math.floor(padding / 2), math.floor((size + padding - reach - 1) / axis.stride) + 1
end

local function transposed(size, taps, axis)
  if axis.outputPadding >= math.max(axis.stride, axis.dilation) then
    check.fail("outputPadding: expected less than the stride or the dilation, got %d", axis.outputPadding)
  end
  local full = (size - 1.0) * axis.stride + axis.dilation * (taps - 1.0) + 1 + axis.outputPadding
  if size == 0 or full <= 2 * axis.padding then
    check.fail("an input of size %d leaves no result with a padding of %d", size, axis.padding)
  end
  return axis.padding, full - 2 * axis.padding
end

local ONE_ROW = { stride = 1, dilation = 1, padding = 0, outputPadding = 0 }

--- The options for the height and for the width. A signal is an image of one row.
local function axesOf(options, spatial, takesNames)
  local named = takesNames and (options.padding == "same" or options.padding == "valid")
  local stride = sizes("stride", options.stride, spatial, 1, 1)
  local dilation = sizes("dilation", options.dilation, spatial, 1, 1)
  local padding = sizes("padding", named and 0 or options.padding, spatial, 0, 0)
  local outputPadding = sizes("outputPadding", options.outputPadding, spatial, 0, 0)
  local function axis(d)
    local same = options.padding == "same"
    return {
      stride = stride[d],
      dilation = dilation[d],
      padding = padding[d],
      outputPadding = outputPadding[d],
      same = same,
    }
  end
  return spatial == 1 and ONE_ROW or axis(1), axis(spatial)
end

local function layer(spatial, keys, extent, operator)
  return function(x, w, ...)
    local options, b = operands.optional(keys, 1, ...)
    operands.checkSpatial(x, spatial)
    local shape = operands.shapeOf("w", w, 0)
    if #shape ~= spatial + 2 then
      check.fail("w: expected a rank of %d, got shape %s", spatial + 2, operands.shapeText(shape))
    end
    local groups = sizes("groups", options.groups, 1, 1, 1)[1]
    if b ~= nil then
      operands.expectShape("b", b, { extent == convolved and shape[1] or shape[2] * groups })
    end

    local batched = x:nDimension() == spatial + 2
    local y = batched and x or x:unsqueeze(1)
    if spatial == 1 then
      y, w = y:unsqueeze(3), w:unsqueeze(3)
    end
    local down, across = axesOf(options, spatial, extent == convolved)
    local top, height = extent(y:size(3), w:size(3), down)
    local left, width = extent(y:size(4), w:size(4), across)
    y = operator(y, w, b, {
      groups = groups,
      strideY = down.stride,
      strideX = across.stride,
      dilationY = down.dilation,
      dilationX = across.dilation,
      top = top,
      left = left,
    }, height, width)
    if spatial == 1 then y = y:flatten(3) end
    return operands.like(x, batched and y or y:flatten(1, 2))
  end
end

windows.conv1d = layer(1, CONV_KEYS, convolved, internal.convolve)
windows.conv2d = layer(2, CONV_KEYS, convolved, internal.convolve)
windows.convTranspose1d = layer(1, TRANSPOSED_KEYS, transposed, internal.convolveTransposed)
windows.convTranspose2d = layer(2, TRANSPOSED_KEYS, transposed, internal.convolveTransposed)

return windows
