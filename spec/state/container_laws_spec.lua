-- The theorems that TorchLean proves of its State and TensorPack, on random packs.
local dense = require "spec.support.dense"
local expect = require "spec.support.expect"
local generate = require "spec.support.generate"
local oracle = require "spec.support.oracle"
local sp = require "statepack"

local State, Pack = sp.State, sp.TensorPack

local function law(name, claim) it(name, expect.always(40, claim)) end
local function someTensor() return generate.tensor(generate.shape(), generate.dtype()) end
local function convert(x) return x:to("f64"):clamp(-9, 9) * 3 end

local function named(pack)
  local names = {}
  for i = 1, #pack do
    names[i] = "entry." .. i
  end
  return State.fromTensorPack(pack, names)
end

local function reordered(state)
  local entries = {}
  for name, tensor in state:entries() do
    table.insert(entries, math.random(#entries + 1), { name, tensor })
  end
  return State(entries)
end

describe("for all packs", function()
  law("get_cons_zero and get_cons_succ", function()
    local x, xs = someTensor(), generate.pack()
    local longer = Pack.cons(x, xs)
    assert(longer:get(1) == x and longer:head() == x and longer:tail() == xs)
    for i = 1, #xs do
      assert(longer:get(i + 1) == xs:get(i))
    end
  end)

  law("split_append", function()
    local xs, ys = generate.pack(), generate.pack()
    local left, right = xs:append(ys):split(generate.pick { #xs, xs, xs:layout(), xs:shapes() })
    assert(left == xs and right == ys)
  end)

  law("split_map", function()
    local xs = generate.pack()
    local n = math.random(0, #xs)
    local left, right = xs:split(n)
    local mappedLeft, mappedRight = xs:map(convert):split(n)
    expect.same(left:map(convert), mappedLeft)
    expect.same(right:map(convert), mappedRight)
  end)

  law("head_map", function()
    local xs = generate.pack(generate.shapes(1))
    expect.same(convert(xs:head()), xs:map(convert):head())
  end)

  law("cast_rfl", function()
    local xs = generate.pack()
    assert(xs:cast(xs:layout()) == xs and xs:cast(xs:shapes()) == xs)
  end)

  law("cast_cast and cast_symm, also where a cast reorders", function()
    local xs = named(generate.pack())
    for _, container in ipairs { xs, xs:toTensorPack() } do
      local first, second = container:shapes(), container:layout()
      if container == xs then
        first, second = reordered(xs):layout(), reordered(xs):layout()
      end
      assert(container:cast(first):cast(second) == container:cast(second))
      assert(container:cast(first):cast(container:layout()) == container)
    end
  end)

  law("unsnoc_snoc", function()
    local xs, x = generate.pack(), someTensor()
    local front, last = xs:snoc(x):unsnoc()
    assert(front == xs and last == x)
  end)

  law("snoc_unsnoc", function()
    local xs = generate.pack(generate.shapes(1))
    local front, last = xs:unsnoc()
    assert(front:snoc(last) == xs)
  end)

  law("snoc_eq_snocLinear: snoc is as its recursive definition", function()
    local function snoc(xs, x)
      return #xs == 0 and Pack.singleton(x) or Pack.cons(xs:head(), snoc(xs:tail(), x))
    end
    local xs, x = generate.pack(), someTensor()
    assert(xs:snoc(x) == snoc(xs, x))
  end)

  law("add, sub, scale and zipWith are pointwise", function()
    local shapes, dtype = generate.shapes(), generate.pick { "f64", "f32", "bf16", "i32", "u8" }
    local xs, ys = generate.pack(shapes, dtype), generate.pack(shapes, dtype)
    local results =
      { add = xs:add(ys), sub = xs:sub(ys), maximum = xs:zipWith(ys, function(x, y) return x:maximum(y) end) }
    for i = 1, #xs do
      for name, result in pairs(results) do
        expect.model(oracle.apply(name, oracle.of(xs[i]), oracle.of(ys[i])), result[i], name)
      end
      expect.model(oracle.apply("mul", oracle.of(xs[i]), 3), xs:scale(3)[i])
    end
  end)

  law("stackLeading puts the leading axes on every entry, in row-major order", function()
    local leading, shapes, members = generate.shape(2), generate.shapes(), {}
    for i = 1, dense.count(leading) do
      members[i] = generate.pack(shapes, "f32")
    end
    local stacked, i = Pack.stackLeading(leading, members, shapes), 0
    assert(stacked == Pack.stackLeading(leading, function(index) return members[index] end, shapes))
    dense.tabulate(leading, function(index)
      local member = stacked
      for _, position in ipairs(index) do
        member = member:select(1, position)
      end
      i = i + 1
      assert(member == members[i])
    end)
  end)
end)

describe("for all states", function()
  law("toTensorPack_fromTensorPack", function()
    local xs = generate.pack()
    assert(State.fromTensorPack(xs):toTensorPack() == xs and named(xs):toTensorPack() == xs)
  end)

  law("fromTensorPack_toTensorPack", function()
    for _, state in ipairs { State.fromTensorPack(generate.pack()), named(generate.pack()) } do
      assert(State.fromTensorPack(state:toTensorPack(), state:names()) == state)
    end
  end)

  law("ext and ext_iff", function()
    local xs = generate.pack()
    for _, ys in ipairs { xs:clone(), generate.pack(xs:shapes()), xs:snoc(someTensor()) } do
      assert((named(xs) == named(ys)) == (xs == ys))
      assert((State.fromTensorPack(xs) == State.fromTensorPack(ys)) == (xs == ys))
    end
  end)

  law("set replaces one entry, and only in its result", function()
    local state = named(generate.pack(generate.shapes(1)))
    local i, before = math.random(#state), state:clone()
    local x = generate.tensor(state[i]:shape(), state[i]:dtype())
    local changed = state:set(i, x)
    for j = 1, #state do
      assert(changed[j] == (i == j and x or state[j]))
    end
    assert(state == before and changed:layout() == state:layout())
  end)

  law("append undoes split, and push appends one", function()
    local state, x = named(generate.pack()), someTensor()
    local parts = state:split(math.random(0, #state))
    assert(parts.left:append(parts.right) == state)
    assert(state:push(x, "last") == state:append(State { last = x }))
  end)
end)
