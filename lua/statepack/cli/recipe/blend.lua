--- mergekit's `linear`, `slerp` and `passthrough`: weighted sums of the models themselves.
local arcWeights = require "statepack.merge.arc"
local check = require "statepack.check"
local eachBlock = require "statepack.merge.blocks"
local fold = require "statepack.merge.fold"
local forPrecision = require "statepack.cli.recipe.precision"
local internal = require("statepack.core").internal
local numeric = require "statepack.numeric"
local sp = require("statepack.core").public

-- Each model is added with one rounding, as by the fused multiply-add that mergekit gets from PyTorch.
local sumFor = forPrecision(function(precision, outDtype)
  local function widest(x) return numeric.as(x, "f64") end
  return fold({
    sums = 1,
    widen = precision.round,
    dtype = outDtype,
    start = function(first, weight) return { first * weight } end,
    add = function(sums, _, x, weight)
      return { numeric.as(widest(sums[1]) + widest(x) * weight, precision.wide) }
    end,
    finish = function(sums, _, _, divisor) return precision.round(sums[1] / divisor) end,
  })
end)

local function coefficient(step, x) return sp.tensor(x, step.dtype == "f64" and "f64" or "f32"):item() end

local function weightedSum(step, first, others, weights, divisor)
  local function operands(i) return coefficient(step, weights[i + 1]) end
  return sumFor(step.dtype, step.outDtype)(first, 0, others, operands, weights[1], divisor)
end

local blend = {}

---@param step statepack.recipe.Step
function blend.linear(step, first, others)
  local weights, total, size = {}, 0.0, 0.0
  for i, values in ipairs(step.perModel) do
    weights[i] = values.weight
    total, size = coefficient(step, total + coefficient(step, values.weight)), size + math.abs(values.weight)
  end
  if step.shared.normalize and math.abs(total) <= size * 1e-7 then
    check.fail("the weights for %s sum to zero, and cannot be normalized", check.describe(step.name))
  end
  return weightedSum(step, first, others, weights, step.shared.normalize and total or 1.0)
end

-- The angle depends, from its fifth digit on, on how the norms are summed: mergekit has PyTorch take one for each
-- block of this many values. src/bind/tensor/lane_norm.c says how PyTorch does that.
local NORM_BLOCK_SIZE = 1048576

local function cosineIn(dtype, a, b)
  local dot, squaresOfA, squaresOfB = 0, 0, 0
  local norm = dtype == "f64" and a.norm or internal.laneNorm
  eachBlock({ a, b }, function(ofA, ofB)
    local x, y = ofA:to(dtype), ofB:to(dtype)
    dot, squaresOfA, squaresOfB = dot + x:dot(y), squaresOfA + norm(x) ^ 2, squaresOfB + norm(y) ^ 2
    x:free()
    y:free()
  end, NORM_BLOCK_SIZE)
  -- To mergekit, a tensor of zeros is at a right angle to any other.
  return squaresOfA * squaresOfB == 0 and 0 or dot / math.sqrt(squaresOfA * squaresOfB)
end

---@param step statepack.recipe.Step
function blend.slerp(step, base, others)
  local other = others[1].read()
  local ofBase, ofOther = arcWeights(cosineIn(step.dtype, base, other), step.shared.t)
  return weightedSum(step, base, { { read = function() return other end } }, { ofBase, ofOther }, 1.0)
end

---@param step statepack.recipe.Step
function blend.passthrough(step, x) return weightedSum(step, x, {}, { step.perModel[1].scale }, 1.0) end

return blend
