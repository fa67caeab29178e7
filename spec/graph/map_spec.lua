local expect = require "spec.support.expect"
local sp = require "statepack"

local function model(a, b) return sp.State { { "a", sp.full({ 3 }, a) }, { "b", sp.full({ 2, 2 }, b) } } end
local function double(x) return x * 2 end

describe("map and zipWith", function()
  local state
  before_each(function() state = model(1, 2) end)

  it("call back once for each entry, in order, with its key", function()
    local calls = {}
    local function note(...)
      calls[#calls + 1] = select("#", ...) .. select(-1, ...)
      return (...)
    end
    state:map(note)
    state:toTensorPack():zipWith(state, note)
    sp.zipWith({ state, state, state }, note)
    sp.State.empty():map(note)
    assert.same({ "2a", "2b", "31", "32", "4a", "4b" }, calls)
  end)

  it("give a container like the first, of any types", function()
    assert.equal(model(2, 4), state:map(double))
    assert.equal(model(9, 18), state:zipWith(model(10, 20), function(x, y) return y - x end))
    assert.equal(
      model(7, 14),
      sp.zipWith({ state, model(2, 4), model(3, 3) }, function(x, y, z) return x + y * z end)
    )
    assert.equal(
      sp.TensorPack.full(state, true, "bool"),
      state:toTensorPack():map(function(x) return x:gt(0) end)
    )
    assert.equal(model(1, 2), state)
  end)

  it("put an existing tensor in the result as it is", function()
    local other = sp.zeros { 2, 2 }
    local result = state:map(function(x, name) return name == "b" and other or x end)
    assert.is_true(result[1]:isSetTo(state[1]) and result[2]:isSetTo(other))
  end)

  it("insist on a tensor of the entry's shape", function()
    expect.error('map: entry 1 "a": expected the callback to return a Tensor, got nil', function()
      state:map(function() end)
    end)
    expect.error('map: entry 2 "b": expected [2,2], got [4]', function()
      state:map(function(x) return (x + 1):flatten() end)
    end)
    expect.error("expected [3], got [1,3]", function()
      state:map_(function(x) return x + sp.ones { 1, 1 } end)
    end)
    expect.error("map: expected a function or a Kernel, got 2", function() state:map(2) end)
    expect.error("zipWith: expected a list of 1 to", function() sp.zipWith({}, double) end)
  end)

  it("pass a callback's error on unchanged, and leave nothing behind", function()
    local thrown, escaped = {}, nil
    collectgarbage()
    local before = sp.memory().live
    local _, caught = pcall(state.map_, state, function(x, name)
      escaped = x * 5
      if name == "b" then error(thrown) end
      return escaped:clone() + 1
    end)
    assert.equal(thrown, caught)
    assert.equal(model(1, 2), state)
    expect.error("expired", function() escaped:toList() end)
    escaped = nil
    collectgarbage()
    assert.equal(before, sp.memory().live)
  end)

  it("name the callback's own line for a fault in it", function()
    expect.error("add: shapes [3] and [2]", function()
      state:map(function(x) return (x + sp.ones { 2 }):abs() end)
    end)
  end)

  it("do not let a callback yield, though it may run coroutines", function()
    local ok, message = coroutine.resume(coroutine.create(function() state:map_(coroutine.yield) end))
    assert.is_false(ok)
    assert.matches("yield", message)
    local doubler = coroutine.wrap(function(x)
      while true do
        x = coroutine.yield(x * 2)
      end
    end)
    assert.equal(model(2, 4), state:map(function(x) return (doubler(x)) end))
  end)

  it("survive a callback that frees or resizes their arguments", function()
    local other = model(10, 20)
    local result = state:zipWith(other, function(x, y)
      local sum = x + y
      state:free()
      other:free()
      x:free()
      y:resize_({ 1000 }):fill_(0)
      collectgarbage()
      return sum
    end)
    assert.equal(model(11, 22), result)
    expect.error("has been freed", function()
      result:map(function(x)
        x:free()
        return x
      end)
    end)
  end)

  it("survive finalizers that free and write during the call", function()
    local function whenCollected(f)
      if not newproxy then return setmetatable({}, { __gc = f }) end
      getmetatable(newproxy(true)).__gc = f
    end
    local scale = sp.tensor(3)
    local result = state:map(function(x)
      local product = x * scale
      whenCollected(function()
        scale:add_(1)
        x:free()
        state:free()
      end)
      collectgarbage()
      return product
    end)
    assert.equal(model(3, 8), result)
  end)
end)

describe("map_ and zipWith_", function()
  it("read each entry as it was, while the callback writes to other parts of the same storage", function()
    local rows = sp.arange(600):view(300, 2)
    local pack = sp.TensorPack(rows:split(1))
    pack:map_(function(x)
      local doubled = x * 2
      x:fill_(-1)
      return doubled
    end)
    assert.equal(sp.arange(600) * 2, rows:flatten())
  end)

  it("write into the first container, and return it", function()
    local state = model(1, 2)
    local entry = state[1]
    assert.is_true(rawequal(state, state:map_(double):zipWith_(model(1, 1), function(x, y) return x + y end)))
    assert.equal(model(3, 5), state)
    assert.equal(3, entry[1])
  end)

  it("write nothing until every callback has returned", function()
    local state = model(1, 2)
    state:map_(function(x) return x + state[1]:get(1) + state[2]:narrow(1, 1, 1):narrow(2, 1, 1):view {} end)
    assert.equal(model(4, 5), state)
  end)

  it("keep each entry's type, and refuse a float for an integer", function()
    local state = sp.State { { "w", sp.ones({ 2 }, "f16") }, { "n", sp.tensor(3, "i8") } }
    expect.error('map_: entry 2 "n": cannot store a float result', function()
      state:map_(function(x) return x * 0.5 end)
    end)
    state:map_(function(x) return x:to "i64" * 2 end)
    assert.equal(sp.State { { "w", sp.full({ 2 }, 2, "f16") }, { "n", sp.tensor(6, "i8") } }, state)
  end)
end)

describe("map_ with a callback that returns other entries", function()
  it("reads them all before it writes any", function()
    local pack = sp.TensorPack { sp.vector { 1, 2 }, sp.vector { 3, 4 } }
    pack:map_(function(_, i) return pack[3 - i] end)
    assert.same({ 3, 4, 1, 2 }, pack:toVector():toTable())
  end)
end)
