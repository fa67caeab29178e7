--- The methods that a recipe can name: each is a rule from merge/, with mergekit's parameters and defaults.
local REQUIRED = require("statepack.cli.recipe.parameters").REQUIRED
local average = require "statepack.merge.average"
local geometry = require "statepack.merge.geometry"
local salient = require "statepack.merge.salient"
local task = require "statepack.merge.task"

---@class statepack.recipe.Method
---@field rule statepack.merge.Rule
---@field perModel table<string, any>? The defaults of the parameters that each model has, but for a base.
---@field shared table<string, any>? Those of the other parameters.
---@field settings table? The rule's settings that no parameter changes.
---@field adapt fun(settings: table)? Derives further settings from the shared parameters.
---@field base "needed"|"optional"|"first"|nil What a base_model is for. The "first" is a model like the others, as
--- any base_model is to a method without this key.
---@field least integer? How many models it needs, not counting a base.
---@field most integer? How many it takes.

local function thinned(rule, normalize, rescale, further)
  local perModel = further or {}
  perModel.weight, perModel.density = REQUIRED, 1.0
  return {
    rule = rule,
    base = "needed",
    perModel = perModel,
    shared = { lambda = 1.0, normalize = normalize, rescale = rescale },
    settings = { evenVote = 1.0 },
  }
end

-- With it, a vector of zeros is at a right angle to any other.
local TINY = 1e-16

---@type table<string, statepack.recipe.Method>
return {
  linear = { rule = average.linear, perModel = { weight = REQUIRED }, shared = { normalize = true } },
  passthrough = { rule = average.linear, perModel = { scale = 1.0 }, most = 1 },
  slerp = {
    rule = geometry.slerp,
    base = "first",
    least = 2,
    most = 2,
    shared = { t = REQUIRED },
    settings = { eps = TINY, parallel = 0.9995 },
  },
  nuslerp = {
    rule = geometry.slerp,
    base = "optional",
    least = 2,
    most = 2,
    perModel = { weight = REQUIRED },
    shared = { nuslerp_flatten = true, nuslerp_row_wise = false },
    settings = { eps = TINY },
    adapt = function(settings)
      settings.dim = not settings.nuslerp_flatten and (settings.nuslerp_row_wise and 1 or -1)
    end,
  },
  multislerp = {
    rule = geometry.sphericalMean,
    base = "optional",
    perModel = { weight = REQUIRED },
    shared = { normalize_weights = true },
  },
  karcher = {
    rule = geometry.sphericalMean,
    shared = { max_iter = 10, tol = 1e-5 },
    settings = { normalize = true },
  },
  model_stock = {
    rule = geometry.modelStock,
    base = "needed",
    least = 2,
    shared = { filter_wise = false },
    settings = { eps = 1e-6 },
    adapt = function(settings) settings.dim = settings.filter_wise and -1 end,
  },
  task_arithmetic = {
    rule = task.arithmetic,
    base = "needed",
    perModel = { weight = REQUIRED },
    shared = { lambda = 1.0, normalize = false },
  },
  ties = thinned(task.ties, true, false),
  dare_linear = thinned(task.dare, false, true),
  dare_ties = thinned(task.dareTies, false, true),
  della = thinned(task.della, true, true, { epsilon = 0.15 }),
  della_linear = thinned(task.dellaLinear, false, true, { epsilon = 0.15 }),
  breadcrumbs = thinned(task.breadcrumbs, false, false, { gamma = 0.01 }),
  breadcrumbs_ties = thinned(task.breadcrumbsTies, false, false, { gamma = 0.01 }),
  sce = { rule = salient.sce, base = "needed", shared = { select_topk = 1.0 }, settings = { eps = 1e-6 } },
  nearswap = { rule = salient.nearswap, base = "needed", least = 1, most = 1, shared = { t = REQUIRED } },
  arcee_fusion = { rule = salient.arceeFusion, base = "needed", least = 1, most = 1 },
}
