--- `statepack convert`: a model with other types, names or settings, or in another format.
local cast = require "statepack.model.cast"
local check = require "statepack.check"
local destination = require "statepack.cli.destination"
local dtypes = require "statepack.model.dtypes"
local entries = require "statepack.model.entries"
local files = require "statepack.files"
local gguf = require "statepack.model.gguf"
local json = require "statepack.json"
local listing = require "statepack.listing"
local model = require "statepack.model"
local names = require "statepack.model.names"
local origins = require "statepack.model.origins"
local quantized = require "statepack.model.quantized"
local read = require "statepack.model.read"
local sp = require "statepack"

--- The patterns of `--only`, `--drop` and `--rename`, each of which must match some name.
---@class statepack.cli.Patterns
---@field args table
---@field used table<string, true> By flag and pattern.
local Patterns = {}
Patterns.__index = Patterns

function Patterns:apply(flag, search, name, pattern, replacement)
  if type(name) ~= "string" then check.fail("%s: the entries have no names", flag) end
  local valid, result, count = pcall(search, name, pattern, replacement)
  if not valid then check.fail("%s: %s", flag, result) end
  if result and (count ~= 0 or search == string.find) then self.used[flag .. pattern] = true end
  return result
end

function Patterns:matches(flag, patterns, name)
  local found = false
  for _, pattern in ipairs(patterns) do
    found = self:apply(flag, string.find, name, pattern) ~= nil or found
  end
  return found
end

function Patterns:keeps(name)
  local args = self.args
  local isDropped = self:matches("--drop", args.drop, name)
  return (self:matches("--only", args.only, name) or not args.only[1]) and not isDropped
end

function Patterns:renamed(name)
  for _, renaming in ipairs(self.args.rename) do
    name = self:apply("--rename", string.gsub, name, renaming[1], renaming[2])
  end
  return name
end

-- Tries the patterns on every name in the model, so that one which does nothing stops the command before any work.
function Patterns:check(whole)
  local function try(part)
    for _, record in ipairs(part.weights and files.describe(part.weights) or {}) do
      if self:keeps(record.name) then self:renamed(record.name) end
    end
    for _, inner in ipairs(part.parts) do
      try(inner)
    end
  end
  local args = self.args
  if args.only[1] or args.drop[1] or args.rename[1] then try(whole) end
  for _, key in ipairs { "only", "drop", "rename" } do
    for _, given in ipairs(args[key]) do
      local pattern = given[1] or given
      if not self.used["--" .. key .. pattern] then
        check.fail("--%s %s matches no entry", key, check.describe(pattern))
      end
    end
  end
end

local function checkType(name)
  local dtype = dtypes.fromTorch(name) or name
  if dtype and not sp.zeros({ 0 }, dtype):isFloat() then
    check.fail("expected a floating type for --dtype, got %s", check.describe(name))
  end
  return dtype
end

-- An entry that the type cannot hold keeps its own. But a configuration states one type, to which the loader casts all.
local function castEntry(tensor, dtype, entry, hasConfig)
  local result = cast(tensor, dtype)
  if not result and hasConfig and not names.isStaleBuffer(entry) then
    local label = check.entry(entry.index, entry.name or entry.index)
    check.fail("%s has values that are too large for %s", label, dtype)
  end
  if result and not rawequal(result, tensor) then tensor:free() end
  return result or tensor
end

local function configChanges(settings, config)
  local changes = {}
  for _, setting in ipairs(settings) do
    local key, text = setting[1], setting[2]
    if changes[key] ~= nil then check.fail("--set %s is given twice", check.describe(key)) end
    local object = config or {}
    for outer in key:gmatch "([^.]*)%." do
      object = object[outer]
      if type(object) ~= "table" then
        check.fail("--set %s: config.json has no object %s", check.describe(key), check.describe(outer))
      end
    end
    changes[key] = json.fromArgument(text)
    if changes[key] == nil or type(changes[key]) == "table" then changes[key] = json.verbatim(text) end
  end
  return next(changes) and changes or nil
end

-- A loader passes over names that it does not know, and makes up the weights that it misses.
local function checkFits(part, layout, like, changesConfig)
  local label, known, bare, matches = "--like " .. check.describe(like.path), names.index(like.entries), {}, 0
  if quantized.evidence(part) and not quantized.evidence(like) then
    check.fail("%s is not quantized, and %s is", label, check.describe(part.path))
  end
  for name in pairs(known) do
    bare[name:match "%.(.*)" or name] = true
  end
  local embedding = names.embedding(like.entries)
  local tokens = embedding and embedding.shape[1]
  for _, entry in ipairs(entries.of(layout)) do
    local name = entry.name or ""
    local partner = known[name]
      or known[name:match "^transformer%.(.*)" or name:match "^model%.(.*)" or false]
    local isWrapped = partner and partner.name ~= name and partner.name:find "^model%."
    if (partner or bare[name]) and not isWrapped then matches = matches + 1 end
    local differs = partner and listing.shape(partner.shape) ~= listing.shape(entry.shape)
    if differs and not changesConfig and partner.shape[1] ~= tokens then
      local expected, got = listing.shape(partner.shape), listing.shape(entry.shape)
      check.fail("%s has %s as %s, not %s: --set what differs", label, check.describe(name), expected, got)
    end
  end
  if like.entries[1] and 2 * matches < math.min(#layout, #like.entries) then
    check.fail("%s has other names, such as %s: --rename these", label, check.describe(like.entries[1].name))
  end
end

local function convertPart(part, place, new, patterns, dtype)
  local evidence = dtype and quantized.evidence(part)
  if evidence then
    check.fail("%s: %s, and a cast would not apply its scales", check.describe(part.path), evidence)
  end
  local toGguf = gguf.isFile(place.path)
  files.using({ part.weights }, function(opened)
    local source, layout, oldNames = opened[1], {}, {}
    local kept = entries.of(source.layout)
    if not kept[1] and part.entries[1] then
      check.fail("no entry of %s would be left: convert the parts one by one", check.describe(part.path))
    end
    for i, entry in ipairs(kept) do
      local name = entry.name and patterns:renamed(entry.name)
      layout[i] = name and { name, entry.shape } or entry.shape
      if name then oldNames[name] = entry.name end
    end
    new.origins = new.like == part and origins.byName(oldNames) or nil
    local hasConfig = new.like.config and model.isFolder(place.path)
    function new.produce(_, index)
      local tensor = source:get(index)
      return dtype and castEntry(tensor, dtype, kept[index], hasConfig) or tensor
    end
    new.layout, new.sources = sp.Layout(layout), opened
    if new.like ~= part then checkFits(part, new.layout, new.like, new.config) end
    if toGguf then gguf.adapt(new, dtype, patterns.args.set) end
    model.write(place, new)
  end, { only = function(name) return patterns:keeps(name) end, copies = toGguf and part.kind == "gguf" })
end

---@param args table
return function(args)
  local whole, dtype = model.read(args.model), checkType(args.dtype)
  local like = args.like and read.template(args.like)
  local out = destination.path(args.out, like or whole)
  local patterns = setmetatable({ args = args, used = {} }, Patterns)
  patterns:check(whole)

  local toGguf = gguf.isFile(out)
  local changes = model.isFolder(out) and configChanges(args.set, (like or whole).config) or nil
  for flag, given in pairs { ["--like"] = like, ["--set"] = not toGguf and args.set[1] } do
    if given and not model.isFolder(out) then
      check.fail("%s is for a model's folder: end OUT with a slash", flag)
    end
    if given and not whole.weights then check.fail("%s is for one model: give one part's folder", flag) end
  end
  model.eachPart({ whole }, out, function(parts, place)
    local new, part = destination.options(args), parts[1]
    new.quantize, new.like = args.quantize and args.quantize:lower(), part
    if part == whole then
      new.like, new.config = like or part, changes
    end
    convertPart(part, place, new, patterns, dtype)
  end)
end
