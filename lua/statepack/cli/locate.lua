--- Finds a model on this machine. Nothing is downloaded.
local check = require "statepack.check"
local internal = require("statepack.core").internal

local locate = {}

local function variable(name, below)
  local value = os.getenv(name)
  if not value or value == "" then return nil end
  return value:gsub("^~", function() return os.getenv "HOME" end) .. (below or "")
end

-- Where huggingface_hub keeps what it has downloaded.
local function hubCache()
  return variable "HF_HUB_CACHE"
    or variable "HUGGINGFACE_HUB_CACHE"
    or variable("HF_HOME", "/hub")
    or variable("XDG_CACHE_HOME", "/huggingface/hub")
    or variable("HOME", "/.cache/huggingface/hub")
    or variable("USERPROFILE", "/.cache/huggingface/hub")
    or ".cache/huggingface/hub"
end

-- A revision is a commit, or a branch or tag whose file names one.
local function snapshot(repository, revision)
  local file = io.open(repository .. "/refs/" .. revision)
  if file then
    revision = file:read "*l" or revision
    file:close()
  end
  return repository .. "/snapshots/" .. revision:match "%S*"
end

--- The path of a model that is given as a path, or as `owner/name` or `owner/name@revision` in the Hugging Face
--- cache. A path wins. What is neither comes back as it is, for whatever opens it to complain about.
---@param model string
---@return string
function locate.model(model)
  if internal.fileKind(model) or internal.fileKind(model .. ".index.json") then return model end
  local name, revision = model:match "^([^@]+)@(.+)$"
  name = name or model
  local hasOwner = name:find "^%w[%w_.-]*/[%w_][%w_.-]*$"
  if not (hasOwner or name:find "^%w[%w_.-]*$") then return model end

  local cache = hubCache()
  local path = snapshot(cache .. "/models--" .. name:gsub("/", "--"), revision or "main")
  if internal.fileKind(path) then return path end
  if hasOwner and not internal.fileKind(name:match "^[^/]*") then
    check.fail(
      "%s is not a path, and is not in the Hugging Face cache at %s: fetch it with `hf download %s`",
      check.describe(model),
      check.describe(cache),
      name
    )
  end
  return model
end

return locate
