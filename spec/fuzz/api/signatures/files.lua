local generate = require "spec.support.generate"
local list = require "spec.fuzz.api.signatures.list"
local make = require "spec.fuzz.api.arguments"
local mischief = require "spec.fuzz.api.mischief"
local onnx = require "spec.support.onnx"
local sp = require "statepack"

local pick = generate.pick

local FOLDERS = { "model/", "other/" }

local function sometimes(value) return math.random(3) == 1 and value or nil end

function make.target() return pick { make.path(), make.path(), "e.gguf", pick(FOLDERS) } end
function make.anyFormat() return pick { "gguf", "pytorch", make.format() } end
function make.listMetadata() return { [make.name()] = pick { "text", 1, 0.5, { 1, 2 }, { { "a" }, {} } } } end

--- Options that suit the target, which is the second argument.
function make.saving(args)
  local options = { metadata = sometimes(make.listMetadata()) }
  if args[2] == "e.gguf" then
    local choose = mischief.callback(function() return pick { "q8_0", false } end)
    options.quantize = pick { "q8_0", "q4_0", choose }
    options.metadataTypes =
      sometimes { [next(options.metadata or {}) or "w"] = pick { "u8", "f32", "string" } }
  elseif args[2] == FOLDERS[1] or args[2] == FOLDERS[2] then
    options.like, options.config, options.variant =
      sometimes(pick(FOLDERS)), sometimes(make.listMetadata()), sometimes "fp16"
  else
    options.format, options.maxShardSize = sometimes(make.anyFormat()), sometimes(make.bytesLimit())
  end
  return options
end

function make.checkpoint() return pick { make.path(), make.State() } end

function make.jsonPath()
  local file = assert(io.open("f.json", "w"))
  file:write(pick { '{"a": [1, 2.5, null, NaN], "b": {}}', '["a"]', "{" })
  file:close()
  return "f.json"
end

function make.file()
  local bytes = make.State():encode { format = make.anyFormat() }
  return math.random(2) == 1 and bytes or sp.fromBytes({ #bytes }, bytes, "u8")
end

function make.graph() return pick { onnx.policy(), onnx.policy():sub(1, math.random(2000)), make.file() } end

function make.graphPath()
  local file = assert(io.open("g.onnx", "wb"))
  file:write(onnx.policy())
  file:close()
  return pick { "g.onnx", make.path() }
end

list.declare("sp.onnx", { ["graphPath"] = "load", ["graph"] = "decode" })

local SAVING = "metadata=metadata,format=format,maxShardSize=bytesLimit"

list.declare("sp", {
  ["container model {atol=fraction,rtol=fraction,only=filter,acrossPrefix=boolean}"] = "diff",
  ["target {only=filter,mmap=boolean,dtype=dtype}"] = "load",
  ["target"] = "inspect",
  ["jsonPath"] = "readJson",
  ["file {only=filter,dtype=dtype}"] = "decode",
  ["models path mapper {only=filter,dtype=dtype,progress=predicate," .. SAVING .. "}"] = "stream",
  ["checkpoint target surgeon saving?"] = "transform",
})

list.declare("State TensorPack", {
  ["target saving?"] = "save",
  ["{metadata=listMetadata,format=anyFormat}"] = "encode",
})

return { SAVING = SAVING }
