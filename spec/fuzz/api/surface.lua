--- Every call that the module exports, by a key such as "sp.optim.sgd", "Tensor.add" or "State.__len".
local internal = require("statepack.core").internal
local sp = require("statepack")

local surface = {}

local function add(prefix, functions)
  for name, value in pairs(functions) do
    local key = prefix .. "." .. tostring(name)
    if type(value) == "function" and name ~= "__gc" then surface[key] = value end
    if type(value) == "table" and prefix:find("^sp") and name ~= "__index" then
      add(key, value)
      local call = (getmetatable(value) or {}).__call
      surface[key] = call and function(...) return value(...) end
    end
  end
end

add("sp", sp)

local state, optimizer = sp.State.empty(), sp.optim.sgd()
local samples = {
  sp.empty(),
  sp.Storage(0),
  state,
  sp.TensorPack.empty(),
  state:layout(),
  state:split(0),
  sp.kernel(print),
  sp.compile(print),
  sp.compile(function() end):start {},
  sp.rearrange("a -> a"),
  sp.rng(0),
}
for _, sample in ipairs(samples) do
  local kind = internal.typeOf(sample)
  add(kind, internal.methods[kind])
  add(kind, debug.getmetatable(sample))
end
add("Diff", getmetatable(sp.diff(state, state)))
add("Optimizer", getmetatable(optimizer))

-- This table is also the metatable of its values, so its methods are keyed as other types' are.
for name in pairs(sp.optim.CenteredState) do
  local key = "CenteredState." .. name
  if name ~= "new" and name ~= "unflatten" then
    surface[key], surface["sp.optim." .. key] = surface["sp.optim." .. key], nil
  end
end

-- An optimizer's methods are known only to its __index.
local index = getmetatable(optimizer).__index
for i = 1, debug.getinfo(index, "u").nups do
  local name, methods = debug.getupvalue(index, i)
  if name == "Optimizer" then add(name, methods) end
end

return surface
