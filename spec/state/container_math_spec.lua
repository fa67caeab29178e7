local expect = require "spec.support.expect"
local sp = require "statepack"

local function checkpoint(weight, steps, dtype)
  return sp.State {
    { "steps", sp.tensor(steps, "i64") },
    { "w", sp.full({ 3 }, weight, dtype) },
    { "half", sp.full({ 2, 2 }, weight, dtype or "bf16") },
  }
end

local function masked(state, on) return state:push(sp.tensor { on }, "mask") end

describe("arithmetic on containers of mixed types", function()
  it("keeps every entry's type in add, sub and scale", function()
    local a, b = checkpoint(3, 10), checkpoint(1, 4, "f64")
    assert.equal(checkpoint(4, 14), a + b)
    assert.equal(checkpoint(2, 6), a - b)
    assert.equal(checkpoint(6, 20), a * 2)
    assert.equal(checkpoint(6, 20), 2.0 * a)
    assert.equal(checkpoint(3, 10), a)
    assert.is_true(rawequal(a, a:add_(b):scale_(3):sub_(b)))
    assert.equal(checkpoint(11, 38), a)
  end)

  it("refuses by name an entry that cannot keep its type, and writes nothing", function()
    local state = sp.State { { "w", sp.ones { 2 } }, { "steps", sp.tensor(3, "i64") } }
    local before, floats = state:clone(), sp.State.full(state, 1, "f32")
    expect.error('scale_: entry 2 "steps": cannot store a float result', function() state:scale_(0.5) end)
    expect.error('add_: entry 2 "steps"', function() state:add_(floats) end)
    expect.error('copy_: entry 2 "steps"', function() state:copy_(floats) end)
    expect.error('sub: entry 3 "mask"', function() masked(state, true):sub(masked(state, true)) end)
    expect.error("expected a number to scale by, got a State", function() assert(state * state) end)
    assert.equal(before, state)
  end)

  it("interpolates the floating entries, and keeps the first one's others", function()
    local a, b = masked(checkpoint(1, 10), true), masked(checkpoint(5, 20), false)
    local between = a:lerp(b, 0.25)
    assert.equal(masked(checkpoint(2, 10), true), between)
    assert.is_false(between[1]:storage() == a[1]:storage())
    assert.equal(masked(checkpoint(5, 10), true), a:lerp_(b, 1))
  end)

  it("gives each entry what it would get alone, whatever the entries before it", function()
    local tied, a, b = sp.tensor { 3, 4 }, {}, {}
    for i, types in ipairs { "f32 f32", "f32 f32", "f32 f64", "bf16 f32", "bf16 f32", "i64 i64", "bf16 f32" } do
      a[i], b[i] = sp.tensor({ i, 1 }, types:match "^%w+"), sp.tensor({ 10 * i, 7 }, types:match "%w+$")
    end
    for _, pair in ipairs {
      { tied, tied },
      { sp.ones { 2 }, tied },
      { sp.tensor(1), sp.tensor(2) },
      { tied, tied },
    } do
      a[#a + 1], b[#b + 1] = pair[1], pair[2]
    end
    for _, f in ipairs {
      function(x, y) return x - y end,
      function(x, y) return x:lerp(y, 0.3) end,
      function(x) return -(x * 3) end,
    } do
      local together = f(sp.TensorPack(a), sp.TensorPack(b))
      for i = 1, #a do
        assert.equal(f(sp.TensorPack { a[i] }, sp.TensorPack { b[i] })[1], together[i])
      end
    end
  end)

  it("converts only the floating entries to a float type, and all to any other", function()
    assert.equal(masked(checkpoint(1.5, 10, "f16"), true), masked(checkpoint(1.5, 10), true):to "f16")
    assert.equal("i32", checkpoint(1.5, 10):to("i32"):dtype())
  end)

  it("copies into new memory, where tied entries stay tied", function()
    local w = sp.arange(4):view { 2, 2 }
    local state = sp.State { { "a", w }, { "turned", w:transpose(1, 2) }, { "b", w:alias() } }
    for _, copy in ipairs { state:clone(), state:to "f32", state:to "bf16", state:toDevice "cpu" } do
      assert.equal(state, copy:to "f32")
      assert.is_true(copy[1]:isSetTo(copy[3]) and copy[1]:storage() ~= w:storage())
    end
  end)

  it("carries types that do not compute through copies", function()
    local state = sp.State { scale = sp.fromBytes({ 2 }, "ab", "f8_e8m0"), w = sp.ones({ 2 }, "f8_e4m3") }
    assert.equal(state:set("w", state:get("w"):clone()), sp.State.zeros(state):copy_(state:clone()))
    assert.equal(sp.State { scale = state[1], w = sp.ones { 2 } }, state:to "f32")
    expect.error('add: entry 1 "scale"', function() state:add(state) end)
  end)

  it("takes empty containers, and empty tensors among large ones", function()
    assert.equal(sp.State.empty(), sp.State.empty():add(sp.State.empty()):to("f16"):scale_(2))
    local tensors = {}
    for i, count in ipairs { 0, 300001, 0, 0, 1, 127, 70000, 0 } do
      tensors[i] = sp.arange(count)
    end
    for i = 9, 1000 do
      tensors[i] = sp.full({ i % 7 }, i)
    end
    local tripled = sp.TensorPack(tensors) + sp.TensorPack(tensors) * 2
    for i, tensor in ipairs(tensors) do
      assert(tripled[i] == tensor * 3, i)
    end
  end)
end)
