--- Rebuilding a State by choosing, renaming and replacing its entries.
--- Every result shares its tensors with what it was made from.
local check = require "statepack.check"
local sp = require("statepack.core").public

local function checkState(value) check.expect(check.typeOf(value) == "State", "a State", value) end

local function isTensor(value) return check.typeOf(value) == "Tensor" end

--- Iterates over position, key and tensor.
local function numbered(container)
  local step, invariant, key = container:entries()
  local index = 0
  return function()
    local tensor
    key, tensor = step(invariant, key)
    if key == nil then return nil end
    index = index + 1
    return index, key, tensor
  end
end

--- Returns `add(name, tensor, index, key)`, which appends an entry that comes from the source's entry `index`,
--- and `finish()`, which returns the State. A name that is not a string leaves the entry without one.
local function builder()
  local entries, indices, keys = {}, {}, {}
  local function add(name, tensor, index, key)
    local named = type(name) == "string"
    if #entries > 0 and named == isTensor(entries[1]) then
      check.fail("%s: the results must be all named or all unnamed", check.entry(index, key))
    end
    if named then
      if indices[name] then
        local earlier = check.entry(indices[name], keys[name])
        check.fail(
          "%s: the name %s is already taken by %s",
          check.entry(index, key),
          check.describe(name),
          earlier
        )
      end
      indices[name], keys[name] = index, key
    end
    entries[#entries + 1] = named and { name, tensor } or tensor
  end
  return add, function() return sp.State(entries) end
end

--- Calls `string.find` or `string.gsub` on a name, so that a malformed pattern is the caller's error.
local function matching(search, name, pattern, replacement)
  if type(name) ~= "string" then check.fail "the entries have no names to match; give a function instead" end
  local ok, result = pcall(search, name, pattern, replacement)
  if not ok then check.fail("pattern %s: %s", check.describe(pattern), result) end
  return result
end

local function choose(state, test, wanted)
  checkState(state)
  check.expect(type(test) == "string" or type(test) == "function", "a pattern or a function", test)
  local add, finish = builder()
  for index, key, tensor in numbered(state) do
    local found
    if type(test) == "string" then
      found = matching(string.find, key, test)
    else
      found = test(tensor:alias(), key) -- its own handle, which it may resize or free
    end
    if (found and true or false) == wanted then add(key, tensor, index, key) end
  end
  return finish()
end

local function filter(state, test) return choose(state, test, true) end

local function drop(state, test) return choose(state, test, false) end

local function ignore() end

local function substitution(pattern, replacement)
  local kind = type(replacement)
  check.expect(kind == "string" or kind == "table" or kind == "function", "a replacement", replacement)
  if kind ~= "function" then
    return function(name) return matching(string.gsub, name, pattern, replacement) end
  end
  local function checked(...)
    local new = replacement(...)
    check.expect(not new or type(new) == "string" or type(new) == "number", "a string or nil to put in", new)
    return new
  end
  return function(name)
    -- First the pattern and its captures alone, so that the function's errors pass unchanged.
    matching(string.gsub, name, pattern, ignore)
    return (name:gsub(pattern, checked))
  end
end

local function lookup(state, names)
  for old in pairs(names) do
    state:get(old) -- raises, so that a misspelt name is not passed over
  end
  return function(name) return names[name] end
end

local function rename(state, rule, replacement)
  checkState(state)
  if type(rule) == "string" then
    rule = substitution(rule, replacement)
  else
    check.expect(type(rule) == "function" or type(rule) == "table", "a pattern, a function or a table", rule)
    check.expect(replacement == nil, "no replacement after a " .. type(rule), replacement)
    if type(rule) == "table" then rule = lookup(state, rule) end
  end
  local add, finish = builder()
  for index, key, tensor in numbered(state) do
    local name = rule(key, tensor:alias())
    if name and type(name) ~= "string" then
      check.fail("%s: expected a new name or nil, got %s", check.entry(index, key), check.describe(name))
    end
    add(name or key, tensor, index, key)
  end
  return finish()
end

local function isList(value)
  if type(value) ~= "table" then return false end
  local count = 0
  for _ in next, value do
    count = count + 1
    if rawget(value, count) == nil then return false end
  end
  return true
end

local function addResults(add, results, index, key)
  if not isList(results) then
    local wanted = "a tensor, a list of {name, tensor}, or false"
    check.fail("%s: expected %s, got %s", check.entry(index, key), wanted, check.describe(results))
  end
  for position, item in ipairs(results) do
    if isTensor(item) and type(key) ~= "string" then
      add(nil, item:alias(), index, key)
    elseif isList(item) and #item == 2 and type(item[1]) == "string" and isTensor(item[2]) then
      add(item[1], item[2]:alias(), index, key)
    else
      local got = check.describe(item)
      check.fail("%s: expected {name, tensor} as result %d, got %s", check.entry(index, key), position, got)
    end
  end
end

local surgery = {}

--- Calls `add(name, tensor, index, key)` for each entry that `flatMap`'s function has returned for the entry `index`.
---@param add fun(name: string|integer|nil, tensor: any, index: integer, key: string|integer)
---@param result any
---@param index integer
---@param key string|integer
function surgery.addEntries(add, result, index, key)
  if isTensor(result) then
    add(key, result:alias(), index, key)
  elseif check.isContainer(result) then
    for name, part in result:entries() do
      add(name, part, index, key)
    end
  elseif result ~= false then
    addResults(add, result, index, key)
  end
end

local function flatMap(state, f)
  checkState(state)
  check.expect(type(f) == "function", "a function", f)
  local add, finish = builder()
  for index, key, tensor in numbered(state) do
    surgery.addEntries(add, f(tensor, key), index, key)
  end
  return finish()
end

for name, method in pairs { filter = filter, drop = drop, rename = rename, flatMap = flatMap } do
  check.methods.State[name] = check.export(name, method)
end

return surgery
