--- The geometry of SLERP.

-- Nearer to parallel than this, the sines that SLERP divides are mostly rounding error.
local PARALLEL_COSINE = 0.9995

--- The weights of the two ends for the point at `t`.
---@param cosine number
---@param t number
---@return number ofFirst
---@return number ofSecond
---@return boolean straight Whether the path is a line, as it is for parallel ends and for a cosine of NaN.
return function(cosine, t)
  if math.abs(cosine) <= PARALLEL_COSINE then
    local angle = math.acos(cosine)
    return math.sin((1 - t) * angle) / math.sin(angle), math.sin(t * angle) / math.sin(angle), false
  end
  return 1 - t, t, true
end
