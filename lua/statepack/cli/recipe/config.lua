--- The keys of config.json that a merge changes.
local check = require "statepack.check"

local LAYER_COUNTS =
  { "num_hidden_layers", "n_layer", "n_layers", "num_layers", "num_transformer_layers", "num_blocks" }

-- A list such as `layer_types` has an item for each layer, which goes where its layer does.
local function sliceList(key, layers)
  local items = {}
  for i, layer in ipairs(layers) do
    local list = layer.model.config and layer.model.config[key]
    if type(list) == "table" then items[i] = list[layer.number + 1] end
    if items[i] == nil then check.fail("%s has no %s for layer %d", layer.model.label, key, layer.number) end
  end
  return items
end

local function changeLayers(changes, reference, layers)
  local config, before, counted = reference.config, reference.stacks[1].count, false
  for _, key in ipairs(LAYER_COUNTS) do
    if type(config[key]) == "number" then
      changes[key], counted = #layers, true
    end
  end
  if not counted and #layers ~= before then
    check.fail("cannot tell which key counts the layers in the config.json of %s", reference.label)
  end
  for key, value in pairs(config) do
    local perLayer = type(value) == "table" and #value == before and tostring(key):find "layer"
    if perLayer then changes[key] = sliceList(key, layers) end
  end
end

---@param plan statepack.recipe.Plan
---@return table? changes Nil if the reference model has no config.json.
return function(plan)
  local recipe = plan.recipe
  local reference = plan.models[recipe.reference]
  if not reference.config then return nil end
  local changes = {}
  if plan.layers[1] then changeLayers(changes, reference, plan.layers) end
  local wasTied = reference.config.tie_word_embeddings or not reference.head
  if plan.untied and wasTied then changes.tie_word_embeddings = false end
  return changes
end
