--- Checks that many specs share. They raise plain errors, which cost nothing in a long loop.
local formats = require "spec.support.formats"
local oracle = require "spec.support.oracle"
local sp = require "statepack"

local expect = {}

--- `f` raises an error that contains `text`, and that starts with a line of `f` itself.
function expect.error(text, f)
  local ok, message = pcall(f)
  if ok then error("expected an error with: " .. text, 2) end
  if not message:find(text, 1, true) then error(("expected %q in: %s"):format(text, message), 2) end
  local place = debug.getinfo(f, "S")
  local source, line = message:match "^(.-):(%d+): "
  line = source == place.short_src and tonumber(line) or -1
  if line < place.linedefined or line > place.lastlinedefined then
    error("the error does not name the caller's line: " .. message, 2)
  end
end

--- `f` raises an error that contains each of the texts.
function expect.fails(f, ...)
  local ok, message = pcall(f)
  if ok then error("expected an error with: " .. table.concat({ ... }, ", "), 2) end
  for _, text in ipairs { ... } do
    if not message:find(text, 1, true) then error(("expected %q in: %s"):format(text, message), 2) end
  end
end

--- `f(...)` raises an error that contains `text`.
function expect.refuses(text, f, ...)
  local ok, message = pcall(f, ...)
  if ok then error("expected an error with: " .. text, 2) end
  if not message:find(text, 1, true) then error(("expected %q in: %s"):format(text, message), 2) end
end

--- The tensor is what the oracle's model says.
function expect.model(model, tensor, context)
  local difference = oracle.difference(model, tensor)
  if difference then error((context and context .. ": " or "") .. difference, 2) end
end

-- Which NaN an operation gives is not promised.
local function withOneNan(tensor)
  if not tensor:isFloat() or formats.types[tensor:dtype()].bytes == 1 then return tensor end
  return sp.where(tensor:isNan(), formats.NAN, tensor)
end

--- Two tensors, or two containers, are the same bit for bit, but for the payloads of NaNs.
function expect.same(expected, got, context)
  if expected == got then return end
  local function canonical(value) return value.entries and value:map(withOneNan) or withOneNan(value) end
  if canonical(expected) == canonical(got) then return end
  error(("%s\nexpected %s\ngot %s"):format(context or "", tostring(expected), tostring(got)), 2)
end

--- Calling `f` again and again takes no memory, from Lua or for tensors.
function expect.noGarbage(f)
  local function bytesAfter(calls)
    for _ = 1, calls do
      f()
    end
    return collectgarbage "count" * 1024
  end
  if jit then -- Its compiler allocates, and even when it is off, the traces that exist grow new branches.
    jit.off()
    jit.flush()
  end
  collectgarbage()
  collectgarbage "stop"
  local live, before = sp.memory().live, bytesAfter(2)
  local grown = bytesAfter(50) - before
  local kept = sp.memory().live - live
  collectgarbage "restart"
  if jit then jit.on() end
  if grown > 0 or kept > 0 then error(("left %d bytes in Lua and %d of tensors"):format(grown, kept), 2) end
end

--- A spec that checks a claim `rounds` times, on the same random cases in every run.
function expect.always(rounds, claim)
  return function()
    math.randomseed(rounds)
    for round = 1, rounds do
      claim(round)
    end
  end
end

return expect
