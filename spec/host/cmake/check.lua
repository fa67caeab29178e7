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

-- A size that no address space holds, and on 32 bits, one that would wrap around to a small one.
assert(not pcall(sp.zeros, { 2 ^ 47 }, "u8"))
assert(string.packsize "T" == 8 or not pcall(sp.zeros, { 2 ^ 32 + 4096 }, "u8"))
print("statepack " .. sp.config().version .. " works")
