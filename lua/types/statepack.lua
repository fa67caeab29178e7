---@meta statepack

--- What `require "statepack"` returns. The other files here add its functions; the optimizers, merges and layers are
--- annotated in their own modules.
---@class statepack
---@field optim statepack.optim
---@field merge statepack.merge
---@field nn statepack.nn
---@field onnx statepack.onnx
local sp = {}

return sp
