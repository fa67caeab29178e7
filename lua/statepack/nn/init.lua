--- `sp.nn`: the layers of `torch.nn.functional`, with its arguments, defaults and weight layouts. They are
--- composed of tensor calls, so they run eagerly, and `sp.compile` traces and fuses them.
local activations = require "statepack.nn.activations"
local attention = require "statepack.nn.attention"
local check = require "statepack.check"
local dense = require "statepack.nn.dense"
local losses = require "statepack.nn.losses"
local norms = require "statepack.nn.norms"
local pooling = require "statepack.nn.pooling"
local resample = require "statepack.nn.resample"
local training = require "statepack.nn.training"
local windows = require "statepack.nn.windows"

---@alias statepack.Sizes integer|integer[] One size for every spatial dimension, or one for each.

---@class statepack.ConvOptions
---@field stride statepack.Sizes?
---@field padding (statepack.Sizes|"same"|"valid")?
---@field dilation statepack.Sizes?
---@field groups integer?

---@class statepack.ConvTransposeOptions: statepack.ConvOptions
---@field padding statepack.Sizes?
---@field outputPadding statepack.Sizes?

---@class statepack.PoolOptions
---@field stride statepack.Sizes? By default, the window's size.
---@field padding statepack.Sizes?
---@field ceilMode boolean? Whether a last window may hang over the end.

---@class statepack.InterpolateOptions
---@field size statepack.Sizes?
---@field scaleFactor (number|number[])?
---@field mode ("nearest"|"linear"|"bilinear"|"trilinear")?
---@field alignCorners boolean?

---@class statepack.NormOptions
---@field eps number?

---@class statepack.LayerNormOptions: statepack.NormOptions
---@field dims integer? How many of the last dimensions make a row.

---@class statepack.BatchNormOptions: statepack.NormOptions
---@field training boolean? Whether to use the batch's statistics, and move the running ones towards them.
---@field momentum number? How far.

---@class statepack.LossOptions
---@field reduction ("mean"|"sum"|"none")?

---@class statepack.HuberOptions: statepack.LossOptions
---@field delta number?

---@class statepack.CrossEntropyOptions: statepack.LossOptions
---@field labelSmoothing number?
---@field ignore integer? A target that marks examples to leave out.

---@class statepack.AttentionOptions
---@field mask statepack.Tensor? True where a query may see a key, or floats to add to the scores.
---@field causal boolean? Query i sees keys 1 to i.
---@field scale number? By default, one over the root of a query's length.
---@field length (integer|statepack.Tensor)? How many keys count. With `causal`, the queries are the last of them.
---@field grouped boolean? Whether `k` and `v` have fewer heads, each shared by neighbouring heads of `q`.

---@class statepack.RopeOptions
---@field base number? 10,000 by default.
---@field interleaved boolean? Pairs neighbouring coordinates, and not those half a row apart.

---@class statepack.nn
local nn = {}

--- `x w^T + b`.
---@type fun(x: statepack.Tensor, w: statepack.Tensor, b: statepack.Tensor?): statepack.Tensor
nn.linear = check.export("linear", dense.linear)

--- The rows of `w` at these ids, which count from 1.
---@type fun(ids: statepack.Tensor, w: statepack.Tensor): statepack.Tensor
nn.embedding = check.export("embedding", dense.embedding)

--- One step of a GRU. Returns the next `h`.
---@type fun(x: statepack.Tensor, h: statepack.Tensor, wIh: statepack.Tensor, wHh: statepack.Tensor, bIh: statepack.Tensor?, bHh: statepack.Tensor?): statepack.Tensor
nn.gruCell = check.export("gruCell", dense.gruCell)

--- One step of an LSTM. Returns the next `h` and `c`.
---@type fun(x: statepack.Tensor, h: statepack.Tensor, c: statepack.Tensor, wIh: statepack.Tensor, wHh: statepack.Tensor, bIh: statepack.Tensor?, bHh: statepack.Tensor?): statepack.Tensor, statepack.Tensor
nn.lstmCell = check.export("lstmCell", dense.lstmCell)

--- Convolves `{batch, channels, length}`.
---@type fun(x: statepack.Tensor, w: statepack.Tensor, b: statepack.Tensor|statepack.ConvOptions|nil, options: statepack.ConvOptions?): statepack.Tensor
nn.conv1d = check.export("conv1d", windows.conv1d)

--- Convolves `{batch, channels, height, width}`.
---@type fun(x: statepack.Tensor, w: statepack.Tensor, b: statepack.Tensor|statepack.ConvOptions|nil, options: statepack.ConvOptions?): statepack.Tensor
nn.conv2d = check.export("conv2d", windows.conv2d)

--- The transpose of `conv1d`.
---@type fun(x: statepack.Tensor, w: statepack.Tensor, b: statepack.Tensor|statepack.ConvTransposeOptions|nil, options: statepack.ConvTransposeOptions?): statepack.Tensor
nn.convTranspose1d = check.export("convTranspose1d", windows.convTranspose1d)

--- The transpose of `conv2d`.
---@type fun(x: statepack.Tensor, w: statepack.Tensor, b: statepack.Tensor|statepack.ConvTransposeOptions|nil, options: statepack.ConvTransposeOptions?): statepack.Tensor
nn.convTranspose2d = check.export("convTranspose2d", windows.convTranspose2d)

--- The greatest value in each window of the last two dimensions.
---@type fun(x: statepack.Tensor, size: statepack.Sizes, options: statepack.PoolOptions?): statepack.Tensor
nn.maxPool2d = check.export("maxPool2d", pooling.maxPool2d)

--- The mean of each window of the last two dimensions.
---@type fun(x: statepack.Tensor, size: statepack.Sizes, options: statepack.PoolOptions?): statepack.Tensor
nn.avgPool2d = check.export("avgPool2d", pooling.avgPool2d)

--- The means of windows that give the last two dimensions this size.
---@type fun(x: statepack.Tensor, size: statepack.Sizes): statepack.Tensor
nn.adaptiveAvgPool2d = check.export("adaptiveAvgPool2d", pooling.adaptiveAvgPool2d)

--- Resizes the dimensions that follow the batch and the channels.
---@type fun(x: statepack.Tensor, options: statepack.InterpolateOptions): statepack.Tensor
nn.interpolate = check.export("interpolate", resample.interpolate)

--- `x` where that is positive, and `x * slope` elsewhere.
---@type fun(x: statepack.Tensor, slope: number?): statepack.Tensor
nn.leakyRelu = check.export("leakyRelu", activations.leakyRelu)

--- `x` where that is positive, and `alpha * x:expm1()` elsewhere.
---@type fun(x: statepack.Tensor, alpha: number?): statepack.Tensor
nn.elu = check.export("elu", activations.elu)

--- `(x / 6 + 0.5):clamp(0, 1)`.
---@type fun(x: statepack.Tensor): statepack.Tensor
nn.hardsigmoid = check.export("hardsigmoid", activations.hardsigmoid)

--- `x * hardsigmoid(x)`.
---@type fun(x: statepack.Tensor): statepack.Tensor
nn.hardswish = check.export("hardswish", activations.hardswish)

--- Gives each row a mean of 0 and a variance of 1, and then scales and shifts it.
---@type fun(x: statepack.Tensor, w: statepack.Tensor|statepack.LayerNormOptions|nil, b: statepack.Tensor|statepack.LayerNormOptions|nil, options: statepack.LayerNormOptions?): statepack.Tensor
nn.layerNorm = check.export("layerNorm", norms.layerNorm)

--- The same for each group of an example's channels, with a weight and a bias for each channel.
---@type fun(x: statepack.Tensor, groups: integer, w: statepack.Tensor|statepack.NormOptions|nil, b: statepack.Tensor|statepack.NormOptions|nil, options: statepack.NormOptions?): statepack.Tensor
nn.groupNorm = check.export("groupNorm", norms.groupNorm)

--- Gives each row a mean square of 1, and then scales it.
---@type fun(x: statepack.Tensor, w: statepack.Tensor|statepack.NormOptions|nil, options: statepack.NormOptions?): statepack.Tensor
nn.rmsNorm = check.export("rmsNorm", norms.rmsNorm)

--- Normalizes each channel of dimension 2 by its running statistics.
---@type fun(x: statepack.Tensor, mean: statepack.Tensor?, var: statepack.Tensor?, w: statepack.Tensor|statepack.BatchNormOptions|nil, b: statepack.Tensor|statepack.BatchNormOptions|nil, options: statepack.BatchNormOptions?): statepack.Tensor
nn.batchNorm = check.export("batchNorm", norms.batchNorm)

--- Scaled dot-product attention.
---@type fun(q: statepack.Tensor, k: statepack.Tensor, v: statepack.Tensor, options: statepack.AttentionOptions?): statepack.Tensor
nn.attention = check.export("attention", attention.attention)

--- Rotary positions, which count from 1. One number is the position of the first row.
---@type fun(x: statepack.Tensor, positions: number|number[]|statepack.Tensor, options: statepack.RopeOptions?): statepack.Tensor
nn.rope = check.export("rope", attention.rope)

--- Minus the log of the probability that the softmax of the last dimension gives to the target.
---@type fun(logits: statepack.Tensor, targets: statepack.Tensor|table|integer, options: statepack.CrossEntropyOptions?): any
nn.crossEntropy = check.export("crossEntropy", losses.crossEntropy)

--- The squared error.
---@type fun(x: statepack.Tensor, targets: statepack.Tensor|number, options: statepack.LossOptions?): any
nn.mseLoss = check.export("mseLoss", losses.mseLoss)

--- Half the squared error up to `delta`, and linear from there.
---@type fun(x: statepack.Tensor, targets: statepack.Tensor|number, options: statepack.HuberOptions?): any
nn.huberLoss = check.export("huberLoss", losses.huberLoss)

--- The cross entropy between each logit's sigmoid and its target.
---@type fun(logits: statepack.Tensor, targets: statepack.Tensor|number, options: statepack.LossOptions?): any
nn.bceWithLogits = check.export("bceWithLogits", losses.bceWithLogits)

--- Zeroes each value with probability `p`, and scales the others to keep the mean.
---@type fun(x: statepack.Tensor, p: number, rng: statepack.Rng?): statepack.Tensor
nn.dropout = check.export("dropout", training.dropout)

--- A State with the values that PyTorch's modules start with.
---@type fun(layout: any, rng: statepack.Rng): statepack.State
nn.init = check.export("init", training.init)

return nn
