--- The update rules. Each checks its options and returns a Rule, whose `update` becomes one kernel.
local check = require "statepack.check"
local numeric = require "statepack.numeric"

---@class statepack.optim.Rule
---@field name string
---@field lr number
---@field options table[] The `{name, value}` of each option but `lr`, which a loaded state must agree with.
---@field slots string[] What follows a parameter's name in the names of its slots.
---@field counter string? The saved name of the step count.
---@field derived {suffix: string, compute: function}? A saved entry that is a function of the slots.
---@field betas number[]? Two numbers, whose powers by the step count `update` gets.
---@field torch statepack.optim.TorchRule
---@field update function From `p, g, lr`, those two powers and the slots, to the new `p` and slots.

--- The same rule in a `state_dict` of `torch.optim`.
---@class statepack.optim.TorchRule
---@field slots string[] In the order of the rule's own.
---@field options table[] The `{name, value}` of each option that must agree.
---@field countsSteps boolean?

local rules = {}

-- Where a gradient stays 0, as a dead unit's does, an average decays to a subnormal number and sticks there, and many
-- processors are a hundred times slower on those. Adding a tiny number and taking it off again keeps it above
-- them. That leaves 0 as it is, and in f32 every mean above 1e-15 and every mean square above 1e-22.
local GUARDS = { f32 = { mean = 2 ^ -76, square = 2 ^ -100 }, f64 = { mean = 2 ^ -900, square = 2 ^ -900 } }

local function settled(average, kind)
  local guard = GUARDS[average:dtype()][kind]
  return average + guard - guard
end

local function decayed(g, p, weightDecay) return weightDecay > 0 and g + weightDecay * p or g end

---@return statepack.optim.Rule
function rules.sgd(options)
  options = check.options(options, { "lr", "momentum", "nesterov", "weightDecay" })
  local momentum = numeric.nonNegative("momentum", options.momentum, 0)
  local weightDecay = numeric.nonNegative("weightDecay", options.weightDecay, 0)
  local nesterov = numeric.flag("nesterov", options.nesterov)
  if nesterov and momentum == 0 then check.fail("nesterov needs a momentum above 0") end

  return {
    name = "sgd",
    lr = numeric.nonNegative("lr", options.lr, 1e-3),
    options = { { "momentum", momentum }, { "nesterov", nesterov or false }, { "weightDecay", weightDecay } },
    slots = { momentum > 0 and "momentum_buffer" or nil },
    counter = "sgd.step",
    torch = {
      slots = { momentum > 0 and "momentum_buffer" or nil },
      options = {
        { "nesterov", nesterov or false },
        { "momentum", momentum },
        { "dampening", 0 },
        { "weight_decay", weightDecay },
        { "maximize", false },
      },
    },
    update = function(p, g, lr, _, _, velocity)
      g = decayed(g, p, weightDecay)
      if not velocity then return p - lr * g end
      velocity = settled(momentum * velocity + g, "mean")
      return p - lr * (nesterov and g + momentum * velocity or velocity), velocity
    end,
  }
end

-- Under a steady gradient the difference rounds to below zero, where its root would be NaN.
local function variance(square, mean) return (square - mean * mean):relu() end

---@return statepack.optim.Rule
function rules.rmsprop(options)
  options = check.options(options, { "lr", "alpha", "eps", "momentum", "centered", "weightDecay" })
  local alpha = numeric.fraction("alpha", options.alpha, 0.99)
  local eps = numeric.nonNegative("eps", options.eps, 1e-8)
  local momentum = numeric.nonNegative("momentum", options.momentum, 0)
  local weightDecay = numeric.nonNegative("weightDecay", options.weightDecay, 0)
  local centered = numeric.flag("centered", options.centered)

  local slots, torchSlots = { "square_avg.square_avg" }, { "square_avg" }
  if centered then
    slots[2], torchSlots[2] = "centered.grad_avg", "grad_avg"
  end
  if momentum > 0 then
    slots[#slots + 1], torchSlots[#slots + 1] = "momentum.buf", "momentum_buffer"
  end

  -- Returns the new parameter, and the new velocity if there is one.
  local function move(p, g, lr, spread, velocity)
    local direction = g / (spread:sqrt() + eps)
    if not velocity then return p - lr * direction end
    velocity = settled(momentum * velocity + direction, "mean")
    return p - lr * velocity, velocity
  end

  return {
    name = "rmsprop",
    lr = numeric.nonNegative("lr", options.lr, 1e-2),
    options = {
      { "alpha", alpha },
      { "eps", eps },
      { "momentum", momentum },
      { "centered", centered or false },
      { "weightDecay", weightDecay },
    },
    slots = slots,
    torch = {
      slots = torchSlots,
      countsSteps = true,
      options = {
        { "alpha", alpha },
        { "eps", eps },
        { "momentum", momentum },
        { "centered", centered or false },
        { "weight_decay", weightDecay },
        { "maximize", false },
      },
    },
    derived = {
      suffix = "centered.avg",
      compute = function(square, mean) return centered and variance(square, mean) or square:clone() end,
    },
    update = function(p, g, lr, _, _, square, ...)
      g = decayed(g, p, weightDecay)
      square = settled(alpha * square + (1 - alpha) * g * g, "square")
      if not centered then
        local moved, velocity = move(p, g, lr, square, ...)
        return moved, square, velocity
      end
      local mean = ...
      mean = settled(mean + (1 - alpha) * (g - mean), "mean")
      local moved, velocity = move(p, g, lr, variance(square, mean), select(2, ...))
      return moved, square, mean, velocity
    end,
  }
end

---@param name string
---@param decoupled boolean Whether weight decay shrinks the parameter, rather than joins the gradient.
---@return statepack.optim.Rule
local function adam(name, decoupled, options)
  options = check.options(options, { "lr", "betas", "eps", "weightDecay" })
  local betas = options.betas
  if betas == nil then betas = { 0.9, 0.999 } end
  if type(betas) ~= "table" or check.list(betas, "a list of two betas") ~= 2 then
    check.fail("betas: expected a list of two numbers, got %s", check.describe(betas))
  end
  local beta1, beta2 = numeric.belowOne("betas[1]", betas[1]), numeric.belowOne("betas[2]", betas[2])
  local eps = numeric.nonNegative("eps", options.eps, 1e-8)
  local weightDecay = numeric.nonNegative("weightDecay", options.weightDecay, decoupled and 1e-2 or 0)

  return {
    name = name,
    lr = numeric.nonNegative("lr", options.lr, 1e-3),
    options = { { "beta1", beta1 }, { "beta2", beta2 }, { "eps", eps }, { "weightDecay", weightDecay } },
    slots = { "exp_avg", "exp_avg_sq" },
    counter = name .. ".step",
    betas = { beta1, beta2 },
    torch = {
      slots = { "exp_avg", "exp_avg_sq" },
      countsSteps = true,
      options = {
        { "amsgrad", false },
        { "betas.0", beta1 },
        { "betas.1", beta2 },
        { "eps", eps },
        { "weight_decay", weightDecay },
        { "maximize", false },
        weightDecay > 0 and { "decoupled_weight_decay", decoupled } or nil,
      },
    },
    update = function(p, g, lr, power1, power2, mean, square)
      if not decoupled then
        g = decayed(g, p, weightDecay)
      elseif weightDecay > 0 then
        p = p * (1 - lr * weightDecay)
      end
      mean = settled(mean + (1 - beta1) * (g - mean), "mean")
      square = settled(beta2 * square + (1 - beta2) * g * g, "square")
      -- Both bias corrections go into the scalars, which leaves one root and one division for each value.
      local root = (1 - power2):sqrt()
      local rate = lr * root / (1 - power1)
      return p - rate * (mean / (square:sqrt() + eps * root)), mean, square
    end,
  }
end

function rules.adam(options) return adam("adam", false, options) end

function rules.adamw(options) return adam("adamw", true, options) end

return rules
