--- statepack: model state for Lua. The C core has the types and the kernels; what reads best in Lua is
--- added to it here.
local core = require "statepack.core"

-- Errors name the script's line, so the core must be able to tell our own files from the script's.
core.internal.setLibrarySource()

local sp = core.public

core.internal.setCastCheck(require("statepack.model.quantized").checkCast)

require "statepack.surgery"
require "statepack.nested"
sp.diff = require "statepack.diff"
sp.einsum = require "statepack.einsum"
sp.grad = require "statepack.grad"
sp.nn = require "statepack.nn"
sp.onnx = require "statepack.onnx"
sp.optim = require "statepack.optim"
sp.merge = require "statepack.merge"
core.internal.methods.State.summary = require("statepack.summary").text
core.internal.methods.Tensor.svd = require "statepack.svd"
sp.stream = require "statepack.stream"

return sp
