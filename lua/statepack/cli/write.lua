--- The commands that write a model: `convert`, `lora` and `merge`.
local check = require "statepack.check"
local dtypes = require "statepack.cli.dtypes"
local files = require "statepack.files"
local internal = require("statepack.core").internal
local locate = require "statepack.cli.locate"
local output = require "statepack.cli.output"
local set = require("statepack.merge.names").set
local sp = require "statepack"

local write = {}

local FILE_EXTENSIONS = set "safetensors sft gguf pt pth bin ckpt npy npz onnx h5"

local function writeOptions(args)
  return {
    maxShardSize = tonumber(args.max_shard_size or "") or args.max_shard_size,
    progress = output.showsProgress(),
  }
end

-- A model's folder gives a whole folder, unless OUT is named like a file, or is one.
local function destination(args, model)
  local out, options, like = args.out, writeOptions(args), locate.folder(model)
  local isFile = FILE_EXTENSIONS[out:lower():match "%.(%w+)$"] or internal.fileKind(out) == "file"
  if like and not isFile then out = out:gsub("/?$", "/", 1) end
  if files.isFolder(out) then options.like = like end
  return out, options
end

local function renamed(name, renamings)
  for _, renaming in ipairs(renamings) do
    local valid, result = pcall(string.gsub, name, renaming[1], renaming[2])
    if not valid then check.fail("--rename: %s", result) end
    name = result
  end
  return name
end

function write.convert(args)
  local model = locate.model(args.model)
  local out, options = destination(args, model)
  options.only, options.quantize = args.only, args.quantize and args.quantize:lower()
  options.dtype = dtypes.fromTorch(args.dtype) or args.dtype
  if options.like and options.dtype then
    options.config = dtypes.configChanges(internal.readJson(options.like .. "config.json"), options.dtype)
  end
  if
    args.only
    and not files.using({ model }, function(opened) return opened[1].keys[1] end, { only = args.only })
  then
    check.fail("--only %s matches no entry", check.describe(args.only))
  end

  sp.transform(model, out, function(tensor, name)
    if not args.rename[1] then return tensor end
    if type(name) ~= "string" then check.fail "--rename: the entries have no names" end
    return { { renamed(name, args.rename), tensor } }
  end, options)
end

function write.lora(args)
  local base = locate.model(args.base)
  local out, options = destination(args, base)
  options.out, options.alpha = out, args.alpha
  sp.merge.lora(base, locate.model(args.adapter), options)
end

-- Required here, so that the other commands start without YAML.
function write.merge(args)
  require "statepack.cli.recipe"(args.recipe, args.out, args.seed, writeOptions(args))
end

return write
