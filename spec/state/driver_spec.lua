-- Entries with the types of the one before reuse its job. These cases are where that could go wrong.
local expect = require "spec.support.expect"
local sp = require "statepack"

local DTYPES = { "f32", "f32", "f32", "bf16", "f64", "f16" }

local function randomPair(count)
  local a, b = {}, {}
  for i = 1, count do
    local shape = ({ {}, { 3 }, { 3 }, { 2, 5 }, { 0 } })[math.random(5)]
    local function tensor() return sp.rng(math.random(1e6)):normal(shape, DTYPES[math.random(#DTYPES)]) end
    a[i] = tensor()
    b[i] = math.random(3) == 1 and a[i] or tensor()
  end
  return a, b
end

describe("a call on containers", function()
  it(
    "gives each entry what the call on its tensors would, however types, ranks and sharing alternate",
    expect.always(30, function()
      local a, b = randomPair(40)
      local kernel = sp.kernel(function(scale, x, y) return y * scale - x, x:abs() end)
      local first, second = sp.TensorPack(a), sp.TensorPack(b)
      local difference, blend, half = first - second, first:lerp(second, 0.25), first:to "f16"
      local scaled, absolute = kernel(3, first, second)
      local copied = first:clone():copy_(second)
      for i = 1, #a do
        expect.same((a[i] - b[i]):to(a[i]:dtype()), difference[i])
        expect.same(a[i]:lerp(b[i], 0.25), blend[i])
        expect.same(a[i]:to "f16", half[i])
        expect.same((kernel(3, a[i], b[i])), scaled[i])
        expect.same(a[i]:abs(), absolute[i])
        expect.same(b[i]:to(a[i]:dtype()), copied[i])
      end
    end)
  )

  it("keeps counters between runs of floating entries", function()
    local function pack(float, counter)
      local f, c = sp.full({ 2 }, float), sp.full({ 2 }, counter, "i64")
      return sp.TensorPack { f, f:clone(), c, c:clone(), f:clone(), c:clone() }
    end
    local halve = sp.kernel(function(x) return x * 0.5 end)
    assert.equal(pack(2, 7), pack(1, 7):lerp(pack(3, 9), 0.5))
    assert.equal(pack(2, 7), pack(1, 7):lerp_(pack(3, 9), 0.5))
    assert.equal(pack(2, 7), halve(pack(4, 7)))
    assert.equal(pack(2, 7), halve:into(pack(0, 0), pack(4, 7)))
  end)

  it("gives the same inside a compiled function, on other values than it was traced with", function()
    local function state(seed)
      local rng = sp.rng(seed)
      local tied = rng:normal { 3 }
      return sp.State {
        a = tied,
        b = tied,
        c = rng:normal { 3 },
        d = rng:normal { 2, 2 },
        n = sp.tensor(seed, "i64"),
      }
    end
    local function f(x, y, w)
      local counters = x:filter "n"
      return x:clone(),
        x:to "bf16",
        x:lerp(y, w),
        x - y * 2,
        x:fromVector(y:toVector()),
        counters:fromVector(counters:toVector():to "f32" * 2),
        x:update({ c = y:get "a" }):push(y[1] * w, "more"),
        sp.State.zeros(x):copy_(y):add_(x)
    end
    local compiled = sp.compile(f)
    for seed = 1, 3 do
      assert.same(
        { f(state(seed), state(seed + 10), seed / 4) },
        { compiled(state(seed), state(seed + 10), seed / 4) }
      )
    end
  end)

  it("checks each destination's type, not only the first's", function()
    local source = sp.TensorPack { sp.full({ 2 }, 1.5), sp.full({ 2 }, 1.5) }
    local double = sp.kernel(function(x) return x * 2 end)
    local mixed = sp.TensorPack { sp.zeros { 2 }, sp.zeros({ 2 }, "f64") }
    assert.equal(sp.full({ 2 }, 3, "f64"), double:into(mixed, source)[2])
    local wrong = sp.TensorPack { sp.zeros { 2 }, sp.zeros({ 2 }, "i32") }
    expect.error("entry 2", function() double:into(wrong, source) end)
    assert.equal(0, wrong[1]:sum())
  end)
end)

describe("a State that grows", function()
  it("finds every name, and leaves the States that it came from as they were", function()
    local states, tensor = { [0] = sp.State.empty() }, sp.ones { 1 }
    for i = 1, 200 do
      local name = ("layer.%d.%s"):format(i, ("w"):rep(i))
      states[i] = i % 2 == 0 and states[i - 1]:push(tensor * i, name)
        or states[i - 1]:append { [name] = tensor * i }
      assert.is_false(states[i - 1]:has(name))
    end
    for i, name in ipairs(states[200]:names()) do
      assert.equal(i, states[200]:get(name):item())
    end
    local left, right = states[5]:push(tensor, "left"), states[5]:push(tensor, "right")
    assert.is_false(left:has "right" or right:has "left")
    expect.error('duplicate name "layer.1.w"', function() states[200]:push(tensor, "layer.1.w") end)
  end)

  it("shares its names with the result of an update", function()
    local entries, tensor = {}, sp.ones { 1 }
    for i = 1, 5000 do
      entries[i] = { ("a.rather.long.name.%d"):format(i), tensor }
    end
    local state = sp.State(entries)
    local function fitsIn(bytes, f)
      collectgarbage()
      collectgarbage()
      sp.setMemoryLimit(sp.memory().used + bytes)
      local ok = pcall(f)
      sp.setMemoryLimit(nil)
      return ok
    end
    assert.is_true(fitsIn(5000 * 10, function() state:update { [entries[7][1]] = tensor } end))
    assert.is_false(fitsIn(5000 * 10, function() sp.State(entries) end))
  end)
end)
