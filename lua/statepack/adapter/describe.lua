local check = require "statepack.check"
local entries = require "statepack.model.entries"
local folder = require "statepack.model.folder"
local internal = require("statepack.core").internal
local read = require "statepack.model.read"

--- The description of a model that a caller has given as a State or a path. Ties and live names follow from config.json,
--- so one is also taken from `like`, or from beside a file that Transformers would load.
---@param given any
---@param label string Which model this is.
---@param like any The option of that name.
---@return statepack.model.Description
return function(given, label, like)
  local model
  if type(given) == "string" then
    model = read.model(given)
    local parent, name = folder.split(model.weights or "")
    if not model.folder and folder.isLoaded(name) then
      local config = internal.readJson(parent .. "config.json")
      model.config = type(config) == "table" and config or nil
    end
  else
    check.expect(check.isContainer(given), "a State or a path as " .. label, given)
    model =
      { kind = "weights", container = given, entries = entries.of(given:layout()), files = {}, parts = {} }
  end
  if type(like) == "string" and not model.folder then
    local template = read.template(like)
    model.config, model.files = template.config or model.config, template.files
  end
  return model
end
