--- Losses. Each computes one value for each example, and then reduces them.
local check = require "statepack.check"
local numeric = require "statepack.numeric"
local operands = require "statepack.nn.operands"
local sp = require("statepack.core").public

local losses = {}

local like, shapeText, widened = operands.like, operands.shapeText, operands.widened

local KEYS, HUBER_KEYS = { "reduction" }, { "reduction", "delta" }
local ENTROPY_KEYS = { "reduction", "labelSmoothing", "ignore" }

--- `counted` marks the values that a mean counts, if not all.
local function reduce(x, values, reduction, counted)
  if reduction == "none" then return like(x, values) end
  if reduction == "sum" then return values:sum() end
  if reduction ~= nil and reduction ~= "mean" then
    check.fail('reduction: expected "mean", "sum" or "none", got %s', check.describe(reduction))
  end
  return counted and values:sum() / counted:sum() or values:mean()
end

--- The input and its targets, in the type to compute in. Targets may broadcast but the input may not, since
--- [n,1] beside [n] would compare every example with every other.
---@return statepack.Tensor, statepack.Tensor|number
local function paired(x, targets)
  local shape = operands.shapeOf("x", x, 0)
  if type(targets) == "number" or numeric.isRunTime(targets) then return widened(x), targets end
  check.expect(check.typeOf(targets) == "Tensor", "a Tensor or a number as the targets", targets)
  for d = 1, targets:nDimension() do
    local size = targets:size(-d)
    if d > #shape or size ~= 1 and size ~= shape[#shape + 1 - d] then
      check.fail("targets: expected shape %s, got %s", shapeText(shape), shapeText(targets:shape()))
    end
  end
  return widened(x), numeric.as(targets, numeric.wideType(x))
end

---@param x statepack.Tensor
---@param targets statepack.Tensor|number
---@param options table?
function losses.mseLoss(x, targets, options)
  options = check.options(options, KEYS)
  local a, b = paired(x, targets)
  return reduce(x, (a - b) ^ 2, options.reduction)
end

---@param x statepack.Tensor
---@param targets statepack.Tensor|number
---@param options table?
function losses.huberLoss(x, targets, options)
  options = check.options(options, HUBER_KEYS)
  local delta = numeric.nonNegative("delta", options.delta, 1)
  if delta == 0 then check.fail "delta: expected a number above 0, got 0" end
  local a, b = paired(x, targets)
  local distance = (a - b):abs()
  local near = distance:clamp(0, delta)
  return reduce(x, near * (distance - 0.5 * near), options.reduction)
end

---@param x statepack.Tensor
---@param targets statepack.Tensor|number
---@param options table?
function losses.bceWithLogits(x, targets, options)
  options = check.options(options, KEYS)
  local logits, y = paired(x, targets)
  return reduce(x, (1 - y) * logits + logits:neg():softplus(), options.reduction)
end

local function asTensor(targets)
  if type(targets) == "table" or type(targets) == "number" then return sp.tensor(targets, "i64") end
  check.expect(check.typeOf(targets) == "Tensor", "a Tensor of classes or of probabilities", targets)
  return targets
end

---@param x statepack.Tensor
---@param targets statepack.Tensor|table|integer
---@param options table?
function losses.crossEntropy(x, targets, options)
  options = check.options(options, ENTROPY_KEYS)
  local smoothing, ignore = numeric.fraction("labelSmoothing", options.labelSmoothing, 0), options.ignore
  if ignore ~= nil and (type(ignore) ~= "number" or ignore % 1 ~= 0) then
    check.fail("ignore: expected an integer, got %s", check.describe(ignore))
  end
  local shape = operands.shapeOf("logits", x, 1)
  local examples = operands.leading(shape, #shape - 1)
  targets = asTensor(targets)
  if targets:dtype() == "bool" or not targets:isSize(targets:isFloat() and shape or examples) then
    local problem = "targets: expected integers of shape %s or probabilities of shape %s, got %s %s"
    check.fail(problem, shapeText(examples), shapeText(shape), targets:dtype(), shapeText(targets:shape()))
  end

  local logs = widened(x):logSoftmax(-1)
  local values, counted
  if targets:isFloat() then
    if ignore then check.fail "ignore: the targets are probabilities, and not classes" end
    values = -(logs * numeric.as(targets, logs:dtype())):sum(-1)
  else
    counted = ignore and targets:ne(math.floor(ignore))
    -- gather would count a negative class back from the last. It refuses 0.
    local classes = (counted and sp.where(counted, targets, 1) or targets):relu()
    values = -logs:gather(-1, classes:unsqueeze(-1)):squeeze(-1)
  end
  if smoothing > 0 then values = (1 - smoothing) * values - smoothing * logs:mean(-1) end
  return reduce(x, counted and sp.where(counted, values, 0.0) or values, options.reduction, counted)
end

return losses
