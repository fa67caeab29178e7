--- What a mistyped name was probably meant to be.

-- How many bytes must be inserted, dropped, replaced or swapped with a neighbour, or `limit` if it is no fewer.
local function distance(a, b, limit)
  if math.abs(#a - #b) >= limit then return limit end
  local older, previous = {}, {}
  for j = 0, #b do
    previous[j] = j
  end
  for i = 1, #a do
    local row, least = { [0] = i }, i
    for j = 1, #b do
      local same = a:byte(i) == b:byte(j)
      local cost = math.min(previous[j] + 1, row[j - 1] + 1, previous[j - 1] + (same and 0 or 1))
      local swapped = i > 1 and j > 1 and a:byte(i) == b:byte(j - 1) and a:byte(i - 1) == b:byte(j)
      row[j] = swapped and math.min(cost, older[j - 2] + 1) or cost
      least = math.min(least, row[j])
    end
    if least >= limit then return limit end
    older, previous = previous, row
  end
  return math.min(previous[#b], limit)
end

local function endsWith(name, ending) return name:sub(-#ending - 1) == "." .. ending end

-- The time of a comparison is the product of two lengths.
local LONGEST = 200

--- The first of the candidates that are nearest to `name`, or nil if none is near. Case does not count. A prefix
--- that one of the two lacks, such as `model.`, counts as less than one mistake.
---@param name string
---@param candidates string[]
---@return string?
return function(name, candidates)
  if #name > LONGEST then return nil end
  local wanted, nearest, least = name:lower(), nil, math.floor(#name / 3) + 2
  for _, candidate in ipairs(candidates) do
    local other = candidate:lower()
    local apart = (endsWith(other, wanted) or endsWith(wanted, other)) and 0.5
      or distance(wanted, other, least)
    if apart < least and apart < #name then
      nearest, least = candidate, apart
    end
  end
  return nearest
end
