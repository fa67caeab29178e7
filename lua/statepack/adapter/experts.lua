--- Mixtures of experts. A live model has one parameter for all the experts of a layer, such as `experts.gate_up_proj` of
--- shape [experts, out, in], where most files have a matrix for each expert and projection.
local check = require "statepack.check"
local listing = require "statepack.listing"
local peft = require "statepack.adapter.peft"

local experts = {}

-- The ways in which files name the matrices that are one expert's slice of a parameter, from top to bottom.
local PROJECTIONS = {
  gate_up_proj = { { "gate_proj", "up_proj" }, { "w1", "w3" } },
  up_proj = { { "up_proj" } },
  down_proj = { { "down_proj" }, { "w2" } },
}

local IS_PROJECTION = require("statepack.model.names").set "gate_proj up_proj down_proj w1 w2 w3"

--- An entry of a file, as some rows of one expert's slice.
---@alias statepack.adapter.Piece {entry: any, expert: integer, first: integer, rows: integer}

--- The entries that make a parameter, and its shape. Nil if the file has none such.
---@param name string
---@param find fun(name: string): any
---@return statepack.adapter.Piece[]?, integer[]?
function experts.pieces(name, find)
  local module, parameter = name:match "^(.*%.)([^.]*)$"
  for _, projections in ipairs(PROJECTIONS[parameter] or {}) do
    local function entryOf(expert, i)
      return find(("%s%d.%s.weight"):format(module, expert - 1, projections[i]))
    end
    local first, pieces, count = entryOf(1, 1), {}, 0
    while first and #first.shape == 2 and entryOf(count + 1, 1) do
      count = count + 1
      for i in ipairs(projections) do
        local entry, rows = entryOf(count, i), first.shape[1]
        if not entry then return nil end
        pieces[#pieces + 1] = { entry = entry, expert = count, first = (i - 1) * rows + 1, rows = rows }
      end
    end
    if count > 0 then return pieces, { count, #projections * first.shape[1], first.shape[2] } end
  end
end

--- The parameter that a file's entry is a piece of, if it is an expert's matrix.
---@param name string
---@param find fun(name: string): any
---@return string?
function experts.parameterOf(name, find)
  local module, projection = name:match "^(.*%.experts%.)%d+%.([^.]*)%.weight$"
  if not (module and IS_PROJECTION[projection]) then return nil end
  if projection == "down_proj" or projection == "w2" then return module .. "down_proj" end
  local isGated = find(module .. "0.gate_proj.weight") or find(module .. "0.w1.weight")
  return module .. (isGated and "gate_up_proj" or "up_proj")
end

-- Whether the product of the factors is added transposed. Where the shapes do not tell: PEFT always did that before
-- 0.19, and since then does it only for GPT-OSS, whose experts have biases.
local function isTurned(module, shape, find)
  if shape[2] ~= shape[3] then return module.down:size(2) == shape[2] end
  return peft.isBefore(module.config.settings, 19) or find(module.name .. "_bias") ~= nil
end

--- The factors of a LoRA on a parameter of this shape, as [experts, out, rank] and [experts, rank, in].
---@param module statepack.adapter.Module
---@param shape integer[]
---@param find fun(name: string): any
function experts.factors(module, shape, find)
  local up, down, count = module.up, module.down, shape[1]
  local rank = math.floor(down:size(1) / math.max(count, 1))
  local turned = down:nDimension() == 2 and isTurned(module, shape, find)
  local fits = down:isSize { count * rank, shape[turned and 2 or 3] }
    and up:isSize { shape[turned and 3 or 2], count * rank }
  if not fits or rank == 0 then
    check.fail(
      "%s: lora_B %s and lora_A %s do not fit experts of shape %s",
      check.describe(module.name),
      listing.shape(up:shape()),
      listing.shape(down:shape()),
      listing.shape(shape)
    )
  end
  up, down = up:reshape({ #up, rank, count }):permute { 3, 1, 2 }, down:reshape { count, rank, down:size(2) }
  if turned then return down:transpose(2, 3), up:transpose(2, 3) end
  return up, down
end

return experts
