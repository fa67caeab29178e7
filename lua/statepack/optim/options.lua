--- An optimizer's options in its saved state, as entries such as `adam.lr`. States from before 0.3 have none.
local check = require "statepack.check"
local numeric = require "statepack.numeric"
local sp = require("statepack.core").public

local options = {}

local function entryName(rule, option) return rule.name .. "." .. option end

---@param rule statepack.optim.Rule
---@param lr statepack.Tensor
---@return statepack.State
function options.save(rule, lr)
  local entries = { { entryName(rule, "lr"), lr:view({}):clone() } }
  for i, option in ipairs(rule.options) do
    local name, value = option[1], option[2]
    entries[i + 1] = { entryName(rule, name), sp.tensor(value, type(value) == "number" and "f64" or "bool") }
  end
  return sp.State(entries)
end

--- A saved state without its options, and then those.
---@param rule statepack.optim.Rule
---@param state statepack.State
---@return statepack.State, statepack.State
function options.split(rule, state)
  local names = { [entryName(rule, "lr")] = true }
  for _, option in ipairs(rule.options) do
    names[entryName(rule, option[1])] = true
  end
  local function isOption(_, name) return names[name] or false end
  return state:drop(isOption), state:filter(isOption)
end

--- A saved option. If the state has been cast since, `ours` stands for what it rounds to.
local function read(saved, name, ours)
  if not saved:has(name) then check.fail("the state lacks %s", check.describe(name)) end
  local tensor = saved:get(name)
  local isFlag = type(ours) == "boolean"
  if
    tensor:nElement() ~= 1 or not (isFlag and tensor:dtype() == "bool" or not isFlag and tensor:isFloat())
  then
    check.fail("%s: expected one %s", check.describe(name), isFlag and "bool" or "floating value")
  end
  if sp.tensor(ours, tensor:dtype()):item() == tensor:item() then return ours, tensor:dtype() end
  return tensor:item(), tensor:dtype()
end

--- Raises unless the saved options are the rule's. Returns the learning rate to go on with.
---@param rule statepack.optim.Rule
---@param saved statepack.State From `split`.
---@param lr number The optimizer's,
---@param lrGiven boolean and whether the script chose it.
---@return number
function options.load(rule, saved, lr, lrGiven)
  if #saved == 0 then return lr end
  for _, option in ipairs(rule.options) do
    local name, ours = entryName(rule, option[1]), option[2]
    local theirs = read(saved, name, ours)
    if theirs ~= ours then
      local problem = "%s is %s in the state, but %s in this %s"
      check.fail(problem, check.describe(name), check.describe(theirs), check.describe(ours), rule.name)
    end
  end
  if lrGiven then return lr end
  local theirs, dtype = read(saved, entryName(rule, "lr"), lr)
  if theirs ~= lr and dtype ~= "f64" and dtype ~= "f32" then
    check.fail("the saved lr has been rounded to %s; give one as an option", dtype)
  end
  return numeric.nonNegative("lr", theirs)
end

return options
