--- Plain-Lua tensors, as a shape and a row-major list, for the specs of joining and matrix products.
local sp = require "statepack"

local dense = {}

function dense.count(shape)
  local count = 1
  for _, size in ipairs(shape) do
    count = count * size
  end
  return count
end

--- The list of `f(index)` for every index of the shape, in row-major order. `f` may change its index.
function dense.tabulate(shape, f)
  local values = {}
  for position = 1, dense.count(shape) do
    local index, rest = {}, position - 1
    for d = #shape, 1, -1 do
      index[d] = rest % shape[d] + 1
      rest = math.floor(rest / shape[d])
    end
    values[position] = f(index)
  end
  return values
end

--- A function that reads the tensor's present values by index, broadcasting as NumPy does.
function dense.reader(tensor)
  local shape, values = tensor:shape(), tensor:toList()
  return function(index)
    local position = 0
    for d, size in ipairs(shape) do
      position = position * size + (size == 1 and 0 or index[#index - #shape + d] - 1)
    end
    return values[position + 1]
  end
end

--- Whole numbers from 0 to `most`, laid out in one of four ways at random: dense, with two dimensions
--- exchanged, inside a wider tensor, or with a gap after each element.
function dense.random(shape, dtype, most)
  local function filled(sizes)
    local values = {}
    for i = 1, dense.count(sizes) do
      values[i] = math.random(0, most or 5)
    end
    return sp.fromList(sizes, values, dtype)
  end
  local rank, style, sizes = #shape, math.random(4), {}
  if rank == 0 or style == 1 then return filled(shape) end
  for d, size in ipairs(shape) do
    sizes[d] = size
  end
  if style == 2 then
    local d = math.random(math.max(rank - 2, 1), rank)
    sizes[d], sizes[rank] = sizes[rank], sizes[d]
    return filled(sizes):transpose(d, rank)
  elseif style == 3 then
    sizes[rank] = sizes[rank] + 3
    return filled(sizes):narrow(rank, 2, shape[rank])
  end
  sizes[rank + 1] = 2
  return filled(sizes):select(rank + 1, 2)
end

--- Runs `f` with this many threads.
function dense.withThreads(count, f)
  local before = sp.config().threads
  sp.setThreads(count)
  local ok, result = pcall(f)
  sp.setThreads(before)
  if not ok then error(result, 0) end
  return result
end

return dense
