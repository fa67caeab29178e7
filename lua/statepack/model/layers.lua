--- A model's stacks of layers, and the keys of config.json that count them.
local set = require("statepack.model.names").set

local layers = {}

---@class statepack.model.Stack
---@field prefix string What comes before a layer's number, as "model.layers." does.
---@field count integer How many layers have entries.
---@field last integer The highest of their numbers, which count from 0.

local COUNT_KEYS =
  "num_hidden_layers n_layer n_layers num_layers num_transformer_layers num_blocks depth layers"
local DECODER_KEYS = "decoder_layers num_decoder_layers decoder_num_hidden_layers " .. COUNT_KEYS
local ENCODER_KEYS = "encoder_layers num_encoder_layers " .. COUNT_KEYS

-- A word in a stack's prefix, and the object of config.json that describes such a stack. The first that fits holds.
local SECTIONS = {
  { "visi?[ou]", "vision_config" },
  { "image_tower", "vision_config" },
  { "audio", "audio_config" },
  { "decoder%.", "decoder_config" },
  { "encoder%.", "encoder_config" },
  { "qformer", "qformer_config" },
  { "^[%a_]*%.?decoder%.", "decoder" },
  { "^[%a_]*%.?encoder%.", "encoder" },
  { "", "text_config" },
  { "", "llm_config" },
  { "", "language_config" },
}

-- The names of the lists that hold a model's layers, rather than, say, the steps of a projector.
local STACK_NAMES = set "layers layer h block blocks transformer_blocks resblocks"

--- "model.layers.3.mlp.up_proj.weight" gives "model.layers.", 3 and "mlp.up_proj.weight".
---@param name string
---@return string?, integer?, string?
function layers.split(name)
  local prefix, number, rest = ("." .. name):match "^(.-%.)(%d+)%.(.+)$"
  if prefix then return prefix:sub(2), tonumber(number), rest end
end

--- The stacks in order, and by their prefixes. Layers have modules inside, unlike the steps of a plain Sequential.
---@param entries statepack.model.Entry[]
---@return {[integer]: statepack.model.Stack, [string]: statepack.model.Stack}
function layers.stacks(entries)
  local stacks, seen = {}, {}
  for _, entry in ipairs(entries) do
    local prefix, number, rest = layers.split(entry.name or "")
    if prefix and rest and rest:find "%." and not seen[prefix .. number] then
      seen[prefix .. number] = true
      if not stacks[prefix] then
        stacks[prefix] = { prefix = prefix, count = 0, last = 0 }
        stacks[#stacks + 1] = stacks[prefix]
      end
      stacks[prefix].count, stacks[prefix].last =
        stacks[prefix].count + 1, math.max(stacks[prefix].last, number)
    end
  end
  return stacks
end

--- For each layer of a stack, by its number, a text that is equal for layers with the same names and shapes.
---@param entries statepack.model.Entry[]
---@param prefix string
---@return table<integer, string>
function layers.layouts(entries, prefix)
  local lines, layouts = {}, {}
  for _, entry in ipairs(entries) do
    local own, number, rest = layers.split(entry.name or "")
    if number and own == prefix then
      lines[number] = lines[number] or {}
      table.insert(lines[number], rest .. " " .. table.concat(entry.shape, ","))
    end
  end
  for number, list in pairs(lines) do
    table.sort(list)
    layouts[number] = table.concat(list, " ")
  end
  return layouts
end

--- Whether a prefix has the name of a list of layers.
---@param prefix string
---@return boolean
function layers.isStackName(prefix) return STACK_NAMES[prefix:match "([^.]*)%.$" or ""] or false end

--- The keys that count a stack's layers: one, or several that say the same. Each is a path such as
--- "text_config.num_hidden_layers". Then come the object that holds them and its path, as in "text_config.".
---@param config table
---@param prefix string
---@return string[], table, string
function layers.countKeys(config, prefix)
  local section, path, keys = config, "", {}
  for _, row in ipairs(SECTIONS) do
    if prefix:find(row[1]) and type(config[row[2]]) == "table" then
      section, path = config[row[2]], row[2] .. "."
      break
    end
  end
  if not layers.isStackName(prefix) then return keys, section, path end

  local isDecoder = prefix:find "decoder%." ~= nil
  for key in
    (
      isDecoder and DECODER_KEYS
      or (prefix:find "encoder%." or prefix:find "audio") and ENCODER_KEYS
      or COUNT_KEYS
    ):gmatch "%S+"
  do
    if type(section[key]) == "number" then
      keys[#keys + 1] = path .. key
      if isDecoder and key:find "decoder" then break end -- Any other key is the encoder's.
    end
  end
  return keys, section, path
end

return layers
