--- The element types in plain Lua: what each can hold, and how a value gets from one to another.
local formats = {}

local HUGE = math.huge
formats.NAN = HUGE - HUGE
formats.NEGATIVE_ZERO = -1 / HUGE

--- False on LuaJIT, whose numbers hold integers only up to 2^53.
formats.hasIntegers = math.type ~= nil

--- Whether a Lua number counts as an integer in promotion.
function formats.isInteger(x)
  if formats.hasIntegers then return math.type(x) == "integer" end
  return x == math.floor(x) and math.abs(x) < 2 ^ 63 and 1 / x ~= -HUGE
end

local function float(bytes, precision, leastExponent, most)
  return { kind = 3, bytes = bytes, precision = precision, leastExponent = leastExponent, most = most }
end

local function integer(bytes, least, most) return { kind = 2, bytes = bytes, least = least, most = most } end

--- `kind` is 1 for bool, 2 for integers and 3 for floats.
formats.types = {
  f64 = float(8, 53, -1022, 1.7976931348623157e308),
  f32 = float(4, 24, -126, (2 - 2 ^ -23) * 2 ^ 127),
  f16 = float(2, 11, -14, 65504.0),
  bf16 = float(2, 8, -126, (2 - 2 ^ -7) * 2 ^ 127),
  f8_e4m3 = float(1, 4, -6, 448.0),
  f8_e5m2 = float(1, 3, -14, 57344.0),
  i64 = integer(8, math.mininteger or -2 ^ 63, math.maxinteger or 2 ^ 63),
  i32 = integer(4, -2147483648, 2147483647),
  i16 = integer(2, -32768, 32767),
  i8 = integer(1, -128, 127),
  u8 = integer(1, 0, 255),
  u16 = integer(2, 0, 65535),
  u32 = integer(4, 0, 4294967295),
  bool = { kind = 1, bytes = 1 },
}
local types = formats.types

formats.computing = { "f64", "f32", "f16", "bf16", "i64", "i32", "i16", "i8", "u8", "bool" }

function formats.isFloat(dtype) return types[dtype].kind == 3 end

--- To the nearest whole float, ties to even.
function formats.nearest(x)
  if x == 0 or x ~= x or math.abs(x) >= 2 ^ 52 then return x end
  local whole = (math.abs(x) + 2 ^ 52) - 2 ^ 52
  return x < 0 and -whole or whole
end

--- The distance between a floating type's values around `x`.
function formats.spacing(x, dtype)
  local format, size = types[dtype], math.abs(x)
  local exponent = format.leastExponent
  if size > 2 ^ exponent then
    exponent = math.floor(math.log(size, 2))
    if 2 ^ exponent > size then exponent = exponent - 1 end
    if 2 ^ (exponent + 1) <= size then exponent = exponent + 1 end
  end
  return 2 ^ (exponent - format.precision + 1)
end

--- The nearest value of a floating type.
function formats.round(x, dtype)
  if dtype == "f64" or x ~= x then return x end
  if math.abs(x) < HUGE then
    local step = formats.spacing(x, dtype)
    x = formats.nearest(x / step) * step
  end
  if math.abs(x) <= types[dtype].most then return x end
  return dtype == "f8_e4m3" and formats.NAN or x * HUGE
end

--- The value of an 8- or 16-bit float's bits.
function formats.decode(bits, dtype)
  local format = types[dtype]
  local signBit, unit = 256 ^ format.bytes / 2, 2 ^ (format.precision - 1)
  local exponent, fraction = math.floor(bits % signBit / unit), bits % unit
  local size = (exponent > 0 and 1 + fraction / unit or 2 * fraction / unit)
    * 2 ^ (exponent + format.leastExponent - 1)
  if size > format.most then size = fraction == 0 and HUGE or formats.NAN end
  return bits >= signBit and -size or size
end

--- The value of an integer type that has the same low bits.
function formats.wrap(x, dtype)
  if dtype == "bool" then return x ~= 0 and 1 or 0 end
  local format = types[dtype]
  local value = dtype == "i64" and x or (x - format.least) % (format.most - format.least + 1) + format.least
  return value == 0 and 0 or value
end

local function toFloat(x, dtype)
  if dtype == "f64" then return x * 1.0 end
  -- On its way through a double, a large integer must not be rounded twice.
  if formats.hasIntegers and formats.isInteger(x) and math.abs(x * 1.0) > 2 ^ 53 and x % 2048 ~= 0 then
    x = x - x % 2048 + 1024
  end
  return formats.round(formats.round(x * 1.0, "f32"), dtype)
end

--- What `to` makes of a value. Bool values are Lua booleans.
function formats.convert(x, from, to)
  if from == to then return x end
  if from == "bool" then x = x and 1 or 0 end
  if to == "bool" then return x ~= 0 end
  if formats.isFloat(to) then return toFloat(x, to) end
  if not formats.isFloat(from) then return formats.wrap(x, to) end
  if x ~= x or math.abs(x) < 1 then return 0 end
  if x >= types[to].most then return types[to].most end
  if x <= types[to].least then return types[to].least end
  return x < 0 and math.ceil(x) or math.floor(x)
end

--- Equality that tells the two zeros apart, and counts all NaNs as one.
function formats.same(a, b)
  if a ~= a then return b ~= b end
  return a == b and (a ~= 0 or 1 / a == 1 / b)
end

return formats
