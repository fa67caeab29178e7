---@meta statepack

--- What `require "statepack"` returns. The other files here add its functions; the optimizers and merges are
--- annotated in their own modules.
---@class statepack
---@field optim statepack.optim
---@field merge statepack.merge
local sp = {}

return sp
