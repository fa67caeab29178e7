--- What the specs of reductions share: seeded tensors, their values as plain numbers, and closeness.
local sp = require "statepack"

local FLOATS = { "f64", "f32", "f16", "bf16" }
local ROUNDING = { f64 = 1e-12, f32 = 2 ^ -23, f16 = 2 ^ -10, bf16 = 2 ^ -7 }

local seed = 1
local function random()
  seed = seed * 16807 % 2147483647
  return seed / 2147483647
end

local function randomTensor(shape, dtype)
  local count, values = 1, {}
  for _, size in ipairs(shape) do
    count = count * size
  end
  for i = 1, count do
    local x = random() * 2 - 1
    if dtype == "bool" then
      values[i] = x > 0
    else
      values[i] = ROUNDING[dtype] and x or math.floor(x * 100) + (dtype == "u8" and 100 or 0)
    end
  end
  return sp.fromList(shape, values, dtype)
end

local function number(x) return x == true and 1 or x == false and 0 or x end

local function numbers(t)
  local list = t:toList()
  for i, x in ipairs(list) do
    list[i] = number(x)
  end
  return list
end

local function linesAlong(t, d)
  local values, size, inner, lines = numbers(t), t:size(d), 1, {}
  for e = d + 1, t:nDimension() do
    inner = inner * t:size(e)
  end
  for outer = 0, #values - 1, size * inner do
    for j = 1, inner do
      local line = {}
      for i = 1, size do
        line[i] = values[outer + (i - 1) * inner + j]
      end
      lines[#lines + 1] = line
    end
  end
  return lines
end

local function assertClose(expected, got, rounding, what)
  local size = math.max(math.abs(expected), rounding == ROUNDING.f16 and 2 ^ -14 or 0) -- for its denormals
  if math.abs(got - expected) <= rounding * size + 1e-7 * rounding ^ 0.25 then return end
  error(("%s: expected %.17g, got %.17g"):format(what, expected, got), 2)
end

local function assertNan(x)
  if x == x then error("expected NaN, got " .. tostring(x), 2) end
end

return {
  FLOATS = FLOATS,
  ROUNDING = ROUNDING,
  randomTensor = randomTensor,
  number = number,
  numbers = numbers,
  linesAlong = linesAlong,
  assertClose = assertClose,
  assertNan = assertNan,
}
