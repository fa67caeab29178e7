--- `sp.merge.extractLora`: the adapter of a fine-tune, in memory or on disk.
local check = require "statepack.check"
local describe = require "statepack.adapter.describe"
local extract = require "statepack.adapter.extract"
local internal = require("statepack.core").internal
local json = require "statepack.json"
local model = require "statepack.model"
local progressBar = require "statepack.progress"
local read = require "statepack.adapter.read"
local task = require "statepack.adapter.task"

local MAX_RANK = 65536

-- A model in Hugging Face's cache goes by its name there, which PEFT can look up anywhere.
local function nameOf(base)
  local owner, name = (base.weights or ""):match "models%-%-([^/]-)%-%-([^/]+)/snapshots/"
  return owner and owner .. "/" .. name or base.folder and base.path
end

-- The adapter's folder has the fine-tune's tokenizer, and its config.json if that has the labels of a classifier.
local function writeFolder(out, adapter, settings, tuned)
  local like = { kind = "adapter", folder = "", entries = {}, parts = {} }
  like.files = task.files({}, tuned.files)
  if (task.statedClass(tuned.config) or ""):find "Classification$" then
    like.files["config.json"] = tuned.files["config.json"]
  end
  like.files["adapter_config.json"] = { text = json.override("{}", settings) }
  model.write(out, { container = adapter, like = like })
end

return function(baseGiven, tunedGiven, options)
  options = check.options(options, { "rank", "out", "progress" })
  local rank, out = options.rank, options.out
  local isRank = type(rank) == "number" and rank % 1 == 0 and rank >= 1 and rank <= MAX_RANK
  check.expect(isRank, ("a rank from 1 to %d"):format(MAX_RANK), rank)
  check.expect(out == nil or type(out) == "string", "a path as out", out)
  local base, tuned = describe(baseGiven, "the base"), describe(tunedGiven, "the fine-tune")
  local old = out and not model.isFolder(out) and internal.fileKind(out) and check.attempt(model.read, out)
  if old and old.kind ~= "adapter" then
    check.fail("%s holds a model, and this is an adapter: write to another path", check.describe(out))
  end

  local report, endBar = progressBar(options.progress)
  local adapter, settings
  check.finally(endBar, function()
    adapter, settings = extract(base, tuned, math.floor(rank), report)
  end)
  settings.base_model_name_or_path = nameOf(base)
  if out and model.isFolder(out) then return writeFolder(out, adapter, settings, tuned) end
  local header = { lora_adapter_metadata = json.encode(settings) }
  if out then return model.write(out, { container = adapter, metadata = header }) end
  read.headers[adapter] = header
  return adapter
end
