--- The values that earlier calls gave, for later calls to use. They may since have been freed, or have expired.
local generate = require("spec.support.generate")
local typeOf = require("statepack.core").internal.typeOf

local pool = {}

local PLACES, MAX_ELEMENTS, MAX_ENTRIES = 6, 3000, 40

local shelves, all = {}, {}

function pool.clear()
  shelves, all = {}, {}
end

function pool.kindOf(value)
  local metatable = type(value) == "table" and getmetatable(value)
  return metatable and metatable.__name or typeOf(value)
end

function pool.isContainer(value) return typeOf(value) == "State" or typeOf(value) == "TensorPack" end

local function span(tensor)
  local product = tensor:nElement()
  if product > 0 then return product end
  product = 1
  for _, size in ipairs(tensor:shape()) do
    product = product * math.max(size, 1)
  end
  return product
end

local function isLarge(value)
  local kind = typeOf(value)
  if kind == "Tensor" then return span(value) > MAX_ELEMENTS end
  if kind == "Storage" then return #value > MAX_ELEMENTS end
  if kind ~= "State" and kind ~= "TensorPack" then return false end
  for i = 1, #value do
    if span(value[i]) > MAX_ELEMENTS then return true end
  end
  return #value > MAX_ENTRIES
end

--- Whether work on it would slow the run. A size of 0 does not make the other sizes small.
function pool.isLarge(value)
  if type(value) ~= "userdata" then return false end
  local ok, large = pcall(isLarge, value)
  return ok and large
end

function pool.add(value)
  if type(value) == "table" and not getmetatable(value) then value = value[1] end
  if
    type(value) ~= "userdata" and not (type(value) == "table" and getmetatable(value)) or pool.isLarge(value)
  then
    return
  end
  local kind = pool.kindOf(value)
  local shelf = shelves[kind] or {}
  shelves[kind], shelf[math.min(#shelf + 1, math.random(PLACES))] = shelf, value
  all[math.min(#all + 1, math.random(4 * PLACES))] = value
end

--- A value of this kind, or without one of any; or nil.
function pool.take(kind)
  local shelf = all
  if kind then shelf = shelves[kind] or {} end
  local value = shelf[1] and generate.pick(shelf)
  -- Only a tensor can have grown since it was added.
  return not (typeOf(value) == "Tensor" and pool.isLarge(value)) and value or nil
end

return pool
