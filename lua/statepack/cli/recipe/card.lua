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

--- The card's text. The hub links a model to the parents that its header names, and takes only its own names there.
---@param recipe statepack.recipe.Recipe
---@param names string[] The models, as the recipe has them.
---@return string
return function(recipe, names)
  local lines, fence = { "---", "tags: [merge]" }, fenceFor(recipe.text)
  local parents = {}
  for _, name in ipairs(names) do
    local isOnHub = name:find "^[%w_.-]+/[%w_.-]+$" and not internal.fileKind(name)
    parents[#parents + 1] = isOnHub and name or nil
  end
  if parents[1] then lines[#lines + 1] = "base_model: " .. json.encode(parents) end
  lines[#lines + 1] = ("---\n\n# Merged model\n\n`statepack merge` made it by the method `%s`, from this recipe:\n"):format(
    recipe.methodName
  )
  lines[#lines + 1] = ("%syaml\n%s\n%s\n"):format(fence, (recipe.text:gsub("\r?\n$", "")), fence)
  return table.concat(lines, "\n")
end
