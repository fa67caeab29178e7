--- Python's regular expressions, as far as they are regular: literals, `.`, classes, groups, choices, anchors and
--- repeats, on ASCII text. PEFT's `alpha_pattern` is written in them, and Lua's patterns have no choice or group.
---
--- An expression becomes a matcher: a function from the set of positions where it may start to the set where it may
--- end. Nothing backtracks, and the limits below keep nested repeats quick.
local regex = {}

local MAX_REPEAT, MAX_DEPTH = 32, 3
local CLASSES = {
  d = "[0-9]",
  D = "[^0-9]",
  w = "[0-9A-Za-z_]",
  W = "[^0-9A-Za-z_]",
  s = "[\t-\r\28- ]",
  S = "[^\t-\r\28- ]",
}

---@alias statepack.merge.Matcher fun(text: string, starts: table<integer, true>): table<integer, true>

-- Matchers

local function oneCharacter(accepts)
  return function(text, starts)
    local ends = {}
    for at in pairs(starts) do
      if at <= #text and accepts(text:sub(at, at)) then ends[at + 1] = true end
    end
    return ends
  end
end

local function anchor(holds)
  return function(text, starts)
    local ends = {}
    for at in pairs(starts) do
      ends[at] = holds(text, at) or nil
    end
    return ends
  end
end

local function isWord(text, at) return at >= 1 and text:sub(at, at):find(CLASSES.w) ~= nil end

local ANCHORS = {
  A = anchor(function(_, at) return at == 1 end),
  Z = anchor(function(text, at) return at == #text + 1 end),
  b = anchor(function(text, at) return isWord(text, at - 1) ~= isWord(text, at) end),
  B = anchor(function(text, at) return isWord(text, at - 1) == isWord(text, at) end),
}

local function sequence(matchers)
  return function(text, positions)
    for _, matcher in ipairs(matchers) do
      if next(positions) == nil then break end
      positions = matcher(text, positions)
    end
    return positions
  end
end

local function choice(matchers)
  return function(text, starts)
    local ends = {}
    for _, matcher in ipairs(matchers) do
      for at in pairs(matcher(text, starts)) do
        ends[at] = true
      end
    end
    return ends
  end
end

local function repeated(matcher, min, max)
  return function(text, positions)
    local ends, count = {}, 0
    while next(positions) ~= nil do
      if count >= min then
        local fresh = {} -- Going on from a position that was reached before would find nothing new.
        for at in pairs(positions) do
          fresh[at], ends[at] = not ends[at] or nil, true
        end
        positions = fresh
      end
      if count == max then break end
      positions, count = matcher(text, positions), count + 1
    end
    return ends
  end
end

-- Parsing. Each function takes what it parses off the front of `parser.rest`, and returns nil for what is
-- malformed or unsupported.

local function take(parser, pattern)
  local found = parser.rest:match("^" .. pattern)
  if found then parser.rest = parser.rest:sub(#found + 1) end
  return found
end

-- One character or class. Returns its test, and the character if it is only one.
local function parseMember(parser)
  local member = take(parser, "\\?.")
  local class = member and #member == 2 and CLASSES[member:sub(2)]
  if class then
    return function(c) return c:find(class) ~= nil end
  end
  if not member or member == "\\" or member:find "^\\%w" then return nil end
  local literal = member:sub(-1)
  return function(c) return c == literal end, literal
end

local function parseSet(parser)
  local negated, tests = take(parser, "%^") ~= nil, {}
  repeat
    local test, low = parseMember(parser)
    if parser.rest:find "^%-[^%]]" then
      take(parser, "%-")
      local _, high = parseMember(parser)
      if not (low and high and low:byte() <= high:byte()) then return nil end
      test = function(c) return c:byte() >= low:byte() and c:byte() <= high:byte() end
    end
    if not test then return nil end
    tests[#tests + 1] = test
  until take(parser, "%]")
  return oneCharacter(function(c)
    for _, test in ipairs(tests) do
      if test(c) then return not negated end
    end
    return negated
  end)
end

-- The bounds of a repeat, if one comes next. A brace that starts none is a literal.
local function parseBounds(parser)
  local sign = take(parser, "[*+?]")
  if sign then return sign == "+" and 1 or 0, sign == "?" and 1 or math.huge end
  local braces = take(parser, "{%d*,%d*}") or take(parser, "{%d+}")
  if not braces then return nil end
  local min, comma, max = braces:match "(%d*)(,?)(%d*)}"
  return tonumber(min) or 0, tonumber(comma == "" and min or max) or math.huge
end

local parseChoice

local function parseAtom(parser, depth)
  if parseBounds(parser) then return nil end -- There is nothing to repeat, or the repeat is possessive.
  if take(parser, "%(%?:") or take(parser, "%(") then
    local inner = depth < MAX_DEPTH and parseChoice(parser, depth + 1)
    return take(parser, "%)") and inner or nil
  end
  if take(parser, "%[") then return parseSet(parser) end
  if take(parser, "%.") then
    return oneCharacter(function() return true end)
  end
  local mark = take(parser, "%^") and "A" or take(parser, "%$") and "Z" or take(parser, "\\[AZbB]")
  if mark then return not parseBounds(parser) and ANCHORS[mark:sub(-1)] or nil end
  local test = parseMember(parser)
  return test and oneCharacter(test)
end

local function parseSequence(parser, depth)
  local matchers = {}
  while parser.rest:find "^[^|)]" do
    local matcher = parseAtom(parser, depth)
    if not matcher then return nil end
    local min, max = parseBounds(parser)
    if min and max then
      if min > math.min(max, MAX_REPEAT) then return nil end
      take(parser, "%?") -- A lazy repeat matches the same texts.
      matcher = repeated(matcher, min, max)
    end
    matchers[#matchers + 1] = matcher
  end
  return sequence(matchers)
end

function parseChoice(parser, depth)
  local matchers = {}
  repeat
    local matcher = parseSequence(parser, depth)
    if not matcher then return nil end
    matchers[#matchers + 1] = matcher
  until not take(parser, "|")
  return choice(matchers)
end

--- Whether text is of the kind on which matches here are Python's: printable ASCII.
---@param text string
function regex.handles(text) return not text:find "[^ -~]" end

--- Returns a function that says whether the expression matches a text to its end, from any of a set of positions.
--- Returns nil if the expression is malformed, or has a look-around, a back-reference, a flag or another extension.
---@param source string
---@return (fun(text: string, starts: table<integer, true>): boolean)?
function regex.compile(source)
  local parser = { rest = source }
  local matcher = regex.handles(source) and parseChoice(parser, 0)
  if not matcher or parser.rest ~= "" then return nil end
  return function(text, starts) return matcher(text, starts)[#text + 1] == true end
end

return regex
