local dense = require "spec.support.dense"
local generate = require "spec.support.generate"
local list = require "spec.fuzz.api.signatures.list"
local make = require "spec.fuzz.api.arguments"
local pool = require "spec.fuzz.api.pool"
local sp = require "statepack"

local function shapeOf(tensor) return pool.isLarge(tensor) and generate.shape() or tensor:shape() end

--- A tensor of indices with the receiver's shape.
function make.positions(args)
  local shape = shapeOf(args[1])
  local indices = dense.tabulate(shape, function() return generate.pick { 1, -1 } end)
  return sp.fromList(shape, indices, generate.pick { "i64", "i8" })
end

function make.selection(args) return generate.tensor(generate.narrower(shapeOf(args[1])), "bool") end
function make.border(args) return generate.pick { make.number(args), "reflect", "replicate", "circular" } end
function make.adding() return { add = generate.pick { true, false } } end
function make.packing() return generate.pick { "*", "* a", "a *", "a * b" } end
function make.packedShapes() return generate.pick { { { -1 } }, { {}, { -1, 1 } }, { { 2 }, { 0, 3 } } } end

list.declare("sp", {
  ["tensors index?"] = "cat stack",
  ["tensors packing"] = "pack",
  ["Tensor packedShapes packing"] = "unpack",
  ["input pattern lengths"] = "rearrange",
  ["input reducing reduction"] = "reduce",
  ["input repeating lengths"] = "rep",
  ["Tensor axes"] = "parseShape",
})

list.declare("Tensor", {
  ["dim indices"] = "take",
  ["dim positions"] = "gather",
  ["dim positions operand adding?"] = "scatter_",
  ["dim indices operand adding?"] = "put_",
  ["selection"] = "maskedSelect",
  ["dim index index border?"] = "pad",
  ["index?"] = "tril triu",
  ["pattern lengths"] = "rearrange",
  ["reducing reducer"] = "reduce",
  ["repeating lengths"] = "rep",
  ["axes"] = "parseShape",
})

list.declare("Rearrange", {
  [""] = "__tostring",
  ["input"] = "__call",
  ["rearranged"] = "into",
  ["shape"] = "outputShape inverse explain",
})
