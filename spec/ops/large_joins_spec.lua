-- Joins of more than 16 MiB, whose results are written past the cache and by several threads.
local dense = require "spec.support.dense"
local sp = require "statepack"

--- Each value is its own position, so that none can stand in for another.
local function counting(shape, first) return (sp.arange(dense.count(shape)) + (first or 0)):view(shape) end

describe("a large join #large", function()
  it("puts a long piece after one element", function()
    local joined = sp.cat { sp.full({ 1 }, -1), counting { 2 ^ 22 } }
    assert.is_true(joined == counting({ 2 ^ 22 + 1 }, -1))
  end)

  it("makes a vector of a short entry and a large one", function()
    local pack = sp.TensorPack { counting { 10 }, counting({ 2048, 2048 }, 10) }
    assert.is_true(pack:toVector() == counting { 10 + 2048 * 2048 })
  end)

  it("stacks pieces of an odd size", function()
    local stacked = sp.stack { counting { 3, 999, 999 }, counting({ 3, 999, 999 }, 3 * 999 * 999) }
    assert.is_true(stacked == counting { 2, 3, 999, 999 })
  end)

  it("stacks a population of 500", function()
    local function member(i) return sp.State { w = counting({ 99, 101 }, (i - 1) * 99 * 101) } end
    assert.is_true(sp.State.stackLeading({ 500 }, member):get "w" == counting { 500, 99, 101 })
  end)

  it("puts two types side by side", function()
    local left, right = counting { 2048, 2048 }, (counting { 2048, 2048 } % 251):to "bf16"
    local joined = sp.cat({ left, right }, 2)
    assert.is_true(joined:narrow(2, 1, 2048) == left)
    assert.is_true(joined:narrow(2, 2049, 2048) == counting { 2048, 2048 } % 251)
  end)

  it("takes strided pieces of another type, along any dimension", function()
    local whole = counting { 1201, 1303, 3 }
    for d = 1, 3 do
      local pieces = whole:split({ 1, whole:size(d) - 2, 1 }, d)
      pieces[2] = pieces[2]:transpose(1, 2):to("i32"):transpose(1, 2)
      assert.is_true(whole == dense.withThreads(3, function() return sp.cat(pieces, d) end))
    end
  end)
end)
