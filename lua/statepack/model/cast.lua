--- Casting an entry without turning a weight into an infinity.
local sp = require("statepack.core").public

-- The largest finite value of each type that some other goes beyond.
local LARGEST =
  { f32 = 3.4028234663852886e38, bf16 = 3.3895313892515355e38, f16 = 65504, f8_e5m2 = 57344, f8_e4m3 = 448 }

local finiteMagnitude = sp.kernel(function(x) return sp.where(x:isFinite(), x:abs(), 0) end)

local function overflows(tensor, dtype)
  local limit = LARGEST[dtype]
  if not limit or limit >= (LARGEST[tensor:dtype()] or math.huge) or tensor:nElement() == 0 then
    return false
  end
  if tensor:dtype():find "^f8" then tensor = tensor:to "f16" end -- which computes, and holds all its values
  if tensor:max() <= limit and tensor:min() >= -limit then return false end
  local largest = finiteMagnitude(tensor):max() -- NaN and infinities stay what they are.
  return not sp.scalar(largest, "f64"):to(dtype):to("f64"):isFinite():item()
end

--- The tensor in a floating type: itself if it has that type or is not floating, and nil if a finite value would no
--- longer be finite.
---@param tensor any
---@param dtype string
---@return any
return function(tensor, dtype)
  if not tensor:isFloat() or tensor:dtype() == dtype then return tensor end
  return not overflows(tensor, dtype) and tensor:to(dtype) or nil
end
