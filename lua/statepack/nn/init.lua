--- `sp.nn`: the layers of `torch.nn.functional`, with its arguments, defaults and weight layouts. They are
--- composed of tensor calls, so they run eagerly, and `sp.compile` traces and fuses them.
local attention = require "statepack.nn.attention"
local check = require "statepack.check"
local dense = require "statepack.nn.dense"
local norms = require "statepack.nn.norms"
local pooling = require "statepack.nn.pooling"
local windows = require "statepack.nn.windows"

---@alias statepack.Sizes integer|integer[] One size for every spatial dimension, or one for each.

---@class statepack.ConvOptions
---@field stride statepack.Sizes?
---@field padding (statepack.Sizes|"same"|"valid")?
---@field dilation statepack.Sizes?
---@field groups integer?

---@class statepack.PoolOptions
---@field stride statepack.Sizes? By default, the window's size.
---@field padding statepack.Sizes?

---@class statepack.NormOptions
---@field eps number?

---@class statepack.AttentionOptions
---@field mask statepack.Tensor? True where a query may see a key, or floats to add to the scores.
---@field causal boolean? Query i sees keys 1 to i.
---@field scale number? By default, one over the root of a query's length.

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

--- The greatest value in each window of the last two dimensions.
---@type fun(x: statepack.Tensor, size: statepack.Sizes, options: statepack.PoolOptions?): statepack.Tensor
nn.maxPool2d = check.export("maxPool2d", pooling.maxPool2d)

--- The mean of each window of the last two dimensions.
---@type fun(x: statepack.Tensor, size: statepack.Sizes, options: statepack.PoolOptions?): statepack.Tensor
nn.avgPool2d = check.export("avgPool2d", pooling.avgPool2d)

--- Gives each row a mean of 0 and a variance of 1, and then scales and shifts it.
---@type fun(x: statepack.Tensor, w: statepack.Tensor|statepack.NormOptions|nil, b: statepack.Tensor|statepack.NormOptions|nil, options: statepack.NormOptions?): statepack.Tensor
nn.layerNorm = check.export("layerNorm", norms.layerNorm)

--- Gives each row a mean square of 1, and then scales it.
---@type fun(x: statepack.Tensor, w: statepack.Tensor|statepack.NormOptions|nil, options: statepack.NormOptions?): statepack.Tensor
nn.rmsNorm = check.export("rmsNorm", norms.rmsNorm)

--- Normalizes each channel of dimension 2 by its running statistics.
---@type fun(x: statepack.Tensor, mean: statepack.Tensor, var: statepack.Tensor, w: statepack.Tensor|statepack.NormOptions|nil, b: statepack.Tensor|statepack.NormOptions|nil, options: statepack.NormOptions?): statepack.Tensor
nn.batchNorm = check.export("batchNorm", norms.batchNorm)

--- Scaled dot-product attention.
---@type fun(q: statepack.Tensor, k: statepack.Tensor, v: statepack.Tensor, options: statepack.AttentionOptions?): statepack.Tensor
nn.attention = check.export("attention", attention)

return nn
