--- Makes any one call both eagerly and inside a compiled function, which must agree with it or refuse.
local expect = require "spec.support.expect"
local pool = require "spec.fuzz.api.pool"
local sp = require "statepack"

-- These give another answer at each call, or act on the process.
local UNREPEATABLE =
  "memory config setThreads setMemoryLimit setTimeLimit setAutoCollect free __close __tostring save dare della dellaLinear"

local REFUSALS = {
  "compiled function",
  "known only at run time",
  "only once, when",
  "cannot store a float",
  "cannot be traced",
  "memory",
}

-- A call may ignore an argument that was freed, but a compiled function checks all of its own.
local function isTraced(value)
  return (pool.kindOf(value) == "Tensor" or pool.isContainer(value)) and pcall(value.nElement, value)
end

--- Whether calling twice could differ because of this argument.
local function hasEffects(value, depth)
  local kind = pool.kindOf(value)
  if kind == "table" then
    for _, item in pairs(depth < 3 and value or {}) do
      if hasEffects(item, depth + 1) then return true end
    end
    return depth == 3 or getmetatable(value) ~= nil
  end
  return type(value) == "table"
    or ({ ["function"] = 1, Rng = 1, Kernel = 1, Compiled = 1, Job = 1 })[kind] ~= nil
end

local function check(f, args, expected)
  local places, tensors, plain = {}, {}, nil
  for i = 1, args.n do
    if isTraced(args[i]) then
      places[#places + 1], tensors[#tensors + 1] = i, args[i]
    end
  end
  local ok, got = pcall(
    sp.compile(function(...)
      local traced = table.move(args, 1, args.n, 1, {})
      for i, place in ipairs(places) do
        traced[place] = select(i, ...)
      end
      local result = f(table.unpack(traced, 1, args.n))
      if isTraced(result) then return result end
      plain = { result }
      return sp.empty()
    end),
    table.unpack(tensors)
  )
  if not ok then
    for _, refusal in ipairs(REFUSALS) do
      if got:find(refusal, 1, true) then return end
    end
    error(got, 0)
  end
  if isTraced(expected) then return expect.same(expected, got) end
  if not plain then got = got:item() end
  if plain then got = plain[1] end
  local comparable = type(expected) ~= "table"
    and type(expected) ~= "userdata"
    and type(expected) ~= "function"
  if comparable and got ~= expected and (got == got or expected == expected) then
    error(("expected %s, got %s"):format(expected, got), 0)
  end
end

--- What is wrong, if anything. `expected` is the first result of an eager call that has written nothing.
return function(name, f, args, expected)
  if (" " .. UNREPEATABLE .. " "):find(" " .. name .. " ") or pool.isLarge(expected) then return nil end
  for i = 1, args.n do
    if hasEffects(args[i], 1) or pool.isLarge(args[i]) then return nil end
  end
  local ok, message = pcall(check, f, args, expected)
  return not ok and message or nil
end
