--- Keeps generation_config.json true to the layers that are written. Whisper's `alignment_heads` are the pairs of a
--- decoder's layer and a head whose attention gives each word its time.
local check = require "statepack.check"
local internal = require("statepack.core").internal
local json = require "statepack.json"
local layers = require "statepack.model.layers"

-- The pairs that are left, with their layers' new numbers.
local function followed(heads, origins)
  local kept = {}
  for _, pair in ipairs(heads) do
    for place, number in ipairs(origins) do
      if type(pair) == "table" and pair[1] == number then kept[#kept + 1] = { place - 1, pair[2] } end
    end
  end
  return kept
end

--- The file to write in place of this one, if it must change. Where no head is known to be left, the key goes, and
--- Transformers says so when it is asked for times.
---@param file statepack.model.File
---@param before statepack.model.Entry[]
---@param written statepack.model.Entry[]
---@param origins statepack.model.Origins?
---@return statepack.model.File?
return function(file, before, written, origins)
  local text = file.text or check.attempt(function() return (select(3, internal.readJson(file.original))) end)
  local heads = text and text:find '"alignment_heads"' and internal.parseJson(text).alignment_heads
  if type(heads) ~= "table" then return nil end
  local old = layers.stacks(before)
  for _, stack in ipairs(layers.stacks(written)) do
    if old[stack.prefix] and stack.prefix:find "decoder%.layers%.$" then
      local isResized = stack.count ~= old[stack.prefix].count
      local list = origins and origins(stack, isResized) or isResized and {}
      local kept = list and followed(heads, list)
      if kept and json.encode(kept) ~= json.encode(heads) then
        return { text = json.override(text, { alignment_heads = kept[1] and kept or json.absent }) }
      end
    end
  end
end
