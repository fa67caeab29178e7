-- What every CMake build must do: read safetensors, compile, raise through Lua, and give back what it held.
local sp = require "statepack"

local weights = sp.load "examples/checkpoints/base.safetensors"
local scores = sp.compile(function(w, x) return sp.nn.linear(x, w:get "fc.weight", w:get "fc.bias") end)
assert(scores(weights, sp.zeros { 256 }) == weights:get "fc.bias")

collectgarbage()
local live = sp.memory().live
local ok, message = pcall(weights.map, weights, function(x) return (x:clone():matmul(sp.ones { 999 })) end)
assert(not ok and message:find "check.lua:%d+: matmul: ", message)
collectgarbage()
assert(sp.memory().live == live)

assert(not pcall(sp.zeros, { 2 ^ 47 }, "u8"))

-- On 32 bits, a size that was cut down would give a small block, which is then overrun.
if string.packsize "T" == 4 then
  local SIZE = 2 ^ 32 + 4096
  local vast = sp.ones({ 1 }, "u8"):expand { SIZE }
  local half = vast:narrow(1, 1, SIZE / 2)
  for name, call in pairs {
    zeros = function() sp.zeros({ SIZE }, "u8") end,
    arange = function() sp.arange(SIZE / 4) end,
    Storage = function() sp.Storage(SIZE, "u8") end,
    resize_ = function() sp.zeros({ 1 }, "u8"):resize_ { SIZE } end,
    clone = function() vast:clone() end,
    toBytes = function() vast:toBytes() end,
    add = function() vast:add(1) end,
    cat = function() sp.cat { half, half } end,
    encode = function() sp.TensorPack({ vast }):encode { format = "npy" } end,
  } do
    ok, message = pcall(call)
    assert(not ok and message:find "out of memory", name)
  end
end

print("statepack " .. sp.config().version .. " works")
