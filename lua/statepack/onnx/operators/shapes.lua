--- Operators that move elements. Most give views.
local check = require "statepack.check"
local operands = require "statepack.nn.operands"
local schema = require "statepack.onnx.schema"
local sp = require("statepack.core").public

local counted, dimension, dimensions = schema.counted, schema.dimension, schema.dimensions
local int, ints, oneOf, product, row = schema.int, schema.ints, schema.oneOf, schema.product, schema.row
local unpack = table.unpack or unpack

local op = {}

op.Reshape = row("x, shape:list", { allowzero = schema.flag(false) }, function(a, x, shape)
  local sizes = {}
  for d, size in ipairs(shape) do
    sizes[d] = size == 0 and not a.allowzero and x:size(d) or size
  end
  return x:reshape(sizes)
end)

op.Flatten = row("x", { axis = int(1) }, function(a, x)
  local shape = x:shape()
  local split = a.axis == #shape and #shape or dimension(a.axis, #shape) - 1
  return x:reshape { product(shape, 1, split), product(shape, split + 1, #shape) }
end)

op.Transpose = row("x", { perm = ints() }, function(a, x)
  local rank = x:nDimension()
  local order = dimensions(a.perm, rank)
  if not a.perm then table.sort(order, function(d, e) return d > e end) end
  return x:permute(order)
end)

op.Squeeze = row("x, axes:list?", { axes = ints() }, function(a, x, axes)
  axes = axes or a.axes
  if not axes or #axes == 0 then return x:squeeze() end
  local dropped = dimensions(axes, x:nDimension())
  table.sort(dropped)
  for i = #dropped, 1, -1 do
    local size = x:size(dropped[i])
    if size ~= 1 then check.fail("axis %d has a size of %d, not 1", dropped[i] - 1, size) end
    x = x:squeeze(dropped[i])
  end
  return x
end)

op.Unsqueeze = row("x, axes:list?", { axes = ints() }, function(a, x, axes)
  axes = axes or a.axes or check.fail "axes is missing"
  local added = dimensions(axes, x:nDimension() + #axes)
  table.sort(added)
  for _, d in ipairs(added) do
    x = x:unsqueeze(d)
  end
  return x
end)

op.Expand = row("x, shape:list", {}, function(_, x, shape)
  local own, sizes = x:shape(), schema.sizes(shape)
  while #sizes < #own do
    table.insert(sizes, 1, 1)
  end
  for d, size in ipairs(sizes) do
    if size == 1 then sizes[d] = own[d - #sizes + #own] or 1 end
  end
  return x:expand(sizes)
end)

op.Tile = row("x, repeats:list", {}, function(_, x, repeats)
  for d, count in ipairs(schema.sizes(counted("repeats", repeats, x:nDimension()))) do
    local sizes = x:shape()
    table.insert(sizes, d, count)
    x = x:unsqueeze(d):expand(sizes):flatten(d, d + 1)
  end
  return x
end)

op.DepthToSpace = row("x", { blocksize = schema.required(int()), mode = oneOf("DCR", "CRD") }, function(a, x)
  local channels = a.mode == "DCR" and "(i j c)" or "(c i j)"
  return x:rearrange("n " .. channels .. " h w -> n c (h i) (w j)", { i = a.blocksize, j = a.blocksize })
end)

op.SpaceToDepth = row(
  "x",
  { blocksize = schema.required(int()) },
  function(a, x) return x:rearrange("n c (h i) (w j) -> n (i j c) h w", { i = a.blocksize, j = a.blocksize }) end
)

op.Concat = row(
  "x...",
  { axis = schema.required(int()) },
  function(a, x, ...) return ... and sp.cat({ x, ... }, dimension(a.axis, x:nDimension())) or x end
)

op.Split = row(
  "x, sizes:list? -> ...",
  { axis = int(0), split = ints(), num_outputs = int() },
  function(a, x, sizes)
    local d = dimension(a.axis, x:nDimension())
    if (a.num_outputs or a.outputs) ~= a.outputs then
      check.fail("num_outputs: expected %d, as the node has, got %d", a.outputs, a.num_outputs)
    end
    sizes = sizes or a.split
    if not sizes or #sizes == 0 then
      local each = math.ceil(x:size(d) / a.outputs)
      sizes = {}
      for i = 1, a.outputs do
        sizes[i] = math.max(0, math.min(each, x:size(d) - (i - 1) * each))
      end
    end
    return unpack(x:split(schema.sizes(counted("split", sizes, a.outputs)), d))
  end
)

--- Python's `x[start:stop:step]` along d.
local function slice(x, d, start, stop, step)
  if step == 0 then check.fail "steps: expected no 0" end
  local size = x:size(d)
  local function place(at, low, high) return math.min(math.max(at < 0 and at + size or at, low), high) end
  if step > 0 then
    start, stop = place(start, 0, size), place(stop, 0, size)
    x = x:narrow(d, start < stop and start + 1 or 1, math.max(stop - start, 0))
  else
    if stop >= 2 ^ 31 - 1 then stop = -size - 1 end -- To ONNX Runtime, this is "to the end" in either direction.
    start, stop = place(start, 0, size - 1), place(stop, -1, size - 1)
    x = x:narrow(d, stop < start and stop + 2 or 1, math.max(start - stop, 0)):flip(d)
  end
  step = math.min(math.abs(step), x:size(d))
  return step > 1 and x:unfold(d, 1, step):select(-1, 1) or x
end

op.Slice = row(
  "x, starts:list?, ends:list?, axes:list?, steps:list?",
  { starts = ints(), ends = ints(), axes = ints() },
  function(a, x, starts, ends, axes, steps)
    starts, axes = starts or a.starts or check.fail "starts is missing", axes or a.axes
    local count, rank = #starts, x:nDimension()
    starts, ends = counted("starts", starts, count), counted("ends", ends or a.ends, count)
    for i = 1, count do
      local d = dimension(axes and counted("axes", axes, count)[i] or i - 1, rank)
      x = slice(x, d, starts[i], ends[i], steps and counted("steps", steps, count)[i] or 1)
    end
    return x
  end
)

op.Trilu = row(
  "x, k:list?",
  { upper = schema.flag(true) },
  function(a, x, k) return x[a.upper and "triu" or "tril"](x, k and counted("k", k, 1)[1]) end
)

local PAD_MODES = { reflect = "reflect", edge = "replicate", wrap = "circular" }

op.Pad = row(
  "x, pads:list?, value:list?, axes:list?",
  { mode = oneOf("constant", "reflect", "edge", "wrap"), pads = ints(), value = schema.float(0) },
  function(a, x, pads, value, axes)
    local padded = dimensions(axes, x:nDimension())
    pads = counted("pads", pads or a.pads, 2 * #padded)
    for i, d in ipairs(padded) do
      local before, after = pads[i], pads[#padded + i]
      local fill = PAD_MODES[a.mode] or value and value[1] or a.value
      local cut = (before < 0 or after < 0) and { math.min(before, 0), math.min(after, 0) }
      -- What is cut off is not reflected, but the cut may reach into a constant that is added.
      if cut and a.mode ~= "constant" then x = x:pad(d, cut[1], cut[2]) end
      x = operands.padded(x, d, math.max(before, 0), math.max(after, 0), fill)
      if cut and a.mode == "constant" then x = x:pad(d, cut[1], cut[2]) end
    end
    return x
  end
)

return op
