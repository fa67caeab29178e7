local dense = require "spec.support.dense"
local expect = require "spec.support.expect"
local generate = require "spec.support.generate"
local sp = require "statepack"

local always, refuses = expect.always, expect.refuses

local function randomShape(rank)
  local shape = {}
  for d = 1, rank do
    shape[d] = math.random(15) == 1 and 0 or math.random(4) == 1 and math.random(12) or math.random(4)
  end
  return shape
end

local function randomTensor(shape, dtype)
  return dense.random(shape, dtype or generate.pick { "f64", "f32", "bf16", "u8" }, 100)
end

--- A tensor, a dimension, and indices along it: signed or not, of any strides, and now and then expanded.
local function indexed()
  local shape = randomShape(math.random(3))
  local d, sizes, own = math.random(#shape), {}, {}
  shape[d] = math.random(9)
  for e, size in ipairs(shape) do
    sizes[e] = e == d and math.random(0, 12) or math.random(4) == 1 and math.random(0, size) or size
    own[e] = math.random(4) == 1 and 1 or sizes[e]
  end
  local indices = dense.random(own, generate.pick { "i64", "i64", "i8" }, shape[d] - 1):add_(1)
  if math.random(2) == 1 then indices:sub_(dense.random(own, "i8", 1) * (shape[d] + 1)) end
  return randomTensor(shape), d, indices:expand(sizes)
end

local function fromStart(position, size) return position < 0 and position + size + 1 or position end

describe("gather", function()
  it(
    "agrees with plain loops",
    always(200, function()
      local tensor, d, indices = indexed()
      local read, position = dense.reader(tensor), dense.reader(indices)
      local expected = dense.tabulate(indices:shape(), function(index)
        index[d] = fromStart(position(index), tensor:size(d))
        return read(index)
      end)
      assert.is_true(sp.fromList(indices:shape(), expected, tensor:dtype()) == tensor:gather(d, indices))
    end)
  )

  it("says what is wrong", function()
    local x = sp.ones { 2, 3 }
    local function refusesIndices(text, indices, dtype)
      refuses(text, x.gather, x, 2, sp.tensor(indices, dtype or "i64"))
    end
    refusesIndices("gather: index 4 is out of range for dimension 2 of shape [2,3]", { { 1, 4 }, { 5, 1 } })
    refusesIndices("index -4 is out of range", { { -4 } })
    refusesIndices("indices start at 1", { { 0 } })
    refusesIndices("with the rank of the tensor, [2,3], got [1]", { 1 })
    refusesIndices("no larger than the tensor, [2,3], in dimension 1, got [3,1]", { { 1 }, { 1 }, { 1 } })
    refusesIndices("integer type, got f32", { { 1 } }, "f32")
    refuses("index 18446744073709551615 is", x.gather, x, 2, sp.tensor({ { -1 } }, "i64"):to "u64")
    refuses("index 1 is out of range", x.gather, sp.ones { 0 }, 1, { 1 })
  end)
end)

describe("put_", function()
  it(
    "agrees with copying or adding one slice at a time, in order",
    always(200, function()
      local shape = randomShape(math.random(3))
      local d, add, picks = math.random(#shape), math.random(2) == 1, {}
      shape[d], shape[#shape] = math.random(5), generate.pick { math.random(5), math.random(60, 200) }
      local dtype = generate.pick { "f64", "f32", "f16", "bf16", "i64", "i32", "i16", "i8", "u8" }
      local tensor = randomTensor(shape, dtype)
      for i = 1, 2 * math.random(0, 4) do
        picks[i] = math.random(shape[d]) * generate.pick { 1, -1 }
      end
      shape[d] = #picks
      local source, expected = randomTensor(shape, dtype), tensor:clone()
      if source:isFloat() then source:div_(7) end
      for i, position in ipairs(picks) do
        local slice = expected:select(d, position)
        slice[add and "add_" or "copy_"](slice, source:select(d, i))
      end
      expect.same(expected, tensor:put_(d, picks, source, { add = add }))
    end)
  )

  it("takes indices of any shape, and a source that broadcasts to what take gives", function()
    local rows, at = sp.zeros { 3, 2 }, sp.tensor({ { 3, 1 }, { 3, 3 } }, "u8")
    rows:put_(1, at, sp.tensor { { { 1 }, { 2 } } }, { add = true }):put_(1, 2, sp.tensor { 7, 8 })
    assert.same({ { 2, 2 }, { 7, 8 }, { 4, 4 } }, rows:toTable())
    assert.same({ { 2, 8, 4 }, { 7, 8 } }, { rows:take(2, -1):toList(), rows:take(1, 2):toList() })
    assert.same({ { 4, 4 }, { 7, 8 }, { 2, 2 } }, rows:put_(1, { 3, 2, 1 }, rows):toTable())
  end)

  it("writes nothing if it fails", function()
    local rows = sp.zeros { 3, 2 }
    refuses("out of range", rows.put_, rows, 1, sp.tensor({ 1, 4 }, "i64"), 1)
    refuses("source", rows.put_, rows, 1, 1, sp.ones { 3 })
    refuses("an index", rows.put_, rows, 1, 1.5, 1)
    assert.equal(sp.zeros { 3, 2 }, rows)
  end)
end)

describe("scatter_", function()
  it(
    "adds in the order of the indices",
    always(100, function()
      local tensor, d, indices = indexed()
      local source, expected = randomTensor(indices:shape(), tensor:dtype()), tensor:clone()
      if source:isFloat() then source:div_(7) end
      for i = 1, indices:size(d) do
        local at = indices:narrow(d, i, 1)
        expected:scatter_(d, at, expected:gather(d, at) + source:narrow(d, i, 1))
      end
      expect.same(expected, tensor:scatter_(d, indices, source, { add = true }))
    end)
  )

  it(
    "agrees with plain loops, in which the last of equal indices wins",
    always(201, function()
      local tensor, d, indices = indexed()
      local sizes = indices:shape()
      sizes[1] = sizes[1] + math.random(0, 1)
      local source = randomTensor(sizes, math.random(2) == 1 and "u8" or tensor:dtype())
      local old, read, position, written =
        dense.reader(tensor), dense.reader(source), dense.reader(indices), {}
      dense.tabulate(indices:shape(), function(index)
        local value = read(index)
        index[d] = fromStart(position(index), tensor:size(d))
        written[table.concat(index, " ")] = value
      end)
      local expected = dense.tabulate(
        tensor:shape(),
        function(index) return written[table.concat(index, " ")] or old(index) end
      )
      assert.is_true(rawequal(tensor, tensor:scatter_(d, indices, source)))
      assert.same(expected, tensor:toList())
    end)
  )

  it("takes a number, or a tensor of rank 0", function()
    assert.same({ 7, 0, 7 }, sp.zeros({ 3 }):scatter_(1, { 1, -1 }, 7):toList())
    assert.same({ 0, 7, 0 }, sp.zeros({ 3 }):scatter_(1, { 2 }, sp.tensor(7, "i8")):toList())
  end)

  it("reads its indices and its source before it writes", function()
    local x = sp.vector({ 2, 3, 1 }, "i64")
    assert.same({ 1, 2, 3 }, x:scatter_(1, x, x):toList())
  end)

  it("writes nothing when it fails", function()
    local x = sp.zeros({ 3 }, "i32")
    refuses("scatter_: index 4 is out of range", x.scatter_, x, 1, sp.vector({ 1, 4 }, "i64"), 1)
    refuses(
      "no larger than the source, [1], in dimension 1, got [2]",
      x.scatter_,
      x,
      1,
      { 1, 2 },
      sp.ones({ 1 }, "i32")
    )
    refuses("cannot store a float", x.scatter_, x, 1, { 1 }, sp.ones { 1 })
    refuses("a Tensor or a number", x.scatter_, x, 1, { 1 }, "one")
    refuses("overlaps itself", x.scatter_, x:narrow(1, 1, 1):expand { 2 }, 1, { 1 }, 1)
    refuses("read-only", x.scatter_, x:alias():setFlag_ "readonly", 1, { 1 }, 1)
    assert.same({ 0, 0, 0 }, x:toList())
  end)
end)

describe("maskedSelect", function()
  it(
    "agrees with plain loops, broadcasting both",
    always(202, function()
      local shape = randomShape(math.random(0, 3))
      local tensor = randomTensor(math.random(3) == 1 and generate.narrower(shape) or shape)
      local mask = generate.tensor(generate.narrower(shape), "bool")
      local read, chosen, expected = dense.reader(tensor), dense.reader(mask), {}
      dense.tabulate(sp.broadcast({ tensor, mask })[1]:shape(), function(index)
        if chosen(index) then expected[#expected + 1] = read(index) end
      end)
      assert.is_true(sp.vector(expected, tensor:dtype()) == tensor:maskedSelect(mask))
    end)
  )

  it("takes any byte but zero as true, and no other type", function()
    local x = sp.vector { 1, 2, 3 }
    assert.same({ 1, 3 }, x:maskedSelect(sp.fromBytes({ 3 }, "\2\0\255", "bool")):toList())
    refuses("expected a bool mask, got u8", x.maskedSelect, x, sp.ones({ 3 }, "u8"))
    refuses("do not broadcast", x.maskedSelect, x, sp.ones({ 2 }, "bool"))
  end)
end)

describe("pad", function()
  it(
    "agrees with plain loops, and cuts for a negative number",
    always(203, function()
      local shape = randomShape(math.random(3))
      local tensor, d, value = randomTensor(shape), math.random(#shape), generate.pick { 0, 101 }
      local read, size = dense.reader(tensor), shape[d]
      local before = math.random(-size, 5)
      local after = math.random(-size - math.min(before, 0), 5)
      shape[d] = before + size + after
      local expected = dense.tabulate(shape, function(index)
        index[d] = index[d] - before
        return index[d] >= 1 and index[d] <= size and read(index) or value
      end)
      assert.is_true(
        sp.fromList(shape, expected, tensor:dtype())
          == tensor:pad(d, before, after, value > 0 and value or nil)
      )
    end)
  )

  it("pads with the tensor's own slices", function()
    local x = sp.tensor({ { 1, 2, 3, 4 } }, "i16")
    for mode, expected in pairs {
      reflect = { { 4, 3, 2, 1, 2, 3, 4, 3 }, { 4, 3, 2 } },
      replicate = { { 1, 1, 1, 1, 2, 3, 4, 4 }, { 4, 4, 4 } },
      circular = { { 2, 3, 4, 1, 2, 3, 4, 1 }, { 3, 4, 3, 4 } },
    } do
      assert.same(expected[1], x:pad(2, 3, 1, mode):toList())
      assert.same(expected[2], x:transpose():pad(1, mode == "circular" and -2 or -3, 2, mode):toList())
      refuses("has too few slices to pad it by 1", x.pad, x:narrow(2, 1, 0), 2, 0, 1, mode)
    end
    refuses("too few slices to pad it by 4", x.pad, x, 2, 4, 0, "reflect")
    refuses('"replicate" or "circular", got "edge"', x.pad, x, 2, 1, 0, "edge")
  end)

  it("says what is wrong", function()
    local x = sp.ones({ 3 }, "u8")
    refuses(
      "pad: padding of -2 and -2 would cut off more than dimension 1 of shape [3] has",
      x.pad,
      x,
      1,
      -2,
      -2
    )
    refuses("u8 cannot hold 256", x.pad, x, 1, 1, 1, 256)
    refuses("too large", x.pad, x, 1, 2 ^ 52, 0)
  end)
end)

describe("tril and triu", function()
  it(
    "agree with plain loops",
    always(204, function()
      local shape, k = randomShape(math.random(2, 4)), math.random(-5, 5)
      local tensor = randomTensor(shape)
      local read = dense.reader(tensor)
      for name, sign in pairs { tril = -1, triu = 1 } do
        local expected = dense.tabulate(
          shape,
          function(index) return sign * (index[#index] - index[#index - 1] - k) >= 0 and read(index) or 0 end
        )
        assert.is_true(
          sp.fromList(shape, expected, tensor:dtype()) == tensor[name](tensor, k ~= 0 and k or nil)
        )
      end
    end)
  )

  it("clear NaN too, take any offset, and need a matrix", function()
    local x = sp.full({ 2, 2 }, 0 / 0)
    assert.equal(0, x:tril():get(1, 2))
    assert.is_true(x == x:tril(2 ^ 50) and sp.zeros { 2, 2 } == x:triu(2 ^ 50))
    refuses("tril: expected a matrix, or a batch of them, got shape [3]", x.tril, sp.ones { 3 })
  end)
end)

describe("sp.eye", function()
  it("has ones on the diagonal of any rectangle", function()
    assert.is_true(sp.matrix { { 1, 0 }, { 0, 1 } } == sp.eye(2))
    assert.is_true(sp.matrix({ { true } }, "bool") == sp.eye(1, "bool"))
    assert.is_true(sp.matrix({ { 1, 0, 0 }, { 0, 1, 0 } }, "i8") == sp.eye(2, 3, "i8"))
    assert.is_true(sp.matrix { { 1 }, { 0 } } == sp.eye(2, 1))
    assert.same({ 0, 0 }, sp.eye(0):shape())
    refuses("negative size", sp.eye, -1)
  end)
end)

describe("bitcast", function()
  it("views the same bytes, and scales the last dimension", function()
    local x = sp.matrix { { 1, -2 }, { 0.5, 3 } }
    assert.equal(0x3F800000, x:bitcast("i32"):get(1, 1))
    for dtype, length in pairs { u8 = 8, bf16 = 4, i32 = 2, c64 = 1 } do
      local cast = x:bitcast(dtype)
      assert.is_true(sp.fromBytes({ 2, length }, x:toBytes(), dtype) == cast)
      assert.is_true(x:isSetTo(cast:bitcast "f32"))
    end
    x:bitcast("u8"):set_(1, 4, 0xBF)
    assert.equal(-1, x:get(1, 1))
  end)

  it("keeps strides, offsets and the read-only flag", function()
    local x = sp.arange(24, "i16"):view { 4, 6 }
    for dtype, view in pairs {
      f16 = x:transpose(),
      i32 = x:narrow(2, 3, 2),
      u8 = x:narrow(2, 2, 3),
      i64 = x:narrow(2, 1, 0),
    } do
      assert.equal(view:toBytes(), view:bitcast(dtype):toBytes())
    end
    refuses("read-only", x.fill_, x:setFlag_("readonly"):bitcast "u8", 0)
  end)

  it("is safe in place beside the tensor that it views", function()
    local x = sp.arange(600, "i16")
    local low = x:bitcast("u8"):narrow(1, 1, 600)
    local expected = x + low:clone()
    assert.is_true(expected == x:add_(low))
  end)

  it("says why it cannot", function()
    local x = sp.zeros({ 4, 6 }, "u8")
    refuses("cannot view u8 [4,6] as f32: the last size must be a multiple of 4", x.bitcast, x, "f32")
    refuses("last dimension is strided", x.bitcast, x:transpose(), "i16")
    refuses("do not start at multiples of 4 bytes", x.bitcast, x:narrow(2, 1, 4), "f32")
    refuses("do not start at multiples of 2 bytes", x.bitcast, x:narrow(2, 2, 4), "i16")
    refuses("no last dimension", x.bitcast, sp.tensor(1), "u8")
  end)
end)

describe("sp.pack and sp.unpack", function()
  local a, b, c = sp.arange(6):view { 2, 3 }, sp.arange(24):view { 2, 2, 2, 3 }, sp.ones { 2, 0, 3 }

  it("flatten what the star stands for, and bring it back", function()
    local packed, shapes = sp.pack({ a, b:transpose(2, 3), c }, "b * c")
    assert.same({ {}, { 2, 2 }, { 0 } }, shapes)
    assert.same({ 0, 0, 6, 3, 9 }, packed[1]:select(2, 1):toList())
    assert.same({ a, b:transpose(2, 3), c }, sp.unpack(packed, shapes, "b * c"))
    assert.same({ a, b:transpose(2, 3) }, sp.unpack(packed, { {}, { 2, -1 } }, "b * c"))
    assert.same({ 30 }, sp.pack({ a, b }, "*"):shape())
  end)

  it("say what is wrong", function()
    refuses('expected a "*"', sp.pack, { a }, "b c")
    refuses('only one "*"', sp.pack, { a }, "* c *")
    refuses('expected a name or "*"', sp.pack, { a }, "... *")
    refuses('expected a name or "*"', sp.pack, { a }, "2 *")
    refuses('unexpected character "("', sp.pack, { a }, "(b c) *")
    refuses("appears twice", sp.pack, { a }, "b * b")
    refuses("tensor 2: expected at least 3 dimensions, got [2,3]", sp.pack, { b, a }, "b h * c")
    refuses("tensor 2: expected the named dimensions of [2,2,2,3], got [2,3]", sp.pack, { b, a }, "b h *")
    refuses("expected 3 dimensions, as in the pattern, got [2,3]", sp.unpack, a, { { 3 } }, "b * c")
    refuses("do not add up to the 3 elements along dimension 2 of [2,3]", sp.unpack, a, { { 2 } }, "b *")
    refuses("do not add up", sp.unpack, a, { { 2, -1 } }, "b *")
    refuses("only one size", sp.unpack, a, { { -1 }, { -1 } }, "b *")
    refuses("shape 1: shape [-2] has a negative size", sp.unpack, a, { { -2 } }, "b *")
  end)
end)
