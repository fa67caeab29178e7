--- Random values, tensors and packs, from `math.random`. A spec seeds it first.
local dense = require "spec.support.dense"
local formats = require "spec.support.formats"
local sp = require "statepack"

local generate = {}

function generate.pick(list) return list[math.random(#list)] end

function generate.dtype() return generate.pick(formats.computing) end

--- The values of a type at which operations are most likely to go wrong.
function generate.edges(dtype)
  local format = formats.types[dtype]
  if dtype == "bool" then return { false, true } end
  if dtype == "i64" and not formats.hasIntegers then return { 0, 1, -1, 2, -3, 7, 13, -13 } end
  local edges = { 0, 1, -1, 2, -3, 7, format.most, format.most - 1, format.least }
  local from = "i64"
  if formats.isFloat(dtype) then
    local least, huge = formats.spacing(0, dtype), math.huge
    edges =
      { 0.0, formats.NEGATIVE_ZERO, 1, -1, 0.5, -2.5, 0.1, 7, format.most, -least, huge, -huge, formats.NAN }
    from = "f64"
  end
  for i, edge in ipairs(edges) do
    edges[i] = formats.convert(from == "f64" and edge * 1.0 or edge, from, dtype)
  end
  return edges
end

local edgesOf = {}

--- Now and then an edge, and otherwise of moderate size.
function generate.value(dtype)
  edgesOf[dtype] = edgesOf[dtype] or generate.edges(dtype)
  if dtype == "bool" or math.random(8) == 1 then return generate.pick(edgesOf[dtype]) end
  if formats.isFloat(dtype) then
    return formats.round((math.random() - 0.5) * 2 ^ math.random(-3, 6), dtype)
  end
  local most = (dtype == "i64" and not formats.hasIntegers or math.random(2) == 1) and 12 or 70000
  return formats.wrap(math.random(-most, most), dtype)
end

--- Of rank 0 to `mostRank`, and now and then empty.
function generate.shape(mostRank)
  local shape = {}
  for d = 1, math.random(0, mostRank or 3) do
    shape[d] = math.random(16) == 1 and 0 or math.random(4)
  end
  return shape
end

--- A shape that broadcasts to the given one.
function generate.narrower(shape)
  local sizes = {}
  for d = math.random(3) == 1 and math.random(#shape + 1) or 1, #shape do
    sizes[#sizes + 1] = math.random(4) == 1 and 1 or shape[d]
  end
  return sizes
end

--- Contiguous. A large one repeats after 251 values, a period that no block or row shares.
function generate.dense(shape, dtype)
  local count, values = dense.count(shape), {}
  for i = 1, math.min(count, 251) do
    values[i] = generate.value(dtype)
  end
  local bytes = sp.fromList({ #values }, values, dtype):toBytes():rep(math.ceil(count / 251))
  return sp.fromBytes(shape, bytes:sub(1, count * formats.types[dtype].bytes), dtype)
end

--- Contiguous, transposed, inside a wider tensor, or with a gap after each element.
function generate.tensor(shape, dtype)
  local rank, style, sizes = #shape, math.random(4), { (table.unpack or unpack)(shape) }
  if rank == 0 or style == 1 then return generate.dense(shape, dtype) end
  local d = math.random(rank)
  if style == 2 then
    sizes[d], sizes[rank] = sizes[rank], sizes[d]
    return generate.dense(sizes, dtype):transpose(d, rank)
  elseif style == 3 then
    sizes[d] = sizes[d] + 2
    return generate.dense(sizes, dtype):narrow(d, 2, shape[d])
  end
  sizes[rank + 1] = 2
  return generate.dense(sizes, dtype):select(rank + 1, 2)
end

--- From `least` (default 0) to 5 shapes.
function generate.shapes(least)
  local shapes = {}
  for i = 1, math.random(least or 0, 5) do
    shapes[i] = generate.shape()
  end
  return shapes
end

--- Of mixed types, unless one is given.
function generate.pack(shapes, dtype)
  local tensors = {}
  for i, shape in ipairs(shapes or generate.shapes()) do
    tensors[i] = generate.tensor(shape, dtype or generate.dtype())
  end
  return sp.TensorPack(tensors)
end

return generate
