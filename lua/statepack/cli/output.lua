--- What the command prints. Names and metadata come from files that anyone may have made, so nothing in them may
--- reach a terminal as a control, or break JSON.
local check = require "statepack.check"
local internal = require("statepack.core").internal
local json = require "statepack.json"

local output = {}

local STDOUT, STDERR = 1, 2
local STYLES = { bold = 1, dim = 2, red = 31, green = 32, yellow = 33, magenta = 35, cyan = 36 }

-- The well-formed characters of more than a byte.
local UTF8 = {
  "^[\194-\223][\128-\191]",
  "^\224[\160-\191][\128-\191]",
  "^\237[\128-\159][\128-\191]",
  "^[\225-\236\238\239][\128-\191][\128-\191]",
  "^\240[\144-\191][\128-\191][\128-\191]",
  "^[\241-\243][\128-\191][\128-\191][\128-\191]",
  "^\244[\128-\143][\128-\191][\128-\191]",
}

local function leadingCharacter(bytes)
  for _, pattern in ipairs(UTF8) do
    local character = bytes:match(pattern)
    if character then return character end
  end
end

-- The code of a character that is a control, separates lines, or changes the direction of writing.
local function controlCode(character)
  local first, second, third = character:byte(1, 3)
  if first == 0xC2 then return second < 0xA0 and second or nil end
  local code = first == 0xE2 and 0x2000 + second % 64 * 64 + third % 64 or 0
  if code >= 0x2028 and code <= 0x202E or code >= 0x2066 and code <= 0x2069 then return code end
end

-- Writes such characters as \uXXXX, and each byte that is not UTF-8 with `byteFormat`.
local function escapeBeyondAscii(text, byteFormat)
  return (
    text:gsub("[\128-\255][\128-\191]*", function(bytes)
      local character = leadingCharacter(bytes) or ""
      local code = character ~= "" and controlCode(character)
      local stray = bytes
        :sub(#character + 1)
        :gsub(".", function(byte) return byteFormat:format(byte:byte()) end)
      return (code and ("\\u%04x"):format(code) or character) .. stray
    end)
  )
end

--- Text on one line, with nothing that a terminal would act on.
---@param text string
---@return string
function output.plain(text)
  text = text:gsub(".", function(c)
    if c:byte() < 32 or c:byte() == 127 then return ("\\x%02X"):format(c:byte()) end
  end)
  return escapeBeyondAscii(text, "\\x%02X")
end

local function paint(stream, style, text)
  local wanted = (os.getenv "NO_COLOR" or "") == "" and os.getenv "TERM" ~= "dumb"
  return wanted and internal.isTerminal(stream) and ("\27[%dm%s\27[0m"):format(STYLES[style], text) or text
end

--- Writes text as it is to the standard output. Raises if that fails, as on a full disk.
---@param text string
function output.write(text)
  local written, problem = io.stdout:write(text)
  if written then
    written, problem = io.stdout:flush()
  end
  if not written then check.fail("cannot write to the standard output: %s", problem) end
end

--- Prints lines as plain text. `styleOf` may give a line a style, which is used on a terminal.
---@param lines string[]
---@param styleOf fun(line: string, number: integer): string?
function output.lines(lines, styleOf)
  local shown = {}
  for number, line in ipairs(lines) do
    local style = styleOf(line, number)
    shown[number] = (style and paint(STDOUT, style, output.plain(line)) or output.plain(line)) .. "\n"
  end
  output.write(table.concat(shown))
end

-- The encoder takes only UTF-8, and no zero in a key. So other bytes pass through it as U+0080 to U+0100.
local WIDE, NARROW = { ["\0"] = "\196\128" }, { ["\196\128"] = "\\u0000" }
for byte = 128, 255 do
  local wide = string.char(192 + math.floor(byte / 64), 128 + byte % 64)
  WIDE[string.char(byte)], NARROW[wide] = wide, string.char(byte)
end

-- JSON has no NaN or infinity, so they become strings.
---@return any
local function encodable(value)
  if type(value) == "string" then return (value:gsub("[^\1-\127]", WIDE)) end
  if type(value) == "table" then
    local copy = {}
    for key, item in pairs(value) do
      copy[encodable(key)] = encodable(item)
    end
    return copy
  end
  if type(value) ~= "number" or math.abs(value) < math.huge then return value end
  return json.encode(value)
end

--- Prints a JSON object, with a line for each item of its lists. A byte that is not UTF-8 becomes a lone surrogate,
--- from which Python's "surrogateescape" gets it back.
---@param members {[1]: string, [2]: table, isObject: boolean?}[] Keys and their values, in order.
function output.json(members)
  local texts = {}
  for i, member in ipairs(members) do
    local value, items = encodable(member[2]), {}
    for n, item in ipairs(value) do
      items[n] = "\n    " .. json.encode(item)
    end
    local text = items[1] and "[" .. table.concat(items, ",") .. "\n  ]" or json.encode(value)
    texts[i] = ('  "%s": %s'):format(member[1], member.isObject and next(value) == nil and "{}" or text)
  end
  local text = table.concat(texts, ",\n"):gsub("[\194-\196].", NARROW):gsub("\127", "\\u007f")
  output.write(escapeBeyondAscii("{\n" .. text .. "\n}\n", "\\udc%02x"))
end

--- Reports an error in one line.
---@param message string
function output.error(message)
  io.stderr:write(paint(STDERR, "red", "statepack:"), " ", output.plain(message), "\n")
end

--- Whether to draw a progress bar.
---@return boolean
function output.showsProgress() return internal.isTerminal(STDERR) end

return output
