-- One of two threads that run the same model, from the same bytes.
require "love.filesystem"
package.cpath = love.filesystem.getSourceBaseDirectory() .. "/?.so;" .. package.cpath
local ffi = require "ffi"
local sp = require "statepack"
local spffi = require "statepack.ffi"

local file, input, results = ...
local model = sp.decode(spffi.wrap(file, { file:getSize() }, "u8", { readonly = true }))
local copied = sp.memory().live
local address = ffi.cast("const char *", spffi.pointer(model:get "weight"))

local x, sum = sp.full({ 512, 1 }, input), nil
for _ = 1, 50 do
  sum = (model:get("weight"):matmul(x):squeeze(2) + model:get "bias"):sum()
end
local offset = tonumber(address - ffi.cast("const char *", file:getFFIPointer()))
results:push { input = input, sum = sum, copied = copied, offset = offset }
