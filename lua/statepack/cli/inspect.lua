--- The commands that only read: `ls`, `summary` and `diff`. Each returns its exit status, or nothing for 0.
local check = require "statepack.check"
local files = require "statepack.files"
local graph = require "statepack.cli.graph"
local internal = require("statepack.core").internal
local listing = require "statepack.listing"
local locate = require "statepack.cli.locate"
local model = require "statepack.model"
local output = require "statepack.cli.output"
local sp = require "statepack"
local summary = require "statepack.summary"

local inspect = {}

-- A tokenizer's vocabulary or a chat template would bury the rest. --json has it all.
local MAX_LISTED_ITEMS, MAX_LISTED_BYTES = 8, 200
local DIFF_STYLES = { missing = "red", unexpected = "green", mismatched = "magenta", changed = "yellow" }

local function linesOf(text)
  local lines = {}
  for line in text:gmatch "[^\n]+" do
    lines[#lines + 1] = line
  end
  return lines
end

local function selected(entries, pattern)
  local kept, isWanted = {}, listing.selector(pattern, "--only")
  for _, entry in ipairs(entries) do
    if isWanted(entry.name) then kept[#kept + 1] = entry end
  end
  listing.sortLayers(kept)
  return kept
end

local function metadataText(value)
  if type(value) == "table" then
    local items = {}
    for i = 1, math.min(#value, MAX_LISTED_ITEMS) do
      items[i] = type(value[i]) == "string" and check.describe(value[i]) or metadataText(value[i])
    end
    if #value > #items then items[#items + 1] = "... " .. listing.count(#value) .. " in all" end
    return "[" .. table.concat(items, ", ") .. "]"
  end
  local text = tostring(value)
  if #text <= MAX_LISTED_BYTES then return internal.escape(text) end
  local start = text:sub(1, MAX_LISTED_BYTES):gsub("[\192-\255][\128-\191]*$", "")
  return ("%s... %s bytes in all"):format(internal.escape(start), listing.count(#text))
end

local function printEntries(entries)
  local rows, total = { { "name", "type", "shape", "values" } }, 0
  for _, entry in ipairs(entries) do
    local count = 1.0
    for _, size in ipairs(entry.shape) do
      count = count * size
    end
    local name, shape = listing.key(entry.name), listing.shape(entry.shape)
    rows[#rows + 1] = entry.unreadable and { name, "?", shape, "unreadable: " .. entry.unreadable }
      or { name, entry.stored, shape, listing.count(count) }
    total = total + (entry.unreadable and 0 or count)
  end
  local lines = listing.align(rows, "lllr")
  lines[#lines + 1] = ("total: %s, %s"):format(
    listing.counted(#entries, "entry", "entries"),
    listing.counted(total, "value", "values")
  )
  output.lines(lines, function(_, number) return (number == 1 or number == #lines) and "bold" or nil end)
end

local function printMetadata(metadata)
  local rows = {}
  for key, value in pairs(metadata) do
    rows[#rows + 1] = { listing.key(key), metadataText(value) }
  end
  if #rows == 0 then return end
  table.sort(rows, function(a, b) return a[1] < b[1] end)
  output.lines({ "", "metadata" }, function(_, number) return number == 2 and "bold" or nil end)
  output.lines(listing.align(rows, "ll"), function() return "cyan" end)
end

-- The weights of a model and of its parts, each with what to put before its names, as in "2_Dense/".
local function piecesOf(path)
  local pieces = {}
  local function add(part, prefix)
    pieces[#pieces + 1] = part.weights and { path = part.weights, prefix = prefix }
    for _, inner in ipairs(part.parts) do
      add(inner, prefix .. inner.name:gsub("/?$", "/", 1))
    end
  end
  add(
    internal.fileKind(path) == "folder" and check.attempt(model.read, path) or { weights = path, parts = {} },
    ""
  )
  return pieces
end

local function hasParts(pieces) return pieces[#pieces].prefix ~= "" end

local function mapped(pieces, isWanted)
  local state
  for _, piece in ipairs(pieces) do
    local function only(name) return not isWanted or isWanted(piece.prefix .. name) end
    local part = sp.load(piece.path, { only = only, mmap = true })
    if piece.prefix ~= "" then part = part:rename(function(name) return piece.prefix .. name end) end
    state = state and state:append(part) or part
  end
  return state
end

function inspect.ls(args)
  local pieces, entries, metadata, described = piecesOf(locate.model(args.model)), {}, {}, nil
  for _, piece in ipairs(pieces) do
    local own, header = files.describe(piece.path)
    for _, entry in ipairs(own) do
      entries[#entries + 1], entry.name =
        entry, piece.prefix == "" and entry.name or piece.prefix .. entry.name
    end
    if piece.prefix == "" then
      metadata, described = header, graph.describe(piece.path)
    end
  end
  entries = selected(entries, args.only)
  if args.json then
    return output.json {
      { "entries", entries },
      { "metadata", metadata, isObject = true },
      described and { "graph", described },
    }
  end
  printEntries(entries)
  if described then graph.print(described) end
  printMetadata(metadata)
end

function inspect.summary(args)
  local state = mapped(piecesOf(locate.model(args.model)), listing.selector(args.only, "--only"))
  if args.json then
    local entries, totals = summary.figures(state)
    return output.json { { "entries", entries }, { "total", totals, isObject = true } }
  end
  local lines = linesOf(state:summary())
  output.lines(lines, function(_, number) return (number == 1 or number == #lines) and "bold" or nil end)
end

function inspect.diff(args)
  local options =
    { atol = args.atol, rtol = args.rtol, only = args.only[1] and args.only, acrossPrefix = true }
  local a, b = locate.model(args.a), locate.model(args.b)
  if internal.fileKind(a) == "folder" and internal.fileKind(b) == "folder" then
    local ours, theirs = piecesOf(a), piecesOf(b)
    if hasParts(ours) or hasParts(theirs) then
      a, b = mapped(ours), mapped(theirs)
    end
  end
  local diff = sp.diff(a, b, options)
  local members, count = {}, 0
  for i, kind in ipairs { "missing", "unexpected", "mismatched", "changed" } do
    listing.sortLayers(diff[kind])
    members[i], count = { kind, diff[kind] }, count + #diff[kind]
  end
  members[#members + 1] = diff.prefix and { "prefix", diff.prefix, isObject = true }
  if args.json then
    output.json(members)
  else
    output.lines(linesOf(tostring(diff)), function(line) return DIFF_STYLES[line:match "^%a*"] end)
  end
  return count == 0 and not diff.prefix and 0 or 1
end

return inspect
