--- The public calls that write files: `save`, and `sp.stream` and `sp.transform` for checkpoints that do not
--- fit in memory.
local check = require "statepack.check"
local files = require "statepack.files"
local internal = require("statepack.core").internal
local model = require "statepack.model"
local origins = require "statepack.model.origins"
local sp = require("statepack.core").public
local surgery = require "statepack.surgery"

local unpack = table.unpack or unpack

local OPTIONS = { "only", "dtype", unpack(model.writeOptions) }

local function save(container, path, options, ...)
  check.expect(check.isContainer(container), "a State or a TensorPack", container)
  check.expect(type(path) == "string", "a path", path)
  if next { ... } then check.fail("expected at most 3 arguments, got %d", 3 + select("#", ...)) end
  model.write(path, model.withOptions({ container = container }, check.options(options, model.saveOptions)))
  return container
end

local function freeAll(list)
  for _, item in ipairs(list) do
    item:free()
  end
end

-- A kernel as a callback. As on containers, it never turns a counter or a mask into floats.
local function asCallback(kernel, count, made)
  return function(...)
    local first, results = ..., { kernel(unpack({ ... }, 1, count)) }
    check.expect(#results == 1, "a kernel with one result", #results)
    made[#made + 1] = results[1]
    return results[1]:isFloat() and not first:isFloat() and first or results[1]
  end
end

-- Where the input is the model that `like` names, its layers can be followed by their names.
local function write(path, new, input, oldNames, options)
  new.origins = input == options.like and origins.byName(oldNames) or nil
  model.write(path, model.withOptions(new, options))
end

local function zipSources(input, sources, path, f, options)
  local first, oldNames = sources[1], {}
  for i = 2, #sources do
    internal.matchLayouts(first.layout, sources[i].layout)
  end
  local function produce(key, index)
    local tensors = {}
    if type(key) == "string" then oldNames[key] = key end
    return check.finally(function() freeAll(tensors) end, function()
      for i, source in ipairs(sources) do
        tensors[i] = source:get(source:has(key) and key or index)
      end
      local callback = type(f) == "function" and f or asCallback(f, #sources, tensors)
      return internal.zipEntry(first.layout, index, callback, unpack(tensors))
    end)
  end
  write(path, { layout = first.layout, produce = produce, sources = sources }, input, oldNames, options)
end

local function mapSource(input, source, path, f, options)
  local written, oldNames = 0, {}
  local function step(key, index, put)
    local function add(name, tensor)
      written = written + 1
      if type(name) == "string" then oldNames[name] = tostring(key) end
      put(type(name) == "string" and name or written, tensor)
    end
    surgery.addEntries(add, f(source:get(index), key), index, key)
  end
  write(path, { layout = source.layout, step = step, sources = { source } }, input, oldNames, options)
end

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
  options = check.options(options, OPTIONS)
  files.using(own, function(sources) zipSources(own[1], sources, outPath, f, options) end, options)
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
  options = check.options(options, OPTIONS)
  files.using({ input }, function(sources) mapSource(input, sources[1], outPath, f, options) end, options)
end

check.methods.State.save = check.export("save", save)
check.methods.TensorPack.save = check.methods.State.save
sp.transform = check.export("transform", transform)

return check.export("stream", stream)
