--- The public calls that write files: `save`, and `sp.stream` and `sp.transform` for checkpoints that do not
--- fit in memory.
local check = require "statepack.check"
local files = require "statepack.files"
local sp = require("statepack.core").public

local OPTIONS = { "only", "dtype", (table.unpack or unpack)(files.writeOptions) }

--- Calls `f(x1, ..., xn, key)` on each entry of the inputs in turn, and saves the results to `outPath`.
---@param inputs (string|any)[] paths, or containers that are in memory already
---@param outPath string
---@param f any a function or a kernel
---@param options table? `save`'s, `progress`, and `load`'s `only` and `dtype`
local function stream(inputs, outPath, f, options)
  local own = {} -- which no finalizer can change
  for i = 1, check.list(inputs, "a list of paths") do
    own[i] = inputs[i]
    check.expect(own[i] ~= nil, "a path or a State", nil)
  end
  if #own == 0 then check.fail "expected at least one input" end
  check.expect(type(outPath) == "string", "a path to write to", outPath)
  check.expect(type(f) == "function" or check.typeOf(f) == "Kernel", "a function or a kernel", f)
  files.stream(own, outPath, f, check.options(options, OPTIONS))
end

--- Saves to `outPath` what `f(tensor, key)` makes of each entry of the input, as `flatMap` would.
---@param input string|any a path, or a container that is in memory already
---@param outPath string
---@param f function
---@param options table? as for `stream`
local function transform(input, outPath, f, options)
  check.expect(input ~= nil, "a path or a State", nil)
  check.expect(type(outPath) == "string", "a path to write to", outPath)
  check.expect(type(f) == "function", "a function", f)
  files.transform(input, outPath, f, check.options(options, OPTIONS))
end

local save = check.export("save", files.save)
check.methods.State.save, check.methods.TensorPack.save = save, save
sp.transform = check.export("transform", transform)

return check.export("stream", stream)
