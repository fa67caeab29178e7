--- The keys of a recipe's mappings. mergekit passes over any that it has no use for, and published recipes have many.
--- One that is known to change nothing is noted, and any other is an error, since it may be a misspelling.
local check = require "statepack.check"
local document = require "statepack.cli.recipe.document"
local internal = require("statepack.core").internal
local set = require("statepack.model.names").set

-- The format's own keys, which mean nothing in another place or to another method; remarks; and flags of mergekit's
-- command.
local IDLE = set [[
  merge_method base_model parameters dtype out_dtype tokenizer tokenizer_source chat_template layer_range
  weight density scale t lambda normalize rescale int8_mask epsilon gamma select_topk filter_wise nuslerp_flatten
  nuslerp_row_wise normalize_weights eps max_iter tol embed_slerp
  name model_name description author license version tags note notes comment architecture
  random_seed seed low_cpu_memory low_cpu_mem_usage lazy_unpickle allow_crimes trust_remote_code copy_tokenizer cuda
  device out_shard_size safe_serialization write_model_card out_path output_path output_dir
]]

--- Reads the mappings of one recipe.
---@class statepack.recipe.Keys
---@field notes string[] A line for each key that was passed over.
---@field package noted table<string, true>
---@field package anchored table<string, true>
local Keys = {}
Keys.__index = Keys

--- The values of `wanted` in a mapping, without those that are null. Nothing counts as an empty mapping.
---@param place string
---@param wanted string[]
---@return table<string, any>
function Keys:read(node, place, wanted)
  local known, values = set(table.concat(wanted, " ")), {}
  for _, key in ipairs(document.keys(node, place)) do
    if known[key] then
      values[key] = document.value(node[key])
    elseif not (IDLE[key] or self.anchored[key] and not internal.nearest(key, wanted)) then
      local nearest = internal.nearest(key, wanted)
      local advice = nearest and "did you mean " .. check.describe(nearest) .. "?"
        or "the keys here are " .. table.concat(wanted, ", ")
      check.fail("%s: cannot use %s; %s", place, check.describe(key), advice)
    elseif not self.noted[key] then
      self.noted[key] = true
      table.insert(
        self.notes,
        ("%s: %s changes nothing here, and is ignored"):format(place, check.describe(key))
      )
    end
  end
  return values
end

---@param anchored table<string, true> Keys that may be there only to give a value an anchor, as in `big: &big 0.7`.
---@return statepack.recipe.Keys
return function(anchored) return setmetatable({ notes = {}, noted = {}, anchored = anchored }, Keys) end
