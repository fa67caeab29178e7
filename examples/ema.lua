-- An exponential moving average of bf16 weights, kept in f32.
--
-- bf16 has 8 bits of precision, so a step of 1% of a small gap rounds to nothing and an average kept in bf16
-- stalls. Here both kinds follow a noisy fit of a linear model, and are scored by their distance from the truth.
local sp = require "statepack"

local STEPS, RATE, BATCH, INPUTS, OUTPUTS = 1500, 0.01, 16, 32, 8

local rng = sp.rng(1)
local truth = sp.State { weight = rng:normal { INPUTS, OUTPUTS }, bias = rng:normal { OUTPUTS } }

local function predict(model, x) return x:matmul(model:get("weight"):to "f32") + model:get "bias" end

local function gradients(model)
  local x = rng:normal { BATCH, INPUTS }
  local residual = (predict(model, x) - predict(truth, x) - rng:normal { BATCH, OUTPUTS }) / BATCH
  return sp.State { weight = x:transpose(1, 2):matmul(residual), bias = residual:sum(1) }
end

local weights = sp.State.zeros(truth):to "bf16"
local average, stalled = weights:to "f32", weights:clone()
local optimizer = sp.optim.sgd { lr = 0.1 }
local ema = sp.kernel(function(mean, latest, rate) return mean + (latest - mean) * rate end)

for _ = 1, STEPS do
  optimizer:step(weights, gradients(weights))
  ema:into(average, average, weights, RATE)
  ema:into(stalled, stalled, weights, RATE)
end

local function score(name, model)
  local distance = (truth - model):norm() / truth:norm()
  print(("%-14s %.4f from the truth"):format(name, distance))
  return distance
end

local latest, inF32, inBf16 =
  score("last weights", weights), score("f32 average", average), score("bf16 average", stalled)
assert(inF32 < latest / 2, "the average did not remove the noise")
assert(inF32 < inBf16 / 2, "f32 did no better than bf16")
