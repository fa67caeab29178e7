--- `container:clipNorm_`, with the arithmetic of PyTorch's `clip_grad_norm_`.
local check = require "statepack.check"
local internal = require("statepack.core").internal
local numeric = require "statepack.numeric"

local clipNorm = check.export("clipNorm_", function(container, max, ...)
  if ... ~= nil then check.fail "too many arguments" end
  if max ~= math.huge then numeric.runTimeNonNegative("max", max) end
  local factor = max / (internal.untiedNorm(container) + 1e-6)
  return internal.scaleFloats(
    container,
    numeric.isRunTime(factor) and factor:minimum(1) or factor > 1 and 1 or factor
  )
end)

check.methods.State.clipNorm_, check.methods.TensorPack.clipNorm_ = clipNorm, clipNorm
