--- Makes one random call, and checks what it did.
local compiledCall = require "spec.fuzz.api.compiled_call"
local finds = require("spec.fuzz.api.finds")
local generate = require("spec.support.generate")
local hostile = require("spec.fuzz.api.hostile")
local make = require("spec.fuzz.api.arguments")
local mischief = require("spec.fuzz.api.mischief")
local oracle = require("spec.support.oracle")
local pool = require("spec.fuzz.api.pool")
local predict = require("spec.fuzz.api.predict")
local signatures = require("spec.fuzz.api.signatures")
local sp = require("statepack")
local surface = require("spec.fuzz.api.surface")

--- `accepted` has the keys of the calls that have succeeded. `kept` is the bytes of kernels' traces from earlier rounds.
local call = { count = 0, kept = 0, predicted = 0, accepted = {}, keys = {} }

local USUAL_LIMIT, MAX_DEPTH, MAX_SECONDS = 2 ^ 24, 3, 10
local TRACE = os.getenv("TRACE")

local random = math.random

for key in pairs(surface) do
  call.keys[#call.keys + 1] = key
  if not signatures[key] then finds.add("no signature for " .. key, "add it to signatures.lua") end
end
for key in pairs(signatures) do
  if not surface[key] then finds.add("no call for " .. key, "remove it from signatures.lua") end
end
table.sort(call.keys)

local function optionsOf(kinds, args)
  local options = {}
  for key, kind in kinds:gmatch("(%w+)=(%w+)") do
    if random(4) == 1 then options[key] = make[kind](args) end
  end
  return options
end

local function argumentsFor(key)
  local args = { n = 0 }
  for kind, optional in (signatures[key] or ""):gmatch("([^%s?]+)(%??)") do
    if optional == "?" and random(2) == 1 then break end
    local made = table.pack((make[kind] or function() return optionsOf(kind, args) end)(args))
    table.move(made, 1, made.n, args.n + 1, args)
    args.n = args.n + made.n
  end
  -- Only Lua calls a metamethod, so its receiver and number of arguments are right.
  local isMeta = key:find("%.__") and not key:find("__call")
  while random(4) == 1 do
    local i = random(args.n + 1)
    if i > (key:find("%.__") and 1 or 0) and not (isMeta and i > args.n) then
      args[i], args.n = hostile.spoil(args[i]), math.max(args.n, i)
    end
  end
  if not isMeta and args.n > 1 and random(40) == 1 then args.n = args.n - 1 end
  return args
end

local function describe(value, depth)
  if type(value) == "string" then return ("%q"):format(value:sub(1, 40)) end
  if type(value) ~= "table" or getmetatable(value) then
    local ok, text = pcall(function() return value:dtype() .. value:sizeDesc() end)
    if not ok then
      ok, text = pcall(tostring, value)
    end
    return ok and (text:gsub("%s+", " ")):sub(1, 200) or "unusable " .. pool.kindOf(value)
  end
  local parts = {}
  for key, part in pairs(depth < 3 and value or {}) do
    parts[#parts + 1] = #parts < 8 and tostring(key):sub(1, 40) .. "=" .. describe(part, depth + 1) or nil
  end
  return "{" .. table.concat(parts, ", ") .. "}"
end

local function addContents(value, parts, depth)
  local kind = pool.kindOf(value)
  if depth > 3 or kind == "Tensor" and pool.isLarge(value) then return end
  if kind == "Tensor" then
    parts[#parts + 1] = value:dtype() .. value:sizeDesc() .. value:toBytes()
  elseif kind == "Rng" or kind == "Optimizer" then
    addContents(value:state(), parts, depth + 1)
  elseif kind == "table" and not getmetatable(value) or pool.isContainer(value) then
    for i = 1, #value do
      pcall(addContents, value[i], parts, depth + 1)
    end
  end
end

local function contentsOf(args)
  local parts = {}
  for i = 1, args.n do
    if type(args[i]) == "userdata" or type(args[i]) == "table" then pcall(addContents, args[i], parts, 1) end
  end
  return table.concat(parts)
end

local WRITERS =
  "into run step load free __close __newindex toList random uniform normal bernoulli categorical dropout init"

local function mayWrite(name) return name:find("_$") or (" " .. WRITERS .. " "):find(" " .. name .. " ") end

local function invoke(f, args) return table.pack(f(table.unpack(args, 1, args.n))) end

local INVOKED_AT = "call.lua:" .. debug.getinfo(invoke, "S").linedefined .. ": "

--- What is wrong with an error, if anything.
local function faultOf(key, message)
  if message == mischief or message == "mischief" then return nil end
  if type(message) ~= "string" then return "an error that is not a string" end
  if message:find("\1") then return "a stray mark" end
  if message:find("^attempt to yield") then return nil end
  local place, rest = message:match("^[^:]-([%w_]+%.lua:%d+: )(.*)")
  if not place or not message:find("^[^:]*spec/fuzz/api/") and not message:find("^[^:]*spec/") then
    return "an error without the caller's line"
  end
  if place ~= INVOKED_AT then return nil end -- a callback's own
  local name, expected = rest:match("^([%w_.]+): "), key:match("([%w_]+)$")
  if not (name and (key:find("%.__") or name:match("[%w_]+$") == expected)) then
    return "an error without the call's name"
  end
end

local function timedOut(message) return type(message) == "string" and message:find("time limit") end

local function mispredicted(prediction, ok, outcome)
  if ok and not prediction.model then return "the oracle refuses this" end
  if ok then return oracle.difference(prediction.model, outcome[1]) end
  return prediction.model
      and not prediction.mayFail
      and not outcome:find("memory")
      and not timedOut(outcome)
      and outcome
    or nil
end

local function holdsLarge(value, depth)
  if type(value) ~= "table" then return pool.isLarge(value) end
  for _, item in next, depth < 3 and value or {} do
    if holdsLarge(item, depth + 1) then return true end
  end
  return false
end

-- Runs the call now and then with little memory or time, or with a finalizer lying in wait.
local function underPressure(f, args, outermost)
  local pressure = random(100)
  if pressure <= 8 then sp.setMemoryLimit(sp.memory().used + random(0, 2 ^ random(8, 17))) end
  if pressure > 90 then mischief.ambush() end
  if outermost and holdsLarge(args, 0) then sp.setTimeLimit(1) end -- Work on a vast view may rightly take days.
  if outermost and pressure > 8 and pressure <= 20 then sp.setTimeLimit(2 ^ -random(13, 24)) end
  local ok, outcome = pcall(invoke, f, args)
  if outermost or f == sp.setTimeLimit then sp.setTimeLimit(nil) end
  mischief.callOff()
  sp.setMemoryLimit(call.kept + USUAL_LIMIT)
  if f == sp.setThreads then sp.setThreads(random(3)) end
  return ok, outcome
end

local depth = 0

local function attempt(key, args)
  local function found(kind, detail)
    finds.add(key .. ": " .. kind, describe(args, 0) .. "\n  " .. tostring(detail))
  end
  if TRACE then io.stderr:write(finds.place, " ", key, describe(args, 0), "\n") end
  -- Looking at a recorded value would compute it.
  local watched, deeds = depth == 1, mischief.count
  local before, prediction = watched and contentsOf(args), watched and predict(key, args)
  local started = os.clock()
  mischief.victims = args
  local ok, outcome = underPressure(surface[key], args, watched)
  call.count, call.accepted[key] = call.count + 1, call.accepted[key] or ok
  if os.clock() - started > MAX_SECONDS then found("slow", os.clock() - started) end
  local fault = not ok and faultOf(key, outcome)
  if fault then found(fault, outcome) end
  if watched and mischief.count == deeds then
    local writes = (ok or timedOut(outcome))
      and (mayWrite(key:match("[%w_]+$")) or key:find "dare" or key:find "della")
    if not writes and contentsOf(args) ~= before then found("changed its arguments", outcome) end
    local apart = ok and not writes and compiledCall(key:match "[%w_]+$", surface[key], args, outcome[1])
    if apart and mischief.count == deeds then found("differs when compiled", apart) end
    local difference = prediction and mispredicted(prediction, ok, outcome)
    if difference then found("differs from the oracle", difference) end
    call.predicted = call.predicted + (prediction and 1 or 0)
  end
  for i = 1, ok and math.min(outcome.n, 2) or 0 do
    pool.add(outcome[i])
  end
end

function call.random()
  if depth == MAX_DEPTH then return end
  local key = generate.pick(call.keys)
  -- The makers use the pool's values, and fail on those that have been freed.
  local made, args = pcall(argumentsFor, key)
  if not made then return end
  depth = depth + 1
  local ok, message = xpcall(attempt, debug.traceback, key, args)
  depth = depth - 1
  if not ok and depth == 0 then finds.add(key .. ": the check itself failed", message) end
end

mischief.nest = call.random

return call
