--- Has `generate` cut its tensors from values that are drawn once, since drawing them would take most of a run.
local dense = require("spec.support.dense")
local formats = require("spec.support.formats")
local generate = require("spec.support.generate")
local sp = require("statepack")

local STOCK = 1009

local stocks, names = {}, {}
for dtype in pairs(formats.types) do
  names[#names + 1] = dtype ~= "u64" and dtype or nil
end
table.sort(names)

math.randomseed(STOCK)
for _, dtype in ipairs(names) do
  local values = {}
  for i = 1, STOCK do
    values[i] = generate.value(dtype)
  end
  stocks[dtype] = sp.vector(values, dtype):toBytes():rep(2)
end

function generate.dense(shape, dtype)
  if not stocks[dtype] then return sp.zeros(shape, dtype) end
  local size, first = formats.types[dtype].bytes, math.random(STOCK)
  local bytes = (first + dense.count(shape)) * size
  local stock = stocks[dtype]
  if bytes > #stock then stock = stock:rep(math.ceil(bytes / #stock)) end
  return sp.fromBytes(shape, stock:sub(first * size + 1, bytes), dtype)
end
