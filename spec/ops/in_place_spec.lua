local expect = require "spec.support.expect"
local formats = require "spec.support.formats"
local generate = require "spec.support.generate"
local oracle = require "spec.support.oracle"
local sp = require "statepack"

local OPERATIONS = { "add", "sub", "mul", "div", "lerp" }

describe("working in place", function()
  it(
    "keeps the destination's type, and refuses a result of a higher kind",
    expect.always(500, function()
      local name, shape = generate.pick(OPERATIONS), generate.shape()
      local t, other =
        generate.tensor(shape, generate.dtype()), generate.tensor(generate.narrower(shape), generate.dtype())
      local before, weight = oracle.of(t), name == "lerp" and 0.25 or nil
      local result = oracle.apply(name, before, oracle.of(other), weight)
      local fits = result ~= nil and formats.types[result.dtype].kind <= formats.types[before.dtype].kind
      local ok, returned = pcall(t[name .. "_"], t, other, weight)
      assert(ok == fits and (not ok or rawequal(returned, t)), name)
      expect.model(ok and oracle.to(result, before.dtype) or before, t, name .. "_ " .. other:dtype())
    end)
  )

  it("never changes the destination's shape", function()
    expect.error(
      "add_: [2,2] does not broadcast to [2]",
      function() sp.ones({ 2 }):add_(sp.ones { 2, 2 }) end
    )
  end)

  it(
    "reads all inputs first, and writes just the destination, in any overlap",
    expect.always(600, function()
      local base = sp.arange(30, "f64"):add_(1)
      local shape = { math.random(3), math.random(3) }
      local function someView()
        return sp.fromStorage(
          base:storage(),
          math.random(10),
          shape,
          { math.random(0, 5), math.random(0, 5) }
        )
      end
      local out, a, b, name = someView(), someView(), someView(), generate.pick { "add", "lerp", "copy" }
      b = name == "lerp" and b or nil
      local result = name == "copy" and oracle.of(a)
        or oracle.apply(name, oracle.of(out), oracle.of(a), b and oracle.of(b))
      local expected, seen, distinct = oracle.of(base), {}, true
      for i, position in ipairs(out:toList()) do
        distinct, seen[position], expected.values[position] =
          distinct and not seen[position], true, result.values[i]
      end
      local ok, message = pcall(out[name .. "_"], out, a, b)
      assert(ok == distinct and (ok or message:find "overlaps itself"), name)
      expect.model(ok and expected or oracle.of(sp.arange(30, "f64") + 1), base, name)
    end)
  )

  it("does so across blocks and threads", function()
    local square = sp.arange(601 * 601):view { 601, 601 }
    local expected = square + square:transpose(1, 2)
    assert.equal(expected, square:add_(square:transpose(1, 2)))
    expected = square - square[1]
    assert.equal(expected, square:sub_(square[1]))
    for _, shift in ipairs { { 1, 2 }, { 2, 1 } } do
      local line = sp.arange(300001)
      local to, from = line:narrow(1, shift[1], 300000), line:narrow(1, shift[2], 300000)
      expected = from:clone()
      assert.equal(expected, to:copy_(from))
    end
  end)

  it("writes tied entries once, from the first", function()
    local w = sp.ones { 2 }
    local tied, other = sp.State { a = w, b = w:view { 2 } }, sp.State { a = w * 10, b = w * 100 }
    tied:add_(other):scale_(2)
    assert.same({ 22, 22 }, w:toList())
    tied:zipWith_(other, function(x, y) return x - y end)
    assert.same({ 12, 12 }, w:toList())
    tied:copy_(other)
    assert.same({ 10, 10 }, w:toList())
  end)

  it("lets entries trade values", function()
    local a, b = sp.full({ 50000 }, 1), sp.full({ 50000 }, 2)
    sp.TensorPack({ a, b }):copy_(sp.TensorPack { b, a })
    assert.same({ 2, 1 }, { a[-1], b[-1] })
    sp.TensorPack({ a, b }):zipWith_(sp.TensorPack { b, a }, function(x, y) return x + 10 * y end)
    assert.same({ 12, 21 }, { a[-1], b[-1] })
  end)

  it("takes entries that interleave, and refuses those that overlap", function()
    local t = sp.ones { 3, 2 }
    sp.TensorPack({ t:select(2, 1), t:select(2, 2) }):scale_(2)
    local crossing = sp.State { row = t[1], column = t:select(2, 1) }
    expect.error("overlaps itself or another destination", function() crossing:scale_(2) end)
    expect.error("overlaps itself", function() t[1]:expand({ 2, 2 }):add_(1) end)
    assert.equal(sp.full({ 3, 2 }, 2), t)
  end)

  it("writes no entry if a later one is refused", function()
    local state = sp.State { { "w", sp.ones { 2 } }, { "z", sp.ones({ 2 }):setFlag_ "readonly" } }
    expect.error('scale_: entry 2 "z": the destination is read-only', function() state:scale_(2) end)
    expect.error('map_: entry 2 "z": the destination is read-only', function()
      state:map_(function(x) return -x end)
    end)
    assert.equal(sp.ones { 2 }, state[1])
  end)
end)

describe("no garbage comes from", function()
  local t, u, list = sp.ones { 4, 8 }, sp.ones({ 8, 4 }, "f16"):transpose(1, 2), {}
  local row, state = t[1], sp.State { w = t, n = sp.tensor(1, "i64") }
  local other, kernel = state:clone(), sp.kernel(function(x, y, rate) return x + (y - x) * rate end)

  for name, f in pairs {
    ["element access"] = function() row[2] = t:set_(1, 1, 2):get(1, 1) + row[3] + #t + t:size(2) end,
    ["toList and copy_ with a table"] = function() t:copy_(u:toList(list)) end,
    ["a tensor's in-place calls"] = function()
      t:fill_(1):add_(u):sub_(1):mul_(u):div_(2):lerp_(u, 0.5):copy_(u)
    end,
    ["an input that overlaps"] = function() t:sub_(row) end,
    ["a container's in-place calls"] = function()
      state:add_(other):sub_(other):scale_(1):lerp_(other, 0.5):copy_(other)
    end,
    ["a kernel's into"] = function()
      kernel:into(t, t, u, 0.5)
      kernel:into(state, state, other, 0.5)
      state:zipWith_(other, kernel, 0.5)
    end,
  } do
    it(name, function() expect.noGarbage(f) end)
  end
end)

describe("a long bf16 destination", function()
  it("may start at an odd element", function()
    local row = sp.ones({ 401 }, "bf16")
    row:narrow(1, 2, 400):mul_(3)
    assert.same({ 1, 1201 }, { row[1], row:sum() })
  end)
end)

describe("an input that lies in one destination, beyond another that lies between its elements", function()
  it("is read before it is written", function()
    local matrix, out = sp.arange(8):view { 4, 2 }, sp.zeros {}
    local column = matrix:select(2, 1)
    local destinations = sp.TensorPack { column, matrix[1]:select(1, 2), out }
    destinations:copy_(sp.TensorPack { sp.ones { 4 }, sp.ones {}, column:select(1, 4) })
    assert.equal(6, out:item())
  end)
end)

describe("a copy of a long bf16 tensor", function()
  it("keeps the payloads of NaNs", function()
    local bytes = ("\161\127"):rep(400)
    local source, out = sp.State { w = sp.fromBytes({ 400 }, bytes, "bf16") }, sp.zeros({ 400 }, "bf16")
    sp.State({ w = out }):copy_(source)
    assert.equal(bytes, out:toBytes())
    assert.equal(bytes, out:fill_(0):copy_(source:get "w"):toBytes())
  end)
end)
