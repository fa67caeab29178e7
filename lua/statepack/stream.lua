--- `zipWith` for checkpoints that do not fit in memory.
local check = require "statepack.check"
local files = require "statepack.files"

--- Calls `f(x1, ..., xn, key)` on each entry of the inputs in turn, and saves the results to `outPath`.
---@param inputs (string|any)[] paths, or containers that are in memory already
---@param outPath string
---@param f any a function or a kernel
---@param options table? `save`'s, and `progress`
local function stream(inputs, outPath, f, options)
  local own = {} -- which no finalizer can change
  for i = 1, check.list(inputs, "a list of paths") do
    own[i] = inputs[i]
    check.expect(own[i] ~= nil, "a path or a State", nil)
  end
  if #own == 0 then check.fail "expected at least one input" end
  check.expect(type(outPath) == "string", "a path to write to", outPath)
  check.expect(type(f) == "function" or check.typeOf(f) == "Kernel", "a function or a kernel", f)
  files.stream(own, outPath, f, check.options(options, files.writeOptions))
end

return check.export("stream", stream)
