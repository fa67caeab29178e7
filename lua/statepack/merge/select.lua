--- The k-th largest of more magnitudes than fit in memory, exactly, in two passes over them.
---
--- The first pass takes a sample, which brackets the answer. The second counts what lies above the bracket
--- and keeps what lies inside it. Should the sample have misled, that pass is repeated with a wider bracket.
local sp = require("statepack.core").public

local SAMPLE_SIZE = 2 ^ 20
local MARGIN = 3 -- times the root of the sample's size, which is at least six standard deviations of a rank

local function kthLargest(values, k) return values:kthValue(values:nElement() - k + 1) end

-- A prime stride keeps the sample from following a column.
local function primeFrom(n)
  for divisor = 2, math.floor(math.sqrt(n)) do
    if n % divisor == 0 then return primeFrom(n + 1) end
  end
  return n
end

local function joined(parts)
  if #parts == 1 then return parts[1] end
  local whole = sp.cat(parts, 1)
  for _, part in ipairs(parts) do
    part:free()
  end
  return whole
end

local function takeSample(each, stride)
  local parts, skip = {}, 0
  each(function(block)
    local count = block:nElement()
    if skip < count then
      local values, taken = block:flatten(), math.floor((count - skip - 1) / stride) + 1
      local rest = values:narrow(1, skip + 1, count - skip)
      local strided = rest:unfold(1, 1, stride)
      local copy = strided:clone()
      parts[#parts + 1] = copy:view({ taken })
      copy:free()
      values:free()
      rest:free()
      strided:free()
    end
    skip = (skip - count) % stride
  end)
  return joined(parts)
end

local classify = sp.kernel(
  function(x, low, high) return x:gt(high), x:ge(high), x:ge(low), x:gt(low):band(x:lt(high)) end
)

local function countTrue(mask)
  local count = mask:sum()
  mask:free()
  return count
end

-- The answer if it lies in [low, high], or else nil. Values that equal a bound can be many, so they are only counted.
local function search(each, k, low, high)
  local overHigh, fromHigh, fromLow, parts = 0, 0, 0, {}
  each(function(values)
    local a, b, c, inside = classify(values, low, high)
    overHigh, fromHigh, fromLow = overHigh + countTrue(a), fromHigh + countTrue(b), fromLow + countTrue(c)
    parts[#parts + 1] = values:maskedSelect(inside)
    inside:free()
  end)
  local kept, answer = joined(parts), nil
  if k > overHigh and k <= fromLow then
    answer = k <= fromHigh and high
      or k - fromHigh > kept:nElement() and low
      or kthLargest(kept, k - fromHigh)
  end
  kept:free()
  return answer
end

--- `each(visit)` calls `visit` with tensors that hold `total` values in all, none of them negative or NaN.
---@param each fun(visit: fun(values: any))
---@param total integer
---@param k integer From 1 to `total`.
---@return number
return function(each, total, k)
  local stride = primeFrom(math.ceil(total / SAMPLE_SIZE))
  local sample = takeSample(each, stride)
  local size, found = sample:nElement(), stride == 1 and kthLargest(sample, k)
  local rank, margin = math.floor(k / stride), math.ceil(MARGIN * math.sqrt(size))
  while not found do
    local high = rank - margin >= 1 and kthLargest(sample, rank - margin) or math.huge
    local low = rank + margin <= size and kthLargest(sample, rank + margin) or 0.0
    found, margin = search(each, k, low, high), margin * 16
  end
  sample:free()
  return found
end
