-- Runs each line of standard input as a chunk, and answers "ok" with its result, or "error" with its message.
-- The chunks share their globals, which start as the helpers below.
local scope = setmetatable({}, { __index = _G })

-- The plain-Lua and FFI contestants run without statepack.
if arg[1] ~= "bare" then
  local sp = require "statepack"
  scope.sp = sp

  --- A named State of these shapes, filled with one value.
  ---@param shapes integer[][]
  ---@param value number
  ---@param dtype string?
  function scope.model(shapes, value, dtype)
    local layout = {}
    for i, shape in ipairs(shapes) do
      layout[i] = { "layer." .. i, shape }
    end
    return sp.State.full(layout, value, dtype)
  end
end

for line in io.lines() do
  local ok, answer = pcall(function() return assert(load(line, "=request", "t", scope))() end)
  -- The peers free their results as they go, so freeing ours is on the clock too.
  collectgarbage()
  io.write(ok and "ok " or "error ", (tostring(answer):gsub("\n", " ")), "\n")
  io.flush()
end
