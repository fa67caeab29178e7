local generate = require "spec.support.generate"
local list = require "spec.fuzz.api.signatures.list"
local make = require "spec.fuzz.api.arguments"

list.declare("sp", {
  ["Tensor factor"] = "matmul",
  ["square square contraction"] = "einsum",
})

list.signatures["Tensor.matmul_"] = "square square factor"

list.declare("Tensor", {
  ["factor"] = "matmul",
  ["{rank=small}"] = "svd",
})

function make.contraction()
  return generate.pick {
    "i j, j k -> k i",
    "i i, j k -> j",
    "... i, ... i -> ...",
    "..., ... ->",
    "i ..., j ... -> j ... i",
  }
end

-- The layers get tensors whose shapes fit each other, of any floating type and strides.
for kind, shape in pairs {
  rows = { 2, 3 },
  perFeature = { 3 },
  gruWeight = { 9, 3 },
  gruBias = { 9 },
  lstmWeight = { 12, 3 },
  lstmBias = { 12 },
  signal = { 2, 3, 7 },
  taps = { 3, 3, 2 },
  image = { 2, 3, 5, 6 },
  filters = { 3, 3, 2, 3 },
  heads = { 2, 2, 3 },
  scores = { 2, 2 },
} do
  make[kind] = function() return generate.tensor(shape, generate.pick { "f32", "f32", "f64", "f16", "bf16" }) end
end

function make.window() return generate.pick { 1, 1, 2, 3, 5, { 2, 1 } } end

function make.resizing()
  local options =
    generate.pick { { size = make.window() }, { scaleFactor = generate.pick { 2, 0.5, { 1.5, 3 } } } }
  options.mode = generate.pick { "nearest", "linear" }
  options.alignCorners = options.mode == "linear" and generate.pick { true, false }
  return options
end

local SLIDING = "stride=window,padding=small"

list.declare("sp.nn", {
  ["rows square perFeature?"] = "linear",
  ["indices rows"] = "embedding",
  ["rows rows gruWeight gruWeight gruBias? gruBias?"] = "gruCell",
  ["rows rows rows lstmWeight lstmWeight lstmBias? lstmBias?"] = "lstmCell",
  ["signal taps perFeature {" .. SLIDING .. ",dilation=window,groups=index}"] = "conv1d",
  ["image filters perFeature {" .. SLIDING .. ",dilation=window,groups=index}"] = "conv2d",
  ["signal taps perFeature {" .. SLIDING .. ",outputPadding=small,dilation=window,groups=index}"] = "convTranspose1d",
  ["image filters perFeature {" .. SLIDING .. ",outputPadding=small,dilation=window,groups=index}"] = "convTranspose2d",
  ["image window {" .. SLIDING .. ",ceilMode=boolean}"] = "maxPool2d avgPool2d",
  ["image window"] = "adaptiveAvgPool2d",
  ["image resizing"] = "interpolate",
  ["rows number?"] = "leakyRelu elu",
  ["rows"] = "hardsigmoid hardswish",
  ["signal window perFeature perFeature {eps=fraction}"] = "groupNorm",
  ["signal perFeature perFeature perFeature perFeature {eps=fraction}"] = "batchNorm",
  ["rows perFeature perFeature {eps=fraction,dims=small}"] = "layerNorm",
  ["rows perFeature {eps=fraction}"] = "rmsNorm",
  ["heads heads heads {mask=scores,causal=boolean,scale=number,length=small,grouped=boolean}"] = "attention",
  ["image small {base=number,interleaved=boolean}"] = "rope",
})
