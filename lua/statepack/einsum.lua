--- `sp.einsum`, in einops' spelling. It is composed of views, sums and matrix products, so it can be traced.
---
--- A term is a tensor with a name for each dimension. The dimensions of `...` are named by their position
--- from the end: 1 is the last.
local check = require "statepack.check"

local unpack = table.unpack or unpack

local ELLIPSIS = "..."

local function indexOf(list, value)
  for i, item in ipairs(list) do
    if item == value then return i end
  end
end

local function filter(list, test)
  local kept = {}
  for _, item in ipairs(list) do
    if test(item) then kept[#kept + 1] = item end
  end
  return kept
end

local function concat(...)
  local joined = {}
  for _, list in ipairs { ... } do
    for _, item in ipairs(list) do
      joined[#joined + 1] = item
    end
  end
  return joined
end

local function axisText(axis) return type(axis) == "string" and check.describe(axis) or '"..."' end

-- Parsing

local function parseAxes(text)
  local axes = {}
  for word in text:gsub("%.%.%.", " ... "):gmatch "%S+" do
    if word == ELLIPSIS then
      if indexOf(axes, word) then check.fail '"..." may appear only once in a term' end
    elseif word:find "[()]" then
      check.fail "parentheses are not allowed; split or join axes with rearrange"
    elseif not word:find "^[A-Za-z_\128-\255][A-Za-z0-9_\128-\255]*$" then
      check.fail("%s is not the name of an axis", check.describe(word))
    end
    axes[#axes + 1] = word
  end
  return axes
end

local function withEllipsisOf(rank, axes)
  local at = indexOf(axes, ELLIPSIS)
  if at then table.remove(axes, at) end
  for position = 1, at and rank or 0 do
    table.insert(axes, at, position)
  end
  return axes
end

--- Records the sizes of a term's axes. A size of 1 broadcasts.
local function addSizes(sizes, term, index)
  for d, axis in ipairs(term.axes) do
    local size, known = term.tensor:size(d), sizes[axis] or 1
    local repeated = size ~= term.tensor:size(indexOf(term.axes, axis))
    if repeated or size ~= known and size ~= 1 and known ~= 1 then
      check.fail("axis %s has size %d in tensor %d, but %d before", axisText(axis), size, index, known)
    end
    sizes[axis] = size == 1 and known or size
  end
end

--- Returns the terms, the result's axes, and each axis's size.
local function parse(pattern, tensors)
  local left, right = pattern:match "^(.-)%->(.*)$"
  if not left then check.fail('the pattern %s has no "->"', check.describe(pattern)) end
  local count = select(2, left:gsub(",", "")) + 1
  if count ~= #tensors then check.fail("the pattern is for %d tensors, got %d", count, #tensors) end
  local terms, sizes, ellipsisRank = {}, {}, 0
  for text in (left .. ","):gmatch "([^,]*)," do
    local index, axes = #terms + 1, parseAxes(text)
    local tensor = tensors[index]
    local rank = indexOf(axes, ELLIPSIS) and math.max(tensor:nDimension() - #axes + 1, 0) or 0
    if #withEllipsisOf(rank, axes) ~= tensor:nDimension() then
      local shape = table.concat(tensor:shape(), ",")
      check.fail(
        "tensor %d has shape [%s], which %s does not fit",
        index,
        shape,
        check.describe(text:match "^%s*(.*%S)" or "")
      )
    end
    terms[index], ellipsisRank = { tensor = tensor, axes = axes }, math.max(ellipsisRank, rank)
    addSizes(sizes, terms[index], index)
  end
  local result = withEllipsisOf(ellipsisRank, parseAxes(right))
  for i, axis in ipairs(result) do
    if not sizes[axis] then check.fail("axis %s is only on the right", axisText(axis)) end
    if indexOf(result, axis) < i then check.fail("axis %s appears twice on the right", axisText(axis)) end
  end
  return terms, result, sizes
end

-- Computing

--- The term's tensor with a dimension for each of `axes`, and then one for each list of axes in `...`.
--- An axis that it lacks gets a size of 1.
local function arrange(term, axes, ...)
  local order, shape = {}, {}
  local function take(axis)
    local d = indexOf(term.axes, axis)
    order[#order + 1] = d
    return d and term.tensor:size(d) or 1
  end
  for i, axis in ipairs(axes) do
    shape[i] = take(axis)
  end
  for _, group in ipairs { ... } do
    local size = 1
    for _, axis in ipairs(group) do
      size = size * take(axis)
    end
    shape[#shape + 1] = size
  end
  return term.tensor:permute(order):reshape(shape)
end

--- Takes the diagonal of each repeated axis, and drops the axes that broadcast.
local function simplify(term, sizes)
  for d = #term.axes, 1, -1 do
    local axis, size = term.axes[d], term.tensor:size(d)
    local first = indexOf(term.axes, axis)
    if size ~= sizes[axis] then
      term.tensor = term.tensor:select(d, 1)
      table.remove(term.axes, d)
    elseif first < d then
      local order = {}
      for other = 1, #term.axes do
        if other ~= d then order[#order + 1] = other end
      end
      table.insert(order, first, d)
      local square = term.tensor:permute(order):flatten(first, first + 1)
      term.tensor = size == 0 and square or square:unfold(first, 1, size + 1):select(-1, 1)
      table.remove(term.axes, d)
    end
  end
  return term
end

local function sumExcept(term, wanted)
  local kept = filter(term.axes, function(axis) return indexOf(wanted, axis) end)
  if #kept == #term.axes then return term end
  local summed = filter(term.axes, function(axis) return not indexOf(wanted, axis) end)
  return { tensor = arrange(term, kept, summed):sum(-1), axes = kept, computed = true }
end

--- The product of two terms, summed over the axes that are not wanted.
local function contract(a, b, wanted, sizes)
  a, b = sumExcept(a, concat(wanted, b.axes)), sumExcept(b, concat(wanted, a.axes))
  local function axesIn(inA, inB)
    return filter(
      wanted,
      function(axis) return (indexOf(a.axes, axis) ~= nil) == inA and (indexOf(b.axes, axis) ~= nil) == inB end
    )
  end
  local batch, rows, columns = axesIn(true, true), axesIn(true, false), axesIn(false, true)
  local inner = filter(a.axes, function(axis) return not indexOf(wanted, axis) end)
  if rows[1] and columns[1] and indexOf(wanted, columns[1]) < indexOf(wanted, rows[1]) then
    a, b, rows, columns = b, a, columns, rows -- This spares a transposed copy of the result.
  end
  local axes, shape = concat(batch, rows, columns), {}
  if #inner == 0 then
    return { tensor = arrange(a, axes) * arrange(b, axes), axes = axes, computed = true }
  end
  for i, axis in ipairs(axes) do
    shape[i] = sizes[axis]
  end
  local product = arrange(a, batch, rows, inner):matmul(arrange(b, batch, inner, columns))
  return { tensor = product:reshape(shape), axes = axes, computed = true }
end

--- The result's axes, and then the others that the terms from `first` on have.
local function wantedAxes(result, terms, first)
  local wanted = result
  for _, term in ipairs { unpack(terms, first) } do
    wanted = concat(wanted, filter(term.axes, function(axis) return not indexOf(wanted, axis) end))
  end
  return wanted
end

return check.export("einsum", function(...)
  local tensors, count = { ... }, math.max(select("#", ...), 1)
  local pattern = tensors[count]
  check.expect(type(pattern) == "string", "a pattern as the last argument", pattern)
  tensors[count] = nil
  for i = 1, count - 1 do
    check.expect(check.typeOf(tensors[i]) == "Tensor", "a Tensor", tensors[i])
  end
  local terms, result, sizes = parse(pattern, tensors)
  for _, term in ipairs(terms) do
    simplify(term, sizes)
  end
  local total = terms[1]
  for i = 2, #terms do
    total = contract(total, terms[i], wantedAxes(result, terms, i + 1), sizes)
  end
  total = sumExcept(total, result)
  local tensor = arrange(total, result)
  return total.computed and tensor:contiguous() or tensor:clone()
end)
