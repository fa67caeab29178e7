local expect = require "spec.support.expect"
local sp = require "statepack"

local State, Pack = sp.State, sp.TensorPack

local a, b, c
before_each(function()
  a, b, c = sp.tensor { 1, 2 }, sp.tensor({ { 3 } }, "i64"), sp.tensor(4)
end)

local function holds(container, tensors)
  assert.equal(#tensors, #container)
  for i, tensor in ipairs(tensors) do
    assert.is_true(container:get(i):isSetTo(tensor))
  end
end

for name, Container in pairs { State = State, TensorPack = Pack } do
  describe("a " .. name, function()
    it("shares the tensors of a list", function()
      local container = Container { a, b, c }
      holds(container, { a, b, c })
      holds(Container.empty(), {})
      assert.same({ { 2 }, { 1, 1 }, {} }, container:shapes())
      assert.same({ 4, nil, "f32" }, { container:nElement(), container:dtype(), Container({ a, c }):dtype() })
      expect.error("got 2", function() Container { a, 2 } end)
    end)

    it("is indexed from either end, with nil outside, where get raises", function()
      local container = Container { a, b }
      assert.is_true(container[1] == a and container[-1] == b and container:get(-2) == a)
      assert.same({}, { container[0], container[3], container[-3] })
      expect.error("from 1 to 2 (or -2 to -1), got 3", function() container:get(3) end)
      expect.error("have no names", function() container:get "w" end)
    end)

    it("cannot be changed, even through its handles", function()
      local container, copy = Container { a }, Container { a:clone() }
      expect.error("immutable", function() container[1] = b end)
      container:get(1):resize_ { 100 }
      container[1]:unsqueeze_(1):setStorage_(b:storage(), 1, {}):free()
      a:free()
      assert.equal(copy, container)
    end)

    it("is made of zeros or of one value, from a layout", function()
      assert.equal(Container { sp.zeros { 2 }, sp.zeros {} }, Container.zeros { { 2 }, {} })
      assert.equal(
        Container { sp.full({ 2 }, 7), sp.full({ 1, 1 }, 7, "i64") },
        Container.full(Pack { a, b }, 7)
      )
      assert.equal(Container { sp.zeros({ 1, 1 }, "f16") }, Container.zeros(Pack { b }, "f16"))
      expect.error("entry 2: i64 cannot hold 0.5", function() Container.full(Pack { a, b }, 0.5) end)
    end)

    it("appends another", function() holds(Container({ a }):append(Container { b, c }), { a, b, c }) end)

    it("equals one with the same entries", function()
      assert.is_true(Container { a, b } == Container { a:clone(), b:clone() })
      for _, other in ipairs { { a }, { b, a }, { a, b + 1 }, { a, b:to "i32" }, { a, b:view { 1 } } } do
        assert.is_false(Container { a, b } == Container(other))
      end
    end)

    it("lets go of its tensors when it is freed", function()
      collectgarbage()
      local before, container = sp.memory().live, Container.zeros { { 100 }, { 1000 } }
      local kept = container[1]
      container:free()
      container:free()
      assert.same({ before + 400, 0 }, { sp.memory().live, kept[100] })
      expect.error("get: this " .. name .. " has been freed", function() container:get(1) end)
      expect.error("has been freed", function() Container.empty():append(container) end)
    end)
  end)
end

describe("only a TensorPack", function()
  it("is built as a list is", function()
    holds(Pack.singleton(a), { a })
    holds(Pack.pair(a, b), { a, b })
    holds(Pack.cons(a, Pack { b }):snoc(c), { a, b, c })
    assert.equal(Pack { sp.zeros { 2 } }, Pack.zero { { 2 } })
    assert.equal(Pack { sp.ones { 2 } }, Pack.fill({ { 2 } }, 1))
  end)

  it("is taken apart as a list is, unless it is empty", function()
    local pack = Pack { a, b, c }
    assert.is_true(pack:head():isSetTo(a))
    holds(pack:tail(), { b, c })
    holds(pack:unsnoc(), { a, b })
    for _, name in ipairs { "head", "tail", "unsnoc" } do
      expect.error(name .. ": the pack is empty", function() pack[name](Pack.empty()) end)
    end
    expect.error("0 to 3 entries, got 4", function() pack:split(4) end)
    expect.error("entry 1: expected [3], got [2]", function() pack:split { { 3 } } end)
  end)

  it("has no names, and is never equal to a State", function()
    assert.equal(Pack { a, b }, Pack({ a }):append(State { w = b }))
    assert.equal(Pack { sp.zeros { 2 } }, Pack.zeros(State { w = a }))
    assert.is_false(Pack { a } == State { a })
  end)
end)

describe("only a State", function()
  local state
  before_each(function() state = State { { "w", a }, { "get", b } } end)

  it("has names, in a list's order or else in natural order", function()
    assert.same({ "w", "get" }, state:names())
    assert.same({ "a", "l.2", "l.10" }, State({ ["l.10"] = a, ["l.2"] = b, a = c }):names())
    assert.same({ "x", "y" }, State.fromTensorPack(Pack { a, b }, { "x", "y" }):names())
    assert.same({}, State({ a }):names())
    assert.same({ true, false }, { state:has "w", state:has "w\0" })
    assert.is_false(state == State { { "w", a }, { "got", b } } or state == State { a, b })
  end)

  it("takes a string key for a method, never for an entry", function()
    assert.is_nil(state.w)
    assert.equal(b, state:get "get")
    expect.error('get: no entry is named "x"', function() state:get "x" end)
    local layers = sp.State { ["model.h.1.weight"] = sp.ones { 1 }, ["model.h.2.weight"] = sp.ones { 1 } }
    for _, name in ipairs { "model.h.2.wieght", "h.2.weight", "x.model.h.2.weight", "Model.H.2.weights" } do
      expect.error('the nearest is "model.h.2.weight"', function() layers:get(name) end)
    end
    assert.is_nil(select(2, pcall(layers.get, layers, "classifier.bias")):find "nearest")
  end)

  it("names all its entries, each differently, or none", function()
    expect.error('"w"', function() State { { "w", a }, { "w", b } } end)
    expect.error('"w"', function() state:append(state) end)
    expect.error("name", function() State { { "w", a }, b } end)
    expect.error("name", function() State { a, w = b } end)
    expect.error("name", function() state:push(c) end)
    expect.error("name", function() State({ a }):push(c, "c") end)
    expect.error("expected 2 names, got 1", function() State.fromTensorPack(Pack { a, b }, { "x" }) end)
  end)

  it("gives keys and tensors in order", function()
    local function keysOf(...)
      local keys = {}
      for key, tensor in ... do
        keys[#keys + 1] = key
        assert.equal(state:get(key), tensor)
      end
      return keys
    end
    assert.same({ "w", "get" }, keysOf(state:entries()))
    assert.same({ 1, 2 }, keysOf(state:toTensorPack():entries()))
    if not jit then
      assert.same({ { "w", "get" }, { 1, 2 } }, { keysOf(pairs(state)), keysOf(ipairs(state)) })
    end
  end)

  it("goes on iterating after it is freed", function()
    local count = 0
    for _ in state:entries() do
      state:free()
      count = count + 1
    end
    assert.equal(2, count)
  end)

  it("sets and pushes into a new State", function()
    local other = a + 1
    holds(state:set("w", other), { other, b })
    holds(state:set(-2, other):push(c, "c"), { other, b, c })
    holds(state, { a, b })
    assert.same({ "c" }, State.empty():push(c, "c"):names())
    expect.error('set: entry 1 "w": expected [2], got []', function() state:set("w", c) end)
    expect.error('set: entry 1 "w": expected f32, got f64', function() state:set("w", a:to "f64") end)
  end)

  it("splits into a Partition, at a length or a layout", function()
    local parts = state:split(1)
    assert.equal(State { w = a }, parts.left)
    assert.equal(State { get = b }, parts.right)
    assert.is_true(parts == state:split { { "w", { 2 } } } and parts ~= state:split(2))
    expect.error("got -1", function() state:split(-1) end)
  end)
end)

describe("a Layout", function()
  local state
  before_each(function() state = State { { "w", a }, { "n", b } } end)

  it("holds names, shapes and types", function()
    local layout = sp.Layout { { "w", { 2 }, "f32" }, { "n", { 1, 1 }, "i64" } }
    assert.is_true(layout == state:layout() and layout == sp.Layout(state) and layout == sp.Layout(layout))
    assert.same({ 2, { { 1, 1 }, "i64", "n" } }, { #layout, { layout:get "n" } })
    assert.same({ { 2 } }, { sp.Layout({ { 2 } }):get(1) })
    assert.is_false(layout == state:to("f16"):layout() or layout == state:toTensorPack():layout())
    assert.equal(State { { "w", a * 0 }, { "n", b * 0 } }, State.zeros(layout))
    expect.error("expected a shape or {name, shape [, dtype]}", function() sp.Layout { 2, 3 } end)
  end)

  it("keeps no values alive", function()
    collectgarbage()
    local before, large = sp.memory().live, State.zeros { { 1000 } }
    local layout = large:layout()
    large:free()
    assert.same({ before, 1 }, { sp.memory().live, #layout })
  end)

  it("is checked by cast, which converts nothing and follows its order", function()
    holds(state:cast { { "n", { 1, 1 } }, { "w", { 2 }, "f32" } }, { b, a })
    assert.equal(state, state:cast { { 2 }, { 1, 1 } })
    expect.error('cast: entry 1 "w": expected f16, got f32', function() state:cast(state:to "f16") end)
    expect.error("cast: expected 1 entry, got 2", function() state:cast { { 2 } } end)
  end)
end)

describe("two containers match", function()
  it("by name in the first one's order, if both have names", function()
    local first = State { { "x", a }, { "y", a * 2 } }
    assert.equal(
      State { { "x", a * 21 }, { "y", a * 12 } },
      first + State { { "y", a * 10 }, { "x", a * 20 } }
    )
  end)

  it("otherwise by position, and the result is like the first", function()
    assert.equal(State { x = a * 2 }, State { x = a } + Pack { a })
    assert.equal(Pack { a * 2 }, Pack { a } + State { x = a })
    assert.equal(State { a * 2 }, State { a } + State { x = a })
  end)

  it("exactly, or the error names the call, the entry and both shapes", function()
    local function model(width)
      return State.zeros { { "n", {} }, { "fc.w", { 10, width } }, { "fc.b", { width } } }
    end
    local wide, unreached = model(512), function() error "not reached" end
    expect.error(
      'zipWith: entry 2 "fc.w": expected [10,512], got [10,256] (and 1 more; see sp.diff)',
      function() wide:zipWith(model(256), unreached) end
    )
    expect.error("expected [10,512], got [10,1]", function() wide:add_(model(1)) end)
    expect.error('entry 3 "fc.b": missing', function() wide:sub(wide:split(2).left) end)
    expect.error('entry 4 "x": unexpected', function() wide:copy_(wide:push(a, "x")) end)
    expect.error("expected 2 entries, got 1", function() Pack({ a, a }):add_(Pack { a }) end)
    expect.error(
      "expected a State, a TensorPack or a table of tensors, got a Tensor",
      function() wide:add(a) end
    )
    assert.same({ 1, 2 }, a:toList())
  end)
end)
