-- The Lua side of session.py. Each line that it reads is a chunk, whose results it writes out: for each a line
-- with a type and a shape, and then the bytes. A container or a list counts as its items.
local sp = require "statepack"
local surface = require "spec.fuzz.api.surface"

local typeOf = require("statepack.core").internal.typeOf

local namesOf = {}
for name, f in pairs(surface) do
  namesOf[f] = (namesOf[f] or "") .. " " .. name
end

local function write(value)
  if typeOf(value) == "Tensor" then
    io.write(value:dtype(), " ", table.concat(value:shape(), " "), "\n", value:toBytes())
  elseif type(value) == "userdata" or type(value) == "table" then
    for i = 1, #value do
      write(value[i])
    end
  elseif type(value) == "string" then
    write(sp.fromBytes({ #value }, value, "u8"))
  else
    write(sp.tensor(value, ({ integer = "i64", float = "f64" })[math.type(value)] or "bool"))
  end
end

local globals, called = setmetatable({ sp = sp }, { __index = _G }), {}

--- Only what the chunk itself calls counts, and not what that calls in turn.
local function noteCall()
  local names = namesOf[debug.getinfo(2, "f").func]
  if names and debug.getinfo(3, "S").source == "=chunk" then called[#called + 1] = names end
end

local function run(code)
  local chunk = assert(load(code, "=chunk", "t", globals))
  debug.sethook(noteCall, "c")
  local results = chunk()
  debug.sethook()
  write(results or {})
end

for code in io.lines() do
  local ok, message = pcall(run, code)
  debug.sethook()
  io.write(ok and "called" .. table.concat(called) or "error " .. message:gsub("\n", " "), "\n")
  io.flush()
  called = {}
  collectgarbage()
end
