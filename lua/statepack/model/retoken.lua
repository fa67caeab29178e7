--- Gives the embeddings and heads of several models the rows of one vocabulary, matched by token.
local check = require "statepack.check"
local entries = require "statepack.model.entries"
local names = require "statepack.model.names"
local numeric = require "statepack.numeric"
local sp = require("statepack.core").public

--- A model whose rows are to be matched.
---@class statepack.model.Tokenized: statepack.merge.Source
---@field embedding statepack.merge.Entry
---@field vocabulary statepack.model.Vocabulary

--- The row that stands in for a token: the mean of `rows`, which are by model and from 1, or else zeros.
---@alias statepack.model.StandIn {rows: table<statepack.model.Tokenized, integer>, force: boolean?}

local retoken = {}

--- A model's row for a token, from 1, if it has one.
---@param model statepack.model.Tokenized
---@param token string?
---@return integer?
function retoken.rowOf(model, token)
  local id = model.vocabulary.ids[token or false]
  return id and id < model.embedding.shape[1] and id + 1 or nil
end

-- The dimension of an entry that counts tokens, if it has one: that of an embedding, a head, or a head's bias.
local function tokenDim(model, entry)
  local tokens, width, shape = model.embedding.shape[1], model.embedding.shape[2], entry.shape
  if entry.name:find "%.%d+%." or not entry.floating then return nil end
  local module = entry.name:match "^(.*)%.%a+$" or entry.name
  local isHead = module:find "head$"
    or module:find "decoder$"
    or module:find "predictions$"
    or module:find "embed_out$"
  if #shape == 2 and shape[1] == tokens and shape[2] == width then
    local isOther = module:find "pos" or module:find "wpe$" or module:find "type"
    local isNamed = entry.key == model.embedding.key
      or names.head({ entry }, model.embedding)
      or module:find "embed_tokens$"
    return (isNamed or not isOther and tokens ~= width) and 1 or nil
  end
  local isBias = entry.name:find "bias$" and entry.count == tokens and shape[#shape] == tokens
  return isBias and (isHead or tokens ~= width) and #shape or nil
end

local addShare = sp.kernel(function(sum, rows, share) return sum + sp.where(share:eq(0), 0, rows * share) end)

local function takeRows(model, entry, dim, rows)
  local whole = model.get(entry.key)
  local taken = whole:take(dim, sp.vector(rows, "i64"))
  whole:free()
  return taken
end

-- The stand-ins' rows of one entry, in order.
local function standInRows(models, stored, dim, standIns)
  local first = select(2, next(stored))
  local shape = { first.shape[1], first.shape[2] }
  shape[dim] = #standIns
  local sum = sp.zeros(shape, first.dtype == "f64" and "f64" or "f32")
  for _, model in ipairs(models) do
    local rows, shares, gives = {}, {}, false
    for i, standIn in ipairs(standIns) do
      local count = 0
      for _ in pairs(standIn.rows) do
        count = count + 1
      end
      rows[i], shares[i] = standIn.rows[model] or 1, standIn.rows[model] and 1 / count or 0
      gives = gives or shares[i] > 0
    end
    if gives and stored[model] then
      local taken, share = takeRows(model, stored[model], dim, rows), sp.vector(shares, sum:dtype())
      addShare:into(sum, sum, taken, dim < #shape and share:unsqueeze(2) or share)
      taken:free()
    end
  end
  return sum
end

local function joined(a, b, dim)
  local whole = sp.cat({ a, b }, dim)
  a:free()
  return whole
end

-- Reads a model's entry with its rows in this order. Those past its own are the stand-ins.
local function reordered(model, entry, dim, order, extra, padding)
  local x = model.get(entry.key)
  if extra or padding > 0 then -- Means are not rounded to a half here.
    local narrow = x
    x = narrow:to(numeric.wideType(narrow))
    narrow:free()
  end
  if extra then x = joined(x, numeric.as(extra, x:dtype()), dim) end
  local rows = x:take(dim, order)
  x:free()
  if padding == 0 then return rows end
  local shape = rows:shape()
  shape[dim] = padding
  return joined(rows, rows:mean(dim, { keepDim = true }):expand(shape), dim)
end

-- For each of the target's ids, the model's row, counting the stand-ins after its own. Nil if that changes nothing.
local function orderFor(model, target, size, standIns, places)
  local own, order, isSame, needsMore = model.embedding.shape[1], {}, true, false
  for id = 0, size - 1 do
    local row = not (standIns[id] and standIns[id].force) and retoken.rowOf(model, target.tokens[id])
    order[id + 1], needsMore = row or own + places[id], needsMore or not row
    isSame = isSame and row == id + 1
  end
  return sp.vector(order, "i64"), needsMore, isSame and own == size
end

--- Replaces each model's entries that have a row for each token by ones that have a row for each of `size` ids of
--- `target`, and then `padding` rows of their mean.
---@param models statepack.model.Tokenized[]
---@param target statepack.model.Vocabulary
---@param size integer
---@param standIns table<integer, statepack.model.StandIn> By id, for every token that some model lacks.
---@param padding integer
function retoken.align(models, target, size, standIns, padding)
  local list, places, stored, made = {}, {}, {}, {}
  for id = 0, size - 1 do
    if standIns[id] then
      list[#list + 1], places[id] = standIns[id], #list + 1
    end
  end
  local changes = {}
  for _, model in ipairs(models) do
    local order, needsMore, isSame = orderFor(model, target, size, standIns, places)
    for _, entry in ipairs(model.entries) do
      local dim = tokenDim(model, entry)
      if dim then
        local original = entries.new(entry.index, entry.name, entry.shape, entry.dtype) --[[@as statepack.merge.Entry]]
        stored[entry.name] = stored[entry.name] or {}
        original.key, stored[entry.name][model] = entry.key, original
        changes[#changes + 1] = (padding > 0 or not isSame) and { model, entry, dim, order, needsMore } or nil
      end
    end
  end

  for _, change in ipairs(changes) do
    local model, entry, dim, order, needsMore = change[1], change[2], change[3], change[4], change[5]
    local name = entry.name
    for other, theirs in pairs(stored[name]) do
      if theirs.count / theirs.shape[dim] ~= entry.count / entry.shape[dim] then
        check.fail(
          "the rows of %s have other sizes in %s and %s",
          check.describe(name),
          model.label,
          other.label
        )
      end
    end
    local shape = { entry.shape[1], entry.shape[2] }
    shape[dim] = size + padding
    entry.count, entry.shape = entry.count / entry.shape[dim] * shape[dim], shape
    function entry.read()
      if needsMore and made.name ~= name then
        made = { name = name, rows = standInRows(models, stored[name], dim, list) }
      end
      return reordered(model, stored[name][model], dim, order, needsMore and made.rows, padding)
    end
  end
end

return retoken
