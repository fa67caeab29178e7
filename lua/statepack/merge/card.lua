--- The model card of a merge: what it was made of, and its recipe. A parent's card would claim that parent's name,
--- licence and scores.
local internal = require("statepack.core").internal
local json = require "statepack.json"

-- More backticks than the text has in a row, so that it stays text.
local function fenceFor(text)
  local longest = 2
  for run in text:gmatch "`+" do
    longest = math.max(longest, #run)
  end
  return ("`"):rep(longest + 1)
end

local card = {}

--- Takes the cards out of a model's files, and returns whether there were any.
---@param files table<string, statepack.model.File>
---@return boolean
function card.remove(files)
  local found = false
  for name in pairs(files) do
    if name:lower():find "^readme[^/]*%.md$" then
      files[name], found = nil, true
    end
  end
  return found
end

--- A card's file. The hub links a model to the parents that its header names, and takes only its own names there.
---@param maker string What made the model.
---@param names string[] The models, as they were given.
---@param recipe string? In YAML. Without one, the card lists the models.
---@return statepack.model.File
function card.new(maker, names, recipe)
  local text = recipe and recipe:gsub("\r?\n$", "") or "models: " .. json.encode(names)
  local lines, fence, parents = { "---", "tags: [merge]" }, fenceFor(text), {}
  for _, name in ipairs(names) do
    local isOnHub = name:find "^[%w_.-]+/[%w_.-]+$" and not internal.fileKind(name)
    parents[#parents + 1] = isOnHub and name or nil
  end
  if parents[1] then lines[#lines + 1] = "base_model: " .. json.encode(parents) end
  lines[#lines + 1] = ("---\n\n# Merged model\n\n%s made it from this:\n"):format(maker)
  lines[#lines + 1] = ("%syaml\n%s\n%s\n"):format(fence, text, fence)
  return { text = table.concat(lines, "\n") }
end

return card
