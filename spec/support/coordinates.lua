-- What a pattern means, coordinate by coordinate, in plain Lua. A side is a list of groups of axis names.
local coordinates = {}

--- A seeded generator of integers from `low` to `high`, the same on every Lua.
function coordinates.generator(seed)
  return function(low, high)
    seed = seed * 16807 % 2147483647
    return low + math.floor(seed / 64) % (high - low + 1)
  end
end

function coordinates.shuffled(random, list)
  local result = {}
  for i, item in ipairs(list) do
    table.insert(result, random(1, i), item)
  end
  return result
end

--- Cuts a list of axes into groups, some of them empty.
function coordinates.group(random, axes)
  local side = {}
  for i, axis in ipairs(axes) do
    if i == 1 or random(1, 3) > 1 then side[#side + 1] = {} end
    table.insert(side[#side], axis)
  end
  if random(1, 4) == 1 then table.insert(side, random(1, #side + 1), {}) end
  return side
end

function coordinates.text(left, right)
  local function write(side)
    local words = {}
    for d, group in ipairs(side) do
      words[d] = #group == 1 and group[1] or "(" .. table.concat(group, " ") .. ")"
    end
    return table.concat(words, " ")
  end
  return write(left) .. " -> " .. write(right)
end

--- The shape of a side, and its number of elements.
function coordinates.shape(side, lengths)
  local shape, count = {}, 1
  for d, group in ipairs(side) do
    shape[d] = 1
    for _, axis in ipairs(group) do
      shape[d] = shape[d] * lengths[axis]
    end
    count = count * shape[d]
  end
  return shape, count
end

--- Where a point, which gives each axis a coordinate from 0, lies in a side's row-major list.
local function position(side, lengths, point)
  local flat = 0
  for _, group in ipairs(side) do
    for _, axis in ipairs(group) do
      flat = flat * lengths[axis] + point[axis]
    end
  end
  return flat + 1
end

--- The output's elements: at each point it has the input's value at that point. Values that meet are
--- put together by `combine`.
function coordinates.denote(left, right, lengths, values, combine)
  local point, result = {}, {}
  local function visit(axis)
    if axis then
      for coordinate = 0, lengths[axis] - 1 do
        point[axis] = coordinate
        visit((next(lengths, axis)))
      end
    else
      local value, at = values[position(left, lengths, point)], position(right, lengths, point)
      result[at] = result[at] and combine(result[at], value) or value
    end
  end
  visit((next(lengths)))
  return result
end

return coordinates
