--- Gives the entries of several models the names that the first model has for them. Files of one architecture differ
--- in a prefix, in how they spell a norm's parameters, and in which names of a tied weight they store.
local check = require "statepack.check"
local entries = require "statepack.model.entries"
local names = require "statepack.model.names"
local ties = require "statepack.model.ties"

--- `key` is what its model has it under. An `implied` entry is another one's values, under a name that is tied to it.
---@class statepack.merge.Entry: statepack.model.Entry
---@field key string|integer
---@field implied boolean?
---@field read (fun(): any)? Gives its values, if they are not as they are stored.

local match = {}

-- BERT's first files have TensorFlow's names.
local SPELLINGS = { gamma = "weight", beta = "bias", weight = "gamma", bias = "beta" }

local function spelt(name, known)
  if known[name] or not name:find("orm.", 1, true) then return name end
  local norm, word = name:match "^(.*[Nn]orm%.)(%a+)$"
  local other = SPELLINGS[word] and norm .. SPELLINGS[word]
  return known[other] and other or name
end

local function withPrefix(name, from, to)
  return name:sub(1, #from) == from and to .. name:sub(#from + 1) or name
end

-- What is left of two names without the dotted parts that they end in. Nil if there are none.
local function beforeCommonEnding(a, b)
  local length, shared = 0, nil
  a, b = "." .. a, "." .. b
  while length < math.min(#a, #b) and a:byte(#a - length) == b:byte(#b - length) do
    length = length + 1
    if a:sub(-length, -length) == "." then shared = length - 1 end
  end
  if shared then return a:sub(2, #a - shared), b:sub(2, #b - shared) end
end

local function countKnown(list, known, from, to)
  local count = 0
  for _, entry in ipairs(list) do
    if known[spelt(withPrefix(entry.name, from, to), known)] then count = count + 1 end
  end
  return count
end

-- The prefix that `theirs` has, and the one that `ours` has in its place, if most of the smaller model then matches.
local function findPrefix(ours, theirs)
  local known, most = names.index(ours), math.min(#ours, #theirs) / 2
  local best, from, to, tried = math.max(most, countKnown(theirs, known, "", "")), nil, nil, {}
  if best > most then return nil end
  for _, probe in ipairs { names.embedding(theirs) or theirs[1], theirs[math.ceil(#theirs / 2)] } do
    for _, entry in ipairs(ours) do
      local own, other = beforeCommonEnding(probe.name, entry.name)
      local key = own and not (own .. other):find "%f[^.]%d+%." and own .. " " .. other
      if key and not tried[key] then
        tried[key] = countKnown(theirs, known, own, other)
        if tried[key] > best then
          best, from, to = tried[key], own, other
        end
      end
    end
  end
  return from, to, best
end

local function add(source, entry, name, implied)
  local copy = entries.new(entry.index, name, entry.shape, entry.dtype) --[[@as statepack.merge.Entry]]
  copy.key, copy.implied, copy.isComputed = entry.key or entry.name or entry.index, implied, entry.isComputed
  source.entries[#source.entries + 1] = copy
  if name then source.byName[name] = copy end
end

local function renamedTies(model, rename)
  local result, copies = {}, {}
  for name, tie in pairs(ties.of(model)) do
    if not copies[tie] then
      copies[tie] = {}
      for i, member in ipairs(tie) do
        copies[tie][i] = rename(member)
      end
    end
    result[rename(name)] = copies[tie]
  end
  return result
end

local function storedMember(source, tie)
  for _, name in ipairs(tie or {}) do
    local entry = source.byName[name]
    if entry and not entry.implied then return entry end
  end
end

local function adopt(source, first, options)
  local model, known = source.model, first.byName or {}
  local from, to
  if options.prefixes and source ~= first then
    from, to = findPrefix(first.entries, model.entries)
  end
  local head = from and names.head(model.entries, names.embedding(model.entries))
  local function rename(name)
    local stays = not from or known[name] or head and name == head.name
    return spelt(stays and name or withPrefix(name, from, to), known)
  end

  source.entries, source.byName, source.ties = {}, {}, renamedTies(model, rename)
  for _, entry in ipairs(model.entries) do
    local name = rename(entry.name)
    local isRepeat = source ~= first and not known[name] and storedMember(source, source.ties[name])
    local isStale = options.dropsStale and names.isStaleBuffer(entry)
    if source.byName[name] then
      check.fail("%s has two entries for %s", source.label, check.describe(name))
    end
    if not isStale and not (isRepeat and storedMember(first, source.ties[name])) then
      add(source, entry, name)
    end
  end
end

local function tiesAlike(a, b)
  local function classOf(settings)
    return type(settings.architectures) == "table" and settings.architectures[1]
  end
  return b and classOf(a) and classOf(a) == classOf(b) and a.tie_word_embeddings == b.tie_word_embeddings
end

-- The ties that a model may have left a name out for: those that its config.json allows, and those of any other model
-- that nothing tells apart from it.
local function possibleTies(source, sources, all, options)
  local possible, settings = {}, source.model.config or options.assumesTies and {}
  for _, tie in ipairs(settings and ties.expected(settings, all) or {}) do
    for _, name in ipairs(tie) do
      possible[name] = tie
    end
  end
  for _, other in ipairs(sources) do
    for name, tie in pairs((not settings or tiesAlike(settings, other.model.config)) and other.ties or {}) do
      possible[name] = storedMember(source, tie) and tie or possible[name]
    end
  end
  return possible
end

--- Sets each source's `entries`, `byName` and `ties`, and returns an entry for each name that any of them has.
--- Models without names are left in their order.
---@param sources statepack.merge.Source[]
---@param options {prefixes: boolean?, dropsStale: boolean?, assumesTies: boolean?} Whether to match across a prefix,
--- leave out old buffers, and take a model with no config.json and no head to have a tied one.
---@return statepack.merge.Entry[]
function match.align(sources, options)
  local all, seen, named = {}, {}, {}
  for _, source in ipairs(sources) do
    if (source.model.entries[1] or {}).name and (source == sources[1] or named[1] == sources[1]) then
      adopt(source, sources[1], options)
      named[#named + 1] = source
    else
      source.entries, source.byName, source.ties = {}, {}, {}
      for _, entry in ipairs(source.model.entries) do
        add(source, entry, entry.name)
      end
    end
  end
  for _, source in ipairs(named) do
    for _, entry in ipairs(source.entries) do
      all[#all + 1], seen[entry.name] = not seen[entry.name] and entry or nil, true
    end
  end
  for _, source in ipairs(named) do
    local possible = #source.entries < #all and possibleTies(source, named, all, options) or {}
    for _, entry in ipairs(all) do
      local name = entry.name
      local stored = not source.byName[name] and storedMember(source, source.ties[name] or possible[name])
      if stored then add(source, stored, name, true) end
    end
  end
  return named[1] and all or sources[1].entries
end

local function prefixAdvice(from, to)
  local quoted, pattern = check.describe, check.describe("^" .. from:gsub("%p", "%%%0"))
  local problem = to == "" and "have the prefix " .. quoted(from)
    or from == "" and "lack the prefix " .. quoted(to)
    or ("have the prefix %s in place of %s"):format(quoted(from), quoted(to))
  return ("; its names %s: mend them with :rename(%s, %s)"):format(
    problem,
    pattern,
    quoted((to:gsub("%%", "%%%%")))
  )
end

--- How to make a model's names match the first's, if they differ by a prefix or a head: clauses that each start with
--- a semicolon.
---@param first statepack.merge.Source
---@param source statepack.merge.Source
---@return string
function match.advice(first, source)
  local ours, theirs = first.entries, source.entries
  if not ((ours[1] or {}).name and (theirs[1] or {}).name) then return "" end
  local embedding, from, to, matched = names.embedding(ours), findPrefix(ours, theirs)
  local advice = matched == math.min(#ours, #theirs) and prefixAdvice(from, to) or ""
  local ourHead, theirHead = names.head(ours, embedding), names.head(theirs, names.embedding(theirs))
  if not embedding or not ourHead == not theirHead then return advice end
  local head = check.describe((ourHead or theirHead).name)
  return ("%s; %s leaves out %s, as a model with a tied head does: add it with :push(model:get %s, %s)"):format(
    advice,
    ourHead and "it" or first.label,
    head,
    check.describe(embedding.name),
    head
  )
end

return match
