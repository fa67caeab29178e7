--- Matches PEFT's patterns with the names of modules. A pattern is a regular expression, which has to match the end
--- of a name, from its start or from just after a dot.
---
--- Tools write a pattern for each module, so trying each on each would take quadratic time. But those end in a
--- plain name, by which the few modules that can match are looked up.
local check = require "statepack.check"
local internal = require("statepack.core").internal

-- Splits a pattern before its plain ending, of literals and dots. The ending's mask has "x" for a literal, and "."
-- for a dot that stands for any character.
local function split(pattern)
  local body = pattern:gsub("^(.*[^\\])%$$", "%1"):gsub("\\%.", "\n") -- A newline stands for an escaped dot.
  local at = #body + 1 - #body:reverse():match "^[%w_.\n-]*"
  local head, ending = body:sub(1, at - 1), body:sub(at)
  if head:find "\\$" or head:find "|" or head:find "%(%?" then return body, "", "" end
  return head, ending:gsub("\n", "."), (ending:gsub("[^.]", "x"))
end

local function literals(text, mask)
  local start = #text - #mask
  return (mask:gsub("()x+()", function(from, to) return text:sub(start + from, start + to - 1) end))
end

local function byEnding(names, mask)
  local index = {}
  for _, name in ipairs(names) do
    local key = #name >= #mask and literals(name, mask)
    if key then
      index[key] = index[key] or {}
      table.insert(index[key], name)
    end
  end
  return index
end

local function matchEach(pattern, names)
  -- PCRE2 reads these two otherwise than Python: as a class of characters, and as text.
  if pattern:find "%[:%a+:%]" then check.fail("alpha_pattern: %s is ambiguous", check.describe(pattern)) end
  local source = "(.*\\.)?(" .. pattern:gsub("([^\\]){,(%d*})", "%1{0,%2") .. ")$"
  return internal.matchEach(source, names, "alpha_pattern: cannot match " .. check.describe(pattern))
end

--- The first pattern that matches each name, if any does.
---@param patterns string[]
---@param names string[]
---@return table<string, string>
return function(patterns, names)
  local first, indexes = {}, {}
  local isAscii = not table.concat(names):find "[^ -~]" -- Otherwise a dot may stand for several bytes.
  for _, pattern in ipairs(patterns) do
    local head, ending, mask = split(pattern)
    if not isAscii then
      head, ending, mask = pattern, "", ""
    end
    indexes[mask] = indexes[mask] or byEnding(names, mask)
    local candidates = indexes[mask][literals(ending, mask)] or {}
    local isPlain = isAscii and (head == "" or head == "^")
    for _, name in ipairs(isPlain and candidates or matchEach(pattern, candidates)) do
      local start = #name - #mask
      if not isPlain or start == 0 or head == "" and name:sub(start, start) == "." then
        first[name] = first[name] or pattern
      end
    end
  end
  return first
end
