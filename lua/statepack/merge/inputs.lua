--- The models of a merge, opened to be read one entry at a time.
local check = require "statepack.check"
local files = require "statepack.files"
local quantized = require "statepack.model.quantized"

-- A process may hold only so many files, and each shard is one. Models past these are opened anew for each entry.
local HELD_OPEN = 96

---@class statepack.merge.Source
---@field label string Which model this is, for a message.
---@field model statepack.model.Description
---@field onDisk boolean
---@field get fun(key: string|integer): any An entry, in a handle that the caller may free.
---@field entries statepack.merge.Entry[] Set by `match.align`, as are the next two.
---@field byName table<string, statepack.merge.Entry>
---@field ties table<string, statepack.model.Tie>

local inputs = {}

local function countFiles(weights)
  local index = weights:find "%.json$" and files.readJson(weights)
  local seen, count = {}, 0
  for _, shard in pairs(index and index.weight_map or {}) do
    count, seen[shard] = count + (seen[shard] and 0 or 1), true
  end
  return math.max(count, tonumber(weights:match "%-of%-(%d+)%.gguf$") or 1)
end

-- Raises if a model is of a kind whose entries cannot be merged one by one.
local function checkKind(description, label)
  if description.kind == "adapter" then
    check.fail(
      "%s is an adapter, not a model: fold it into its base first, as MODEL+ADAPTER in a recipe does",
      label
    )
  elseif description.kind == "parts" then
    check.fail(
      "%s has its weights in %s: merge into a folder",
      label,
      check.describe(description.parts[1].name)
    )
  end
  quantized.refuse(description, label)
end

--- Returns `f(sources, opened)`, where `opened` lists the files that are held open, starting with the first model's.
---@param descriptions statepack.model.Description[]
---@param labels string[]
---@param f fun(sources: statepack.merge.Source[], opened: statepack.Source[]): any
function inputs.using(descriptions, labels, f)
  local held, places, count = {}, {}, 0
  for i, description in ipairs(descriptions) do
    checkKind(description, labels[i])
    count = count + (description.weights and countFiles(description.weights) or 0)
    if i == 1 or not description.weights or count <= HELD_OPEN then
      held[#held + 1], places[i] = description.container or description.weights, #held + 1
    end
  end

  return files.using(held, function(opened)
    local sources = {}
    for i, description in ipairs(descriptions) do
      local function get(key)
        if places[i] then return opened[places[i]]:get(key) end
        return files.using(
          { description.container or description.weights },
          function(own) return own[1]:get(key) end
        )
      end
      sources[i] = { label = labels[i], model = description, onDisk = description.weights ~= nil, get = get }
    end
    return f(sources, opened)
  end)
end

return inputs
