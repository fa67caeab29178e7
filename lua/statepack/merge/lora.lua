--- `sp.merge.lora`: a base with an adapter folded in, in memory or on disk.
local check = require "statepack.check"
local describe = require "statepack.adapter.describe"
local driver = require "statepack.merge.driver"
local files = require "statepack.files"
local fold = require "statepack.adapter.fold"
local model = require "statepack.model"
local numeric = require "statepack.numeric"
local overlaid = require "statepack.overlaid"
local read = require "statepack.adapter.read"
local sp = require("statepack.core").public

local function inMemory(folded)
  return files.using({ folded.container }, function(opened)
    local list = {}
    for index, entry in ipairs(folded.entries) do
      list[index] = { entry.name, opened[1]:get(index) }
    end
    return sp.State(list)
  end)
end

-- Without `like`, the weights join the files that are there, so there may be no config.json to change. A pipeline's
-- part is like itself, and so is a sentence model whose adapter has brought the other parts.
local function write(folded, place, options)
  files.using({ folded.container }, function(opened)
    local new = { layout = opened[1].layout, sources = opened }
    function new.produce(_, index) return opened[1]:get(index) end
    if folded.name then
      new.like = folded
    elseif
      model.isFolder(options.out) and (options.like or files.readJson(options.out .. "/config.json"))
    then
      check.expect(type(options.config or {}) == "table", "a table as config", options.config)
      new.files, new.config = folded.ownFiles, overlaid(folded.changes, options.config)
      new.like = type(options.like) == "string"
          and folded.ownFiles["modules.json"]
          and folded.folder
          and folded
        or nil
    end
    model.write(place, model.withOptions(new, options))
  end)
end

-- Each module of a pipeline's adapter says which part it is for.
local function foldParts(base, adapter, options)
  if not options.out then
    check.fail("%s has several models: give out, or the folder of one", check.describe(base.path))
  end
  local byPart = read.byPart(adapter, base.parts)
  model.eachPart({ base }, options.out, function(parts, place)
    local own = byPart[parts[1]]
    if own then write(fold(parts[1], own, options), place, options) end
  end)
end

local function lora(given, adapter, options, header)
  options = driver.options(options, "alpha", "fanInFanOut", "rslora")
  if options.alpha ~= nil then numeric.finite("alpha", options.alpha) end
  numeric.flag("fanInFanOut", options.fanInFanOut)
  numeric.flag("rslora", options.rslora)
  local base = describe(given, "the base", options.like)
  adapter = read.adapter(adapter, header, options.alpha ~= nil)
  if base.kind == "parts" then return foldParts(base, adapter, options) end

  local folded = fold(base, adapter, options)
  if not options.out then return inMemory(folded) end
  if base.container then return write(folded, options.out, options) end
  model.eachPart({ base }, options.out, function(parts, place)
    if parts[1] == base then write(folded, place, options) end
  end)
end

-- In `lora(base, sp.load(path))` the header, which may have the alpha, comes in place of the options. An exported
-- function does not get it there, so it is also passed first.
local exported = check.export(
  "lora",
  function(third, base, adapter, options) return lora(base, adapter, options, options == nil and third or nil) end
)

return function(base, adapter, options) return exported(options, base, adapter, options) end
