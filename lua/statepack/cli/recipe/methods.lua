--- The methods that a recipe can name, with their parameters and mergekit's defaults.
local REQUIRED = require("statepack.cli.recipe.parameters").REQUIRED
local blend = require "statepack.cli.recipe.blend"
local task = require "statepack.cli.recipe.task"

---@class statepack.recipe.Method
---@field merge fun(step: statepack.recipe.Step, first: any, others: table[], rng: any): any Leaves `first` alone.
---@field perModel table<string, any> The defaults of the parameters that each model has, but for a base.
---@field shared table<string, any> Those of the other parameters.
---@field hasBase boolean?
---@field models integer? How many it takes, if that is fixed.

local function thinned(thinning, elects, normalize, rescale)
  return {
    merge = task(thinning, elects),
    perModel = { weight = REQUIRED, density = 1.0 },
    shared = { lambda = 1.0, normalize = normalize, rescale = rescale },
    hasBase = true,
  }
end

---@type table<string, statepack.recipe.Method>
return {
  linear = { merge = blend.linear, perModel = { weight = REQUIRED }, shared = { normalize = true } },
  slerp = { merge = blend.slerp, perModel = {}, shared = { t = REQUIRED }, hasBase = true, models = 2 },
  passthrough = { merge = blend.passthrough, perModel = { scale = 1.0 }, shared = {}, models = 1 },
  task_arithmetic = {
    merge = task("none", false),
    perModel = { weight = REQUIRED },
    shared = { lambda = 1.0, normalize = false },
    hasBase = true,
  },
  ties = thinned("magnitude", true, true, false),
  dare_linear = thinned("random", false, false, true),
  dare_ties = thinned("random", true, false, true),
}
