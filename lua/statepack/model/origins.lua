--- Finding out where the layers of a new model come from, so that what config.json says of each can follow it.
local files = require "statepack.files"
local layers = require "statepack.model.layers"
local numeric = require "statepack.numeric"

local origins = {}

--- From the entries' names before and after a renaming.
---@param oldNames table<string, string> By the new ones.
---@return statepack.model.Origins
function origins.byName(oldNames)
  return function(stack, isResized)
    local list, moved = {}, isResized
    for new, old in pairs(oldNames) do
      local prefix, number = layers.split(new)
      if number and prefix == stack.prefix then
        local oldPrefix, oldNumber = layers.split(old)
        if oldPrefix ~= prefix or (list[number + 1] or oldNumber) ~= oldNumber then return nil end
        list[number + 1], moved = oldNumber, moved or oldNumber ~= number
      end
    end
    return moved and list or nil
  end
end

-- What follows the number in the name of the smallest matrix that every layer has.
local function commonMatrix(entries, stack)
  local counts, best, smallest = {}, nil, math.huge
  for _, entry in ipairs(entries) do
    local prefix, _, rest = layers.split(entry.name or "")
    if rest and prefix == stack.prefix and entry.floating and #entry.shape == 2 then
      counts[rest] = (counts[rest] or 0) + 1
      if counts[rest] == stack.count and entry.count < smallest then
        best, smallest = rest, entry.count
      end
    end
  end
  return best
end

--- From the values: a layer that was only moved or cast still has the matrices that it has in `like`.
---@param container any
---@param entries statepack.model.Entry[] The container's.
---@param like statepack.model.Description
---@return statepack.model.Origins
function origins.byValue(container, entries, like)
  return function(stack, isResized)
    local rest = isResized and commonMatrix(entries, stack)
    if not rest then return nil end
    local function isProbe(name)
      local prefix, _, own = layers.split(tostring(name))
      return prefix == stack.prefix and own == rest
    end
    local list = {}
    files.using({ like.weights }, function(opened)
      for _, name in ipairs(opened[1].keys) do
        local old, number = opened[1]:get(name), select(2, layers.split(tostring(name)))
        for i = 1, stack.count do
          local new = container:get(stack.prefix .. i - 1 .. "." .. rest)
          old = numeric.as(old, new:dtype())
          if (not list[i] or number == i - 1) and old == new then list[i] = number end
        end
      end
    end, { only = isProbe })
    for i = 1, stack.count do
      if not list[i] then return nil end
    end
    return list
  end
end

return origins
