local expect = require "spec.expect"
local sp = require "statepack"

local unpack = table.unpack or unpack

describe("a shape", function()
  local t = sp.arange(6):view { 2, 3 }

  it("may be given as separate numbers, as in Torch", function()
    assert.equal(sp.tensor { { 0, 1 }, { 2, 3 }, { 4, 5 } }, t:view(3, -1))
    assert.equal(sp.vector { 0, 3, 1, 4, 2, 5 }, t:permute(2, 1):reshape(6))
    assert.same({ 4, 2, 3 }, t:expand(4, -1, 3):shape())
    assert.same({ 1, 2 }, t:alias():resize_(1, 2):shape())
    assert.equal(sp.tensor({ { 0, 0 } }, "i8"), sp.zeros(1, 2, "i8"))
    assert.equal(sp.vector { 1, 1 }, sp.ones(2))
  end)

  it("may be one integer", function()
    assert.equal(sp.vector { 7, 7 }, sp.full(2, 7))
    assert.equal(sp.rng(1):normal { 3 }, sp.rng(1):normal(3))
  end)

  it("is checked as a list would be", function()
    expect.error("got 1.5 in place 2", function() sp.zeros(2, 1.5) end)
    expect.error("too many arguments", function() t:view(3, 2, {}) end)
    expect.error("rank 33 is past the limit", function() sp.zeros(unpack(sp.ones(33):toList())) end)
  end)
end)

describe("dimensions", function()
  local t = sp.arange(24):view { 2, 3, 4 }

  it("may be left out of size and stride, and of a matrix's transpose", function()
    assert.same({ { 2, 3, 4 }, { 12, 4, 1 } }, { t:size(), t:stride() })
    assert.equal(t[1]:transpose(1, 2), t[1]:transpose())
    expect.error("expected a dimension", function() t:transpose() end)
  end)

  it("bound what flatten joins", function()
    assert.equal(t:view { 2, 12 }, t:flatten(2))
    assert.equal(t:view { 6, 4 }, t:flatten(1, -2))
    assert.equal(sp.vector { 5 }, sp.tensor(5):flatten())
    expect.error("the last dimension, 1, comes before the first, 2", function() t:flatten(2, 1) end)
  end)
end)

describe("an element type", function()
  it("may be spelt as training scripts do", function() assert.equal("f16", sp.ones(1, "fp16"):dtype()) end)
end)
