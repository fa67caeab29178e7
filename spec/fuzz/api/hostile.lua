--- Arguments that no call expects.
local generate = require("spec.support.generate")
local pool = require("spec.fuzz.api.pool")
local sp = require("statepack")

local hostile = {}

local pick = generate.pick

-- stylua: ignore
local NUMBERS = {
  0, -1, 1, 2, -2, 33, 65, 0.5, -0.0, 3.0, 1e-320, 1e308, 0 / 0, math.huge, -math.huge, -2 ^ 31, 2 ^ 40, 2 ^ 47, 2 ^ 48,
  2 ^ 48 + 1, 2 ^ 53, 2 ^ 62, 2 ^ 63, -2 ^ 63, math.maxinteger, math.maxinteger - 1, math.mininteger,
}

-- None has a slash, so as a path each stays in the current folder, which is the run's own.
-- stylua: ignore
local STRINGS = {
  "", "1", "f32", "c64", "cpu", "w", "%", "%s%n%1", "[", "(", "a\0b", "\255\254", "...", "a -> a", "__metadata__", "__gc",
  ("long"):rep(1500),
}

function hostile.number() return pick(NUMBERS) end

--- A view that takes no memory, but that no call could walk through in a day.
function hostile.vast()
  local one, n = sp.ones({ 1 }, pick({ "f32", "f32", "bf16", "i64", "bool" })), 2 ^ 23
  return pick({
    function() return one:expand({ n * n }) end,
    function() return one:expand({ n, n }) end,
    function() return one:expand({ 2, n * n }) end,
    function() return sp.arange(2):expand({ n * n, 2 }) end,
    function() return one:expand({ n * n, 0 }) end,
    function() return one:expand({ 0, n * n }) end,
    function() return one:expand({ n * n, 0, 2 }) end,
  })()
end

local function refuse() error("mischief", 0) end

local function cycle()
  local list = {}
  list[1] = list
  return list
end

local function freed()
  local value = pick({ sp.ones({ 2 }), sp.Storage(2), sp.State({ w = sp.ones({ 2 }) }), sp.TensorPack({}) })
  value:free()
  return value
end

local function expired()
  local kept
  sp.TensorPack({ sp.ones({ 2 }) }):map(function(x)
    kept = x + 1
    return x
  end)
  return kept
end

local MAKERS = {
  hostile.number,
  hostile.number,
  hostile.number,
  hostile.vast,
  pool.take,
  pool.take,
  cycle,
  freed,
  expired,
  function() return nil end,
  function() return math.random(2) == 1 end,
  function() return pick(STRINGS) end,
  function() return pick({ refuse, io.stdout, coroutine.create(refuse), {} }) end,
  function() return { hostile.value(), hostile.value(), hostile.value() } end,
  function() return { [pick(STRINGS)] = hostile.value() } end,
  function() return setmetatable({}, { __index = refuse, __len = refuse, __newindex = refuse }) end,
  function() return sp.ones({ 2 }):setFlag_("readonly") end,
  function() return sp.State({ w = hostile.vast() }) end,
  function() return sp.zeros({ 1 }):view({ ("\1"):rep(32):byte(1, -1) }) end,
}

function hostile.value() return pick(MAKERS)() end

--- Something in place of a good argument: often the same table with one part spoiled.
function hostile.spoil(value)
  if type(value) == "number" and math.random(3) > 1 then return hostile.number() end
  if type(value) ~= "table" or getmetatable(value) or math.random(3) == 1 then return hostile.value() end
  local keys = {}
  for key in pairs(value) do
    keys[#keys + 1] = key
  end
  table.sort(keys, function(a, b) return tostring(a) < tostring(b) end)
  local key = keys[1] and pick(keys) or 1
  value[key] = hostile.spoil(value[key])
  return value
end

return hostile
