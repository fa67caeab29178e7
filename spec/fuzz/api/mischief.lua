--- What callbacks and finalizers do to a call that is under way.
local generate = require("spec.support.generate")
local hostile = require("spec.fuzz.api.hostile")
local pool = require("spec.fuzz.api.pool")

--- `count` goes up with each deed, after which values may have changed. `victims` are the latest call's
--- arguments, and `nest` makes another random call.
local mischief = { count = 0, victims = {}, nest = nil }

local pick = generate.pick

local function onCollection(f) setmetatable({}, { __gc = f }) end

-- By the time that it is back in the pool, its own finalizer has run or is about to.
local function resurrect(value)
  onCollection(function() pool.add(value) end)
end

local DEEDS = {
  function(x) x:free() end,
  function(x) x:resize_(generate.shape()) end,
  function(x) x:setTo_(pool.take("Tensor")) end,
  function(x) x:unsqueeze_(1) end,
  function(x) x:fill_(1) end,
  function(x) x:add_(x) end,
  function(x) x:setFlag_("readonly") end,
  function(x) x:storage():free() end,
  function(x) x[1]:fill_(0) end,
  function(x) x[1]:free() end,
  function(x) x[#x] = nil end,
  function(x) x[1] = hostile.value() end,
  function(x) pool.add(x * 2) end,
  function(x) resurrect(x * 2) end,
  function() collectgarbage("step") end,
  function() mischief.nest() end,
  function() mischief.nest() end,
  pool.add,
  resurrect,
}

local function misbehave(own)
  mischief.count = mischief.count + 1
  local victims = own and math.random(2) == 1 and own or mischief.victims
  local victim = victims[math.random(math.max(#victims, 1))]
  if not pool.isLarge(victim) then pcall(pick(DEEDS), victim) end
end

--- Wraps a well-behaved callback.
function mischief.callback(f)
  if math.random(3) == 1 then return f end
  return function(...)
    while math.random(2) == 1 do
      misbehave({ ... })
    end
    local fate = math.random(40)
    if fate == 1 then error(pick({ "mischief", mischief }), 0) end
    if fate == 2 then coroutine.yield() end
    if fate == 3 then return hostile.value() end
    if fate == 4 then return pool.take("Tensor") end
    local result = f(...)
    if fate < 10 then misbehave({ result }) end
    return result
  end
end

local ambush, isGenerational

local function calmCollector()
  if isGenerational then return collectgarbage("generational", 20, 100) end
  collectgarbage("incremental", 200, 100, 13)
end

function mischief.setGenerational(generational)
  isGenerational = generational
  calmCollector()
end

--- Has a finalizer misbehave at one of Lua's next allocations, unless `callOff` comes first.
function mischief.ambush()
  local token, collections = {}, 1
  local function wait()
    if ambush ~= token then return end
    collections = collections - 1
    if collections > 0 then return onCollection(wait) end
    misbehave()
    misbehave()
    if math.random(4) == 1 then error("mischief", 0) end
  end
  if isGenerational then
    collectgarbage("generational", 1, 100)
  elseif math.random(20) == 1 then
    collections = math.random(6)
    collectgarbage("incremental", 1, 1000, 40) -- a whole collection at every allocation
  end
  ambush = token
  onCollection(wait)
  collectgarbage("restart") -- the next allocation then takes a step
end

function mischief.callOff()
  if ambush then calmCollector() end
  ambush = nil
end

return mischief
