--- The commands that write a model. Each is loaded when it is called, so that the others start without YAML.
local destination = require "statepack.cli.destination"
local folder = require "statepack.model.folder"
local locate = require "statepack.cli.locate"
local model = require "statepack.model"
local sp = require "statepack"

local write = {}

function write.convert(args) require "statepack.cli.convert"(args) end

function write.lora(args)
  local base, options = model.read(locate.model(args.base)), destination.options(args)
  options.out, options.alpha = destination.path(args.out, base), args.alpha
  options.like = model.isFolder(options.out) and base.folder or nil
  sp.merge.lora(base.path, locate.model(args.adapter), options)
end

function write.extract(args)
  local out = args.out:find "%.safetensors$" and args.out or folder.withSlash(args.out)
  local options = { rank = args.rank, out = out, progress = destination.options(args).progress }
  sp.merge.extractLora(locate.model(args.base), locate.model(args.tuned), options)
end

function write.average(args)
  local first, options = model.read(args.models[1]), destination.options(args)
  options.out = destination.path(args.out, first)
  model.checkPlace(first, options.out)
  options.like = model.isFolder(options.out) and first.folder or nil
  sp.merge.mean(args.models, options)
end

function write.merge(args)
  require "statepack.cli.recipe"(args.recipe, args.out, args.seed, destination.options(args))
end

return write
