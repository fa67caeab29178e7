local expect = require "spec.support.expect"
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

describe("a container", function()
  local w, b = sp.vector { 2, 4 }, sp.vector { 6 }
  local state = sp.State { w = w, b = b }
  local counted = state:push(sp.tensor(3, "i64"), "steps")

  it("may be a table where it is the other operand", function()
    assert.equal(state * 2, state:add { w = w, b = b })
    assert.equal(state:set("b", b * 2), state:update { b = b * 2 })
    assert.same({ "b", "w", "c" }, state:append({ c = b }):names())
    expect.error('entry "b": expected a Tensor, got 1', function() state:update { b = 1 } end)
  end)

  it("stands for a list of tensors", function()
    assert.equal(sp.vector { 6, 2, 4 }, sp.cat(state))
    assert.equal(sp.State { b, w }, sp.State(sp.TensorPack(state)))
    assert.equal(sp.matrix { { 2, 2 }, { 4, 4 } }, sp.rearrange(sp.TensorPack { w, w }, "n a -> a n"))
  end)

  it("divides, negates and fills", function()
    assert.equal(sp.State { w = sp.vector { -1, -2 }, b = sp.vector { -3 } }, -state / 2)
    assert.equal(sp.State.full(counted, 5), counted:clone():fill_(5))
    expect.error(
      'entry 3 "steps": cannot store a float result in i64 values; lerp',
      function() return counted / 2, nil end
    )
    local copy = counted:clone()
    expect.error('entry 3 "steps": i64 cannot hold 0.5', function() copy:fill_(0.5) end)
    assert.equal(counted, copy)
  end)

  it("is renamed by a table, and may come from a flatMap callback", function()
    assert.same({ "b", "weight" }, state:rename({ w = "weight" }):names())
    expect.error('no entry is named "x"', function() state:rename { x = "y" } end)
    assert.same({ "b.1", "w.1" }, state:flatMap(function(x, name) return sp.flatten({ x }, name) end):names())
  end)

  it("names the entry when a call fails in a callback, and only then", function()
    expect.error('(in the callback for entry 1 "b")', function()
      state:map(function(x) return x:narrow(1, 2, 1) * 1 end)
    end)
    assert.is_nil(select(2, pcall(w.narrow, w, 1, 3, 1)):find "callback")
  end)
end)

describe("a layout", function()
  it("may give shapes by name, or tensors", function()
    local layout = sp.Layout { l10 = { 2, 3 }, l2 = sp.ones(4, "i8") }
    assert.equal(sp.Layout { { "l2", { 4 }, "i8" }, { "l10", { 2, 3 } } }, layout)
    assert.same({ { "l2", "l10" }, 10 }, { layout:names(), layout:nElement() })
  end)

  it("names a malformed entry", function()
    expect.error("entry 2: expected a shape", function() sp.Layout { { 2 }, { 2, "x" } } end)
    expect.error('entry "w": shape [-1] has a negative size', function() sp.Layout { { "w", { -1 } } } end)
    expect.error('entry "w": expected an element type', function() sp.Layout { { "w", { 1 }, "f33" } } end)
    expect.error("for entry 1, got 2", function() sp.Layout { 2, 3 } end)
  end)
end)
