--- The methods that a recipe can name: each is a rule from merge/, with mergekit's parameters and defaults.
local REQUIRED = require("statepack.cli.recipe.parameters").REQUIRED
local average = require "statepack.merge.average"
local task = require "statepack.merge.task"

---@class statepack.recipe.Method
---@field rule statepack.merge.Rule
---@field perModel table<string, any> The defaults of the parameters that each model has, but for a base.
---@field shared table<string, any> Those of the other parameters.
---@field settings table? The rule's settings that no parameter changes.
---@field hasBase boolean?
---@field models integer? How many it takes, if that is fixed.

local function thinned(rule, normalize, rescale)
  return {
    rule = rule,
    perModel = { weight = REQUIRED, density = 1.0 },
    shared = { lambda = 1.0, normalize = normalize, rescale = rescale },
    settings = { evenVote = 1.0 },
    hasBase = true,
  }
end

---@type table<string, statepack.recipe.Method>
return {
  linear = { rule = average.linear, perModel = { weight = REQUIRED }, shared = { normalize = true } },
  passthrough = { rule = average.linear, perModel = { scale = 1.0 }, shared = {}, models = 1 },
  slerp = {
    rule = average.slerp,
    perModel = {},
    shared = { t = REQUIRED },
    settings = { eps = 1e-16 },
    hasBase = true,
    models = 2,
  },
  task_arithmetic = {
    rule = task.arithmetic,
    perModel = { weight = REQUIRED },
    shared = { lambda = 1.0, normalize = false },
    hasBase = true,
  },
  ties = thinned(task.ties, true, false),
  dare_linear = thinned(task.dare, false, true),
  dare_ties = thinned(task.dareTies, false, true),
}
