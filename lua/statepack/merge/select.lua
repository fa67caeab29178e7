--- The k-th largest of more magnitudes than fit in memory, exactly, in two passes over them.
---
--- The first pass takes a sample, which brackets the answer. The second counts what lies above the bracket
--- and keeps what lies inside it. Should the sample have misled, that pass is repeated with a wider bracket.
local sp = require("statepack.core").public

local SAMPLE_SIZE = 2 ^ 20
local MARGIN = 3 -- times the root of the sample's size, which is at least six standard deviations of a rank
local SMALL = 4096 -- Fewer values than this are not worth packing.

local function kthLargest(values, k) return values:kthValue(values:nElement() - k + 1) end

-- A prime stride keeps the sample from following a column.
local function primeFrom(n)
  for divisor = 2, math.floor(math.sqrt(n)) do
    if n % divisor == 0 then return primeFrom(n + 1) end
  end
  return n
end

local function takeSample(each, stride)
  local parts, skip = {}, 0
  each(function(values)
    local count = values:nElement()
    if skip < count then
      local taken = math.floor((count - skip - 1) / stride) + 1
      local rest = values:narrow(1, skip + 1, count - skip)
      local strided = rest:unfold(1, 1, stride)
      local copy = strided:clone()
      parts[#parts + 1] = copy:view({ taken })
      rest:free()
      strided:free()
    end
    skip = (skip - count) % stride
  end)
  return sp.cat(parts, 1)
end

local sortPairs = sp.kernel(function(a, b) return a:maximum(b), a:minimum(b) end)
local inside = sp.kernel(function(x, low, high) return sp.where(x:gt(low), sp.where(x:lt(high), x, 0), 0) end)
local above = sp.kernel(function(x, low, high) return x:gt(high), x:ge(high), x:ge(low) end)

local function countTrue(mask)
  local count = mask:sum()
  mask:free()
  return count
end

-- Moves the positive values of a sparse vector into `parts`, with few zeros among them. Laying one half on the
-- other loses nothing if both the larger and the smaller of each pair are kept, and the smaller is nearly always 0.
local function pack(values, parts)
  local size, count = values:nElement(), countTrue(values:gt(0))
  if count > 0 and (size < SMALL or count * 4 > size) then
    parts[#parts + 1] = values
    return
  end
  if count == 0 then return values:free() end

  local half = math.floor(size / 2)
  local views = values:split({ half, half, size % 2 }, 1)
  local larger, smaller = sortPairs(views[1], views[2])
  local odd = views[3]:clone()
  for _, spent in ipairs({ values, views[1], views[2], views[3] }) do
    spent:free()
  end
  pack(odd, parts)
  pack(larger, parts)
  pack(smaller, parts)
end

-- The answer if it lies in [low, high], or else nil.
local function search(each, k, low, high)
  local overHigh, fromHigh, fromLow, parts = 0, 0, 0, {}
  each(function(values)
    local a, b, c = above(values, low, high)
    overHigh, fromHigh, fromLow = overHigh + countTrue(a), fromHigh + countTrue(b), fromLow + countTrue(c)
    pack(inside(values, low, high), parts)
  end)
  if k <= overHigh or k > fromLow then return nil end
  if k <= fromHigh then return high end
  local kept = parts[1] and sp.cat(parts, 1)
  if not kept or k - fromHigh > countTrue(kept:gt(0)) then return low end
  return kthLargest(kept, k - fromHigh)
end

--- `each(visit)` calls `visit` with vectors that hold `total` values in all, none of them negative or NaN.
---@param each fun(visit: fun(values: any))
---@param total integer
---@param k integer From 1 to `total`.
---@return number
return function(each, total, k)
  local stride = primeFrom(math.ceil(total / SAMPLE_SIZE))
  local sample = takeSample(each, stride)
  if stride == 1 then return kthLargest(sample, k) end

  local size = sample:nElement()
  local rank, margin = math.floor(k / stride), math.ceil(MARGIN * math.sqrt(size))
  while true do
    local high = rank - margin >= 1 and kthLargest(sample, rank - margin) or math.huge
    local low = rank + margin <= size and kthLargest(sample, rank + margin) or 0.0
    local found = search(each, k, low, high)
    if found then return found end
    margin = margin * 16
  end
end
