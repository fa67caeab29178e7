--- Views of the oracle's models, defined by where each index leads and with no notion of strides.
--- Each returns a model, or nil where the call must raise.
local dense = require "spec.support.dense"
local oracle = require "spec.support.oracle"

local views = {}

local function resolve(i, count)
  if i ~= 0 and i >= -count and i <= count then return i > 0 and i or count + 1 + i end
end

local function copy(list) return { (table.unpack or unpack)(list) } end

-- `toSource` turns an index of the result into one of the model.
local function gather(model, shape, toSource)
  local values = dense.tabulate(shape, function(index)
    toSource(index)
    return oracle.at(model, index)
  end)
  return { dtype = model.dtype, shape = shape, values = values }
end

local function withShape(model, shape) return { dtype = model.dtype, shape = shape, values = model.values } end

function views.narrow(model, dimension, start, length)
  local d, shape = resolve(dimension, #model.shape), copy(model.shape)
  local first = d and (start == shape[d] + 1 and start or resolve(start, shape[d]))
  if not first or length < 0 or length > shape[d] - first + 1 then return nil end
  shape[d] = length
  return gather(model, shape, function(index) index[d] = index[d] + first - 1 end)
end

function views.select(model, dimension, position)
  local d, shape = resolve(dimension, #model.shape), copy(model.shape)
  local i = d and resolve(position, table.remove(shape, d))
  return i and gather(model, shape, function(index) table.insert(index, d, i) end)
end

function views.permute(model, dimensions)
  if #dimensions ~= #model.shape then return nil end
  local order, shape, seen = {}, {}, {}
  for place, dimension in ipairs(dimensions) do
    local d = resolve(dimension, #model.shape)
    if not d or seen[d] then return nil end
    order[place], shape[place], seen[d] = d, model.shape[d], true
  end
  return gather(model, shape, function(index)
    for place, i in ipairs(copy(index)) do
      index[order[place]] = i
    end
  end)
end

function views.transpose(model, first, second)
  local a, b, order = resolve(first, #model.shape), resolve(second, #model.shape), {}
  for d = 1, #model.shape do
    order[d] = d == a and b or d == b and a or d
  end
  return a and b and views.permute(model, order)
end

function views.unfold(model, dimension, size, step)
  local d, shape = resolve(dimension, #model.shape), copy(model.shape)
  if not d or size < 0 or size > shape[d] or step < 1 then return nil end
  shape[d], shape[#shape + 1] = math.floor((shape[d] - size) / step) + 1, size
  return gather(model, shape, function(index) index[d] = (index[d] - 1) * step + table.remove(index) end)
end

function views.expand(model, sizes)
  if #sizes < #model.shape then return nil end
  local shape = copy(sizes)
  for d, size in ipairs(sizes) do
    local own = model.shape[d - #sizes + #model.shape]
    if size == -1 and own then shape[d] = own end
    if shape[d] < 0 or own and own ~= 1 and own ~= shape[d] then return nil end
  end
  return gather(model, shape, function() end)
end

function views.reshape(model, sizes)
  local shape, open = copy(sizes), nil
  for d, size in ipairs(sizes) do
    if size < -1 or size == -1 and open then return nil end
    if size == -1 then
      open, shape[d] = d, 1
    end
  end
  if open and dense.count(shape) == 0 then return nil end
  if open then shape[open] = math.floor(#model.values / dense.count(shape)) end
  return dense.count(shape) == #model.values and withShape(model, shape) or nil
end

function views.flatten(model) return withShape(model, { #model.values }) end

function views.squeeze(model, dimension)
  local only, shape = dimension and resolve(dimension, #model.shape), {}
  if dimension and not only then return nil end
  for d, size in ipairs(model.shape) do
    if size ~= 1 or only and d ~= only then shape[#shape + 1] = size end
  end
  return withShape(model, shape)
end

function views.unsqueeze(model, dimension)
  local d, shape = resolve(dimension, #model.shape + 1), copy(model.shape)
  if not d then return nil end
  table.insert(shape, d, 1)
  return withShape(model, shape)
end

return views
