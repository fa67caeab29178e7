--- What optimizers and merges share: the checks of their settings, and the type that they compute in.
local check = require "statepack.check"
local internal = require("statepack.core").internal

local numeric = {}

local FRACTION, NON_NEGATIVE = "a number in [0, 1]", "a finite, non-negative number"
local LARGEST = 1.7976931348623157e308

---@param what string
---@param holds fun(x: number): boolean
---@return fun(name: string, value: any, default: number?): number
local function range(what, holds)
  return function(name, value, default)
    if value == nil then value = default end
    if type(value) ~= "number" or not holds(value) then
      check.fail("%s: expected %s, got %s", name, what, check.describe(value))
    end
    return value + 0.0 -- A kernel would be traced once more for an integer.
  end
end

-- Each returns `value`, or `default` for nil, and raises with `name` if that is out of range, or NaN.
numeric.finite = range("a finite number", function(x) return math.abs(x) < math.huge end)
numeric.nonNegative = range(NON_NEGATIVE, function(x) return x >= 0 and x < math.huge end)
numeric.fraction = range(FRACTION, function(x) return x >= 0 and x <= 1 end)
numeric.belowOne = range("a number in [0, 1)", function(x) return x >= 0 and x < 1 end)
numeric.aboveZero = range("a number in (0, 1]", function(x) return x > 0 and x <= 1 end)

--- Whether a value is a compiled function's number, which is known only at run time.
---@type fun(value: any): boolean
numeric.isRunTime = internal.isRunTimeNumber

--- Like `fraction` or `nonNegative`, but a run-time number passes too, and is checked at each run.
---@param checkNow fun(name: string, value: any): number
---@param what string
---@param high number
---@return fun(name: string, value: any): any
local function orAtRunTime(checkNow, what, high)
  return function(name, value)
    if not numeric.isRunTime(value) then return checkNow(name, value) end
    internal.demand(value, 0, high, name .. ": expected " .. what)
    return value
  end
end

numeric.runTimeFraction = orAtRunTime(numeric.fraction, FRACTION, 1)
numeric.runTimeNonNegative = orAtRunTime(numeric.nonNegative, NON_NEGATIVE, LARGEST)

--- Returns a boolean or nil as it is, and raises with `name` on anything else.
---@param name string
---@param value any
---@return boolean?
function numeric.flag(name, value)
  if value ~= nil and type(value) ~= "boolean" then
    check.fail("%s: expected true or false, got %s", name, check.describe(value))
  end
  return value
end

--- The type of the sums and slots that belong to a tensor.
---@return "f32"|"f64"
function numeric.wideType(tensor) return tensor:dtype() == "f64" and "f64" or "f32" end

---@param dtype string
---@return boolean
function numeric.isHalf(dtype) return dtype == "f16" or dtype == "bf16" end

local LOWEST = { bool = 0, u8 = 0, i8 = -2 ^ 7, i16 = -2 ^ 15, i32 = -2 ^ 31, i64 = -2 ^ 63 }

--- The value that no other of this type is less than.
---@param dtype string
---@return number
function numeric.lowest(dtype) return LOWEST[dtype] or -math.huge end

--- `tensor:to(dtype)`, without the copy where the type is right already.
---@param dtype string
function numeric.as(tensor, dtype) return tensor:dtype() == dtype and tensor or tensor:to(dtype) end

local ONLY_CONVERT = { u16 = "f32", u32 = "f64", u64 = "f64", f8_e4m3 = "f32", f8_e5m2 = "f32" }

--- The tensor, or a copy in a wider type if its own can only be converted.
function numeric.computable(tensor) return numeric.as(tensor, ONLY_CONVERT[tensor:dtype()] or tensor:dtype()) end

return numeric
