local expect = require("spec.support.expect")
local dense = require "spec.support.dense"
local sp = require "statepack"

local unpack = table.unpack or unpack

local refuses = expect.refuses

--- The product of tensors of rank 2 or more, which has this shape.
local function product(a, b, shape)
  local left, right, rank = dense.reader(a), dense.reader(b), #shape
  return dense.tabulate(shape, function(index)
    local row, column, sum = index[rank - 1], index[rank], 0
    for p = 1, a:size(-1) do
      index[rank - 1], index[rank] = row, p
      local x = left(index)
      index[rank - 1], index[rank] = p, column
      sum = sum + x * right(index)
    end
    return sum
  end)
end

local function joined(batch, rows, columns)
  local shape = { unpack(batch) }
  shape[#shape + 1] = rows
  shape[#shape + 1] = columns
  return shape
end

local function pick(list) return list[math.random(#list)] end

describe("matmul", function()
  before_each(function() math.randomseed(5) end)

  it("agrees with plain loops for any sizes, batches and strides", function()
    local sizes = { 1, 1, 1, 2, 3, 4, 5, 8, 9, 13, 16, 21, 35 }
    local batches = {
      { {}, {}, {} },
      { { 3 }, { 3 }, { 3 } },
      { { 2 }, {}, { 2 } },
      { {}, { 2 }, { 2 } },
      { { 2, 1 }, { 2 }, { 2, 2 } },
      { { 2, 2 }, { 2, 2 }, { 2, 2 } },
    }
    for _ = 1, 300 do
      local m, k, n, batch = pick(sizes), pick(sizes), pick(sizes), pick(batches)
      local dtype, shape =
        pick { "f32", "f32", "f64", "i32", "i64", "f16", "bf16", "i16" }, joined(batch[3], m, n)
      local a, b = dense.random(joined(batch[1], m, k), dtype), dense.random(joined(batch[2], k, n), dtype)
      local expected = sp.fromList(shape, product(a, b, shape), dtype)
      assert.is_true(expected == a:matmul(b))
      assert.is_true(expected == dense.random(shape, dtype):matmul_(a, b))
    end
  end)

  it("gets large products right, on one thread and on several", function()
    -- Too large for plain loops. But (a b) v equals a (b v), and these sums are exact.
    local function times(matrix, vector) return (matrix:to "f64" * vector):sum(2) end
    local rng = sp.rng(1)
    local function random(rows, columns, dtype, turned)
      local values = (rng:uniform(turned and { columns, rows } or { rows, columns }) * 7):floor():to(dtype)
      return turned and values:transpose(1, 2) or values
    end
    for _, size in ipairs {
      { 270, 263, 41 },
      { 1, 2500, 431 },
      { 1100, 1001, 1 },
      { 3, 2100, 170 },
      { 1030, 1, 1025 },
    } do
      local m, k, n = unpack(size)
      for turns = 0, 7 do
        local dtype = pick { "f32", "f32", "f64", "i32" }
        local a, b = random(m, k, dtype, turns % 2 == 1), random(k, n, dtype, turns % 4 > 1)
        local v = random(1, n, "f64"):view { n } + 1
        for _, threads in ipairs { 1, 3 } do
          local out = random(m, n, dtype, turns > 3)
          if out:isFloat() then out:fill_(0 / 0) end
          dense.withThreads(threads, function() out:matmul_(a, b) end)
          assert.is_true(times(a, times(b, v)) == times(out, v))
        end
      end
    end
  end)

  it("adds products in order, in blocks of 256", function()
    local rng = sp.rng(2)
    for _, k in ipairs { 5, 256, 700, 4500 } do
      local a, b = rng:normal({ k }):to "f64" / 3, rng:normal({ k }):to "f64" / 3
      local left, right, total = a:toList(), b:toList(), 0
      for first = 1, k, 256 do
        local sum = 0
        for p = first, math.min(first + 255, k) do
          sum = sum + left[p] * right[p]
        end
        total = total + sum
      end
      assert.equal(total, a:matmul(b):item())
    end
  end)

  it("rounds each step of an f32 sum once", function()
    -- The second product is 1 + 2^-11 + 2^-24, which f32 cannot hold.
    local a, b = sp.vector { -1, 1 + 2 ^ -12 }, sp.vector { 1, 1 + 2 ^ -12 }
    assert.equal(2 ^ -11 + 2 ^ -24, a:matmul(b):item())
  end)

  it("gives an element bits that depend only on its row and its column", function()
    local rng = sp.rng(3)
    local function transposed(t) return t:transpose(1, 2):clone():transpose(1, 2) end
    local function spread(t) return sp.stack({ t, t }, 3):select(3, 2) end
    for _, dtype in ipairs { "f32", "f64", "bf16", "f16" } do
      for _, size in ipairs { { 15, 19, 70 }, { 55, 300, 37 }, { 3, 1300, 2 }, { 2, 4400, 1 } } do
        local m, k, n = unpack(size)
        local a, b = rng:normal({ m, k }):to(dtype), rng:normal({ k, n }):to(dtype)
        local expected = a:matmul(b)
        assert.is_true(expected == dense.withThreads(3, function() return a:matmul(b) end))
        assert.is_true(expected == b:transpose(1, 2):matmul(a:transpose(1, 2)):transpose(1, 2))
        for _, left in ipairs { a, transposed(a), spread(a) } do
          for _, right in ipairs { b, transposed(b), spread(b) } do
            assert.is_true(expected == left:matmul(right))
            assert.is_true(expected[m] == left[m]:matmul(right))
            assert.is_true(expected:select(2, n) == left:matmul(right:select(2, n)))
            assert.is_true(expected:narrow(1, 1, 2) == left:narrow(1, 1, 2):matmul(right))
          end
        end
      end
    end
  end)

  it("shares a long batch between threads", function()
    local a, b = dense.random({ 3001, 1, 8 }, "f32"), dense.random({ 3001, 8, 16 }, "f32")
    local expected = (a:transpose(2, 3) * b):sum(2):unsqueeze(2)
    assert.is_true(expected == dense.withThreads(3, function() return a:matmul(b) end))
  end)

  it("takes a vector as a row on the left and as a column on the right", function()
    local v, matrices = sp.vector { 1, 2 }, sp.cuboid { { { 1, 2 }, { 3, 4 } }, { { 0, 1 }, { 1, 0 } } }
    assert.is_true(sp.tensor(5) == v:matmul(v))
    assert.same({ { 7, 10 }, { 2, 1 } }, v:matmul(matrices):toTable())
    assert.same({ { 5, 11 }, { 2, 1 } }, sp.matmul(matrices, v):toTable())
  end)

  it("takes empty and expanded operands", function()
    assert.is_true(sp.zeros { 2, 3 } == sp.ones({ 2, 3 }):matmul_(sp.ones { 2, 0 }, sp.ones { 0, 3 }))
    assert.same({ 0, 2, 4 }, sp.ones({ 0, 2, 3 }):matmul(sp.ones { 3, 4 }):shape())
    local twos = sp.tensor(2):to("f32"):expand { 110, 110 }
    assert.is_true(sp.full({ 110, 110 }, 440) == twos:matmul(twos))
  end)

  it("sums halves in f32, wraps integers, and promotes", function()
    local ones = sp.ones({ 1000 }, "bf16")
    assert.is_true(sp.tensor(1000, "bf16") == ones:matmul(ones))
    assert.is_true(sp.tensor(44, "i8") == sp.vector({ 100, 100 }, "i8"):matmul(sp.vector({ 1, 2 }, "i8")))
    assert.is_true(sp.tensor(1.5, "f16") == sp.vector({ 3 }, "i64"):matmul(sp.vector({ 0.5 }, "f16")))
    assert.is_true(sp.tensor(1000, "f64") == sp.zeros({}, "f64"):matmul_(ones, ones))
  end)

  it("sums in the destination's type where that is wider", function()
    local function into(wide, narrow, a, b)
      return sp.zeros({}, wide):matmul_(sp.vector(a, narrow), sp.vector(b, narrow)):item()
    end
    assert.equal(300, into("i32", "i8", { 100, 100 }, { 1, 2 }))
    assert.equal(300, into("i16", "u8", { 100, 100 }, { 1, 2 }))
    assert.equal(300, into("f32", "i8", { 100, 100 }, { 1, 2 }))
    assert.equal(2 ^ 40 + 1, into("i64", "i32", { 2 ^ 20, 1 }, { 2 ^ 20, 1 }))
    assert.equal(257, into("f32", "bf16", { 16, 1 }, { 16, 1 }))
    assert.equal(90000, into("f32", "f16", { 300 }, { 300 }))
    assert.equal(2 ^ 24 + 1, into("f64", "f32", { 2 ^ 12, 1 }, { 2 ^ 12, 1 }))
    assert.equal(44, into("i8", "i32", { 100, 100 }, { 1, 2 }))
  end)

  it("reads its operands before it writes over them", function()
    local a = dense.random({ 9, 9 }, "f32")
    local expected = a:matmul(a:transpose(1, 2))
    assert.is_true(expected == a:matmul_(a, a:transpose(1, 2)))
  end)

  it("leaves a recorded value as it was when it was recorded", function()
    local pack = sp.TensorPack { sp.ones { 2, 2 } }
    local doubled = pack:map(function(x)
      local result = x * 2
      x:matmul_(x, x)
      return result
    end)
    assert.is_true(sp.full({ 2, 2 }, 2) == doubled:get(1))
  end)

  it("makes no garbage in place", function()
    local out, x, w = sp.zeros { 200, 1, 16 }, sp.ones { 200, 1, 8 }, sp.ones { 200, 8, 16 }
    expect.noGarbage(function() out:matmul_(x, w) end)
  end)

  it("says what is wrong, and writes nothing", function()
    local a, out = sp.ones { 2, 3 }, sp.zeros({ 2, 2 }, "i32")
    local b = a:transpose(1, 2)
    refuses("matmul: cannot multiply [2,3] by [2,3]: the inner sizes 3 and 2 differ", a.matmul, a, a)
    refuses("batch dimensions", a.matmul, sp.ones { 2, 1, 1 }, sp.ones { 3, 1, 1 })
    refuses("at least one dimension", a.matmul, a, sp.tensor(1))
    refuses("bool", a.matmul, a, b:to "bool")
    refuses("destination: expected [3,3], got [2,2]", out.matmul_, out, b:to "i8", a:to "i8")
    refuses("i32", out.matmul_, out, a, b)
    refuses("read-only", out.matmul_, sp.zeros({ 2, 2 }):setFlag_ "readonly", a, b)
    refuses("overlaps", out.matmul_, sp.zeros({ 2 }):expand { 2, 2 }, a, b)
    assert.same({ 0, 0, 0, 0 }, out:toList())
  end)
end)
