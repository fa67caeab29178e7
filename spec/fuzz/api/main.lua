--- Usage: main.lua CALLS [SEED], in an empty folder that it may fill.
--- Plays rounds of random calls, from round SEED on. With TRACE=1 it prints each call before making it.
require("spec.fuzz.api.stock")

local call = require("spec.fuzz.api.call")
local compiled = require "spec.fuzz.api.compiled"
local compiledState = require "spec.fuzz.api.compiled_state"
local finds = require("spec.fuzz.api.finds")
local gradients = require "spec.fuzz.api.gradients"
local mischief = require("spec.fuzz.api.mischief")
local pool = require("spec.fuzz.api.pool")
local recorded = require("spec.fuzz.api.recorded")
local sp = require("statepack")
local traced = require "spec.fuzz.api.traced"

local CALLS_IN_ROUND, SCRIPTS_IN_ROUND = 2000, 40

-- What a finalizer resurrects takes another collection.
local function liveBytes()
  for _ = 1, 4 do
    pool.clear()
    mischief.victims = {}
    collectgarbage()
  end
  return sp.memory().live
end

local function playCalls()
  for _ = 1, CALLS_IN_ROUND do
    call.random()
  end
end

local function playRound(seed)
  finds.place = "seed " .. seed
  math.randomseed(seed)
  mischief.setGenerational(seed % 2 == 0)
  sp.setThreads(seed % 3 + 1)
  local before, play = liveBytes(), coroutine.create(playCalls)
  call.kept = sp.memory().used
  repeat
    assert(coroutine.resume(play))
  until coroutine.status(play) == "dead"
  local leaked = liveBytes() - before
  if leaked ~= 0 then finds.add("a leak", leaked .. " bytes") end
  sp.setMemoryLimit(nil)
  for script = 1, SCRIPTS_IN_ROUND do
    recorded(seed * SCRIPTS_IN_ROUND + script)
    traced(seed * SCRIPTS_IN_ROUND + script)
    traced(seed * SCRIPTS_IN_ROUND + script)
    compiled(seed * SCRIPTS_IN_ROUND + script)
    compiledState(seed * SCRIPTS_IN_ROUND + script)
    if script % 4 == 0 then gradients(seed * SCRIPTS_IN_ROUND + script) end
  end
  leaked = liveBytes() - before - leaked
  if leaked ~= 0 then finds.add("a leak from recording", leaked .. " bytes") end
end

io.stdout:setvbuf("line")
local wanted, first = assert(tonumber(arg[1]), "expected a number of calls"), tonumber(arg[2] or 1)
local rounds = 0
while call.count < wanted do
  playRound(first + rounds)
  rounds = rounds + 1
end

local refused = {}
for _, key in ipairs(call.keys) do
  if not call.accepted[key] then refused[#refused + 1] = key end
end
print(
  ("%d calls of %d functions, %d of them against the oracle; %d scripts recorded, traced and compiled; %d finds"):format(
    call.count,
    #call.keys,
    call.predicted,
    rounds * SCRIPTS_IN_ROUND,
    finds.count
  )
)
print("Always refused: " .. table.concat(refused, " "))
os.exit(finds.count == 0, true)
