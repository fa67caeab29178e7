--- `sp.optim`: optimizers with PyTorch's rules and defaults, each step one pass over memory.
local check = require "statepack.check"
local newOptimizer = require "statepack.optim.optimizer"
local rules = require "statepack.optim.rules"

require "statepack.optim.clip"

local function constructor(name)
  return check.export(name, function(options)
    local rule = rules[name](options)
    return newOptimizer(rule, options ~= nil and options.lr ~= nil)
  end)
end

---@alias statepack.AdamOptions {lr: number?, betas: number[]?, eps: number?, weightDecay: number?}

---@class statepack.optim
local optim = {}

---@type fun(options: {lr: number?, momentum: number?, nesterov: boolean?, weightDecay: number?}?): statepack.Optimizer
optim.sgd = constructor("sgd")

---@type fun(options: {lr: number?, alpha: number?, eps: number?, momentum: number?, centered: boolean?, weightDecay: number?}?): statepack.Optimizer
optim.rmsprop = constructor("rmsprop")

---@type fun(options: statepack.AdamOptions?): statepack.Optimizer
optim.adam = constructor("adam")

---@type fun(options: statepack.AdamOptions?): statepack.Optimizer
optim.adamw = constructor("adamw")

optim.CenteredState = require "statepack.optim.centered"

return optim
