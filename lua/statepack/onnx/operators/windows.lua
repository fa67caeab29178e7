--- Convolution and pooling.
local check = require "statepack.check"
local internal = require("statepack.core").internal
local operands = require "statepack.nn.operands"
local pooling = require "statepack.nn.pooling"
local schema = require "statepack.onnx.schema"

local flag, int, ints, row = schema.flag, schema.int, schema.ints, schema.row
local unpack = table.unpack or unpack

local op = {}

local function sliding(attributes)
  attributes.auto_pad = schema.oneOf("NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID")
  attributes.dilations, attributes.pads, attributes.strides = ints(), ints(), ints()
  return attributes
end

local function listOf(a, name, count, least)
  return operands.sizes(name, a[name] and #a[name] > 0 and a[name] or least, count, least)
end

--- Shares padding out between the two ends. The odd one goes after, if `upper`.
local function halves(total, upper)
  local before = (upper and math.floor or math.ceil)(total / 2)
  return before, total - before
end

--- A `statepack.Window` for each spatial dimension of x.
local function windowsOf(a, x, kernel)
  local count, windows = #kernel, {}
  if count == 0 or x:nDimension() ~= count + 2 then
    check.fail("a window of %d dimensions does not fit shape %s", count, operands.shapeText(x:shape()))
  end
  local strides, dilations = listOf(a, "strides", count, 1), listOf(a, "dilations", count, 1)
  local pads = listOf(a.auto_pad == "NOTSET" and a or {}, "pads", 2 * count, 0)
  for i, size in ipairs(operands.sizes("kernel_shape", kernel, count, 1)) do
    local length, stride, before, after = x:size(i + 2), strides[i], pads[i], pads[count + i]
    if a.auto_pad:find "SAME" then
      local reach = (math.ceil(length / stride) - 1) * stride + (size - 1) * dilations[i] + 1
      before, after = halves(math.max(reach - length, 0), a.auto_pad == "SAME_UPPER")
    end
    local ceilMode = a.ceil_mode and not a.auto_pad:find "SAME"
    windows[i] = {
      size = size,
      stride = stride,
      dilation = dilations[i],
      before = before,
      after = after,
      ceilMode = ceilMode,
    }
  end
  return windows
end

--- Weights that the graph computes have no stated rank. Unless an attribute shows it, only a run refuses those.
local function lacksDimensions(a, inputs)
  local rank, sizes = (inputs[2] or {}).rank, a.kernel_shape or a.strides or a.dilations or {}
  local count = math.max((rank or 0) - 2, #sizes)
  return count > 2 and count .. " dimensions" or nil
end

local function spanOf(window) return (window.size - 1.0) * window.dilation + 1 end

--- Each of these two gives the padding before spatial dimension i, and the size of the result there.
local function convolved(window, length)
  return window.before,
    math.floor((window.before + length + window.after - spanOf(window)) / window.stride) + 1
end

local function transposed(window, length, a, i, count)
  local full = (length - 1) * window.stride + spanOf(window) + listOf(a, "output_padding", count, 0)[i]
  local wanted = a.output_shape and a.output_shape[#a.output_shape - count + i]
    or a.auto_pad:find "SAME" and length * window.stride
  if not wanted then return window.before, full - window.before - window.after end
  return (halves(math.max(full - wanted, 0), a.auto_pad == "SAME_UPPER")), wanted
end

local ONE_ROW = { stride = 1, dilation = 1, before = 0, size = 1 }

--- Unlike `sp.nn`'s layers, the operators beneath them take padding that differs at the two ends.
local function convolution(attributes, extent, operator)
  attributes.group, attributes.kernel_shape = int(1), ints()
  local convolving = row("x, w, b?", sliding(attributes), function(a, x, w, b)
    local kernel = operands.shapeOf("w", w, 3)
    if #kernel > 4 then check.fail("statepack cannot convolve in %d dimensions", #kernel - 2) end
    if a.kernel_shape then
      operands.expectShape("w", w, operands.leading(kernel, 2, unpack(a.kernel_shape)))
    end
    local windows = windowsOf(a, x, { kernel[3], kernel[4] })
    local groups, shape = operands.sizes("group", a.group, 1, 1)[1], operands.shapeOf("x", x, 3)
    if b then operands.expectShape("b", b, { extent == convolved and kernel[1] or kernel[2] * groups }) end
    for i, window in ipairs(windows) do
      window.before, window.size = extent(window, shape[i + 2], a, i, #windows)
      if window.size < 1 then check.fail("shape %s leaves no result", operands.shapeText(shape)) end
    end
    local isSignal = #windows == 1
    local down, across = isSignal and ONE_ROW or windows[1], windows[#windows]
    local y = operator(isSignal and x:unsqueeze(3) or x, isSignal and w:unsqueeze(3) or w, b, {
      groups = groups,
      strideY = down.stride,
      strideX = across.stride,
      dilationY = down.dilation,
      dilationX = across.dilation,
      top = down.before,
      left = across.before,
    }, down.size, across.size)
    return operands.like(x, isSignal and y:flatten(3) or y)
  end)
  convolving.lacks = lacksDimensions
  return convolving
end

op.Conv = convolution({}, convolved, internal.convolve)
op.ConvTranspose =
  convolution({ output_padding = ints(), output_shape = ints() }, transposed, internal.convolveTransposed)

local function pool(attributes, reduce)
  attributes.kernel_shape, attributes.ceil_mode = schema.required(ints()), flag(false)
  return row(
    "x",
    sliding(attributes),
    function(a, x) return reduce(x, windowsOf(a, x, a.kernel_shape), a.count_include_pad) end
  )
end

-- The order matters only to the indices, which are not given.
op.MaxPool = pool({ storage_order = int() }, pooling.max)
op.AveragePool = pool({ count_include_pad = flag(false) }, pooling.average)

-- Versions of ONNX's own reference differ on whether the overhang of such a window counts.
function op.AveragePool.lacks(a)
  for _, dilation in ipairs(a.ceil_mode and a.count_include_pad and a.dilations or {}) do
    if dilation > 1 then return "ceil_mode, count_include_pad and dilations at once" end
  end
end

local function globalPool(method)
  return row("x", {}, function(_, x)
    local spatial = {}
    for d = 3, math.max(x:nDimension(), 3) do
      spatial[d - 2] = d
    end
    return x[method](x, spatial, { keepDim = true })
  end)
end

op.GlobalAveragePool, op.GlobalMaxPool = globalPool "mean", globalPool "max"

return op
