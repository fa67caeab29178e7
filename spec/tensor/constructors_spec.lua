local expect = require "spec.support.expect"
local formats = require "spec.support.formats"
local sp = require "statepack"

local function has(tensor, dtype, shape, values)
  assert.same({ dtype, shape, values }, { tensor:dtype(), tensor:shape(), tensor:toList() })
  assert.is_true(tensor:isContiguous())
end

describe("making a tensor", function()
  it("takes its shape from nested lists, and rank 0 from a number", function()
    has(sp.tensor(2.5), "f32", {}, { 2.5 })
    has(sp.tensor { { 1, 2, 3 }, { 4, 5, 6 } }, "f32", { 2, 3 }, { 1, 2, 3, 4, 5, 6 })
    has(sp.tensor {}, "f32", { 0 }, {})
    has(sp.tensor { {}, {} }, "f32", { 2, 0 }, {})
    has(sp.tensor { true, false }, "bool", { 2 }, { true, false })
  end)

  it("has a constructor for each low rank", function()
    has(sp.scalar(3), "f32", { 1 }, { 3 })
    has(sp.vector({ 1, 2 }, "i8"), "i8", { 2 }, { 1, 2 })
    has(sp.matrix { { 1 }, { 2 } }, "f32", { 2, 1 }, { 1, 2 })
    has(sp.cuboid { { { 1, 2 } } }, "f32", { 1, 1, 2 }, { 1, 2 })
    has(sp.cuboid {}, "f32", { 0, 0, 0 }, {})
    has(sp.empty "i64", "i64", { 0 }, {})
    expect.error("matrix: expected lists nested 2 deep, got shape [2]", function() sp.matrix { 1, 2 } end)
    expect.error("vector: expected a list, got 3", function() sp.vector(3) end)
  end)

  it("fills every type", function()
    for dtype in pairs(formats.types) do
      local zero, one = formats.convert(false, "bool", dtype), formats.convert(true, "bool", dtype)
      has(sp.zeros({ 2 }, dtype), dtype, { 2 }, { zero, zero })
      has(sp.ones({ 1, 2 }, dtype), dtype, { 1, 2 }, { one, one })
      has(sp.full({}, 7, dtype), dtype, {}, { formats.convert(7, "i64", dtype) })
      has(sp.arange(2, dtype), dtype, { 2 }, { zero, one })
    end
  end)

  it("fills with all the digits of a value", function()
    local large = math.maxinteger or 2 ^ 53
    has(sp.full({ 1 }, large, "i64"), "i64", { 1 }, { large })
    has(sp.full({ 1 }, 0.1, "f64"), "f64", { 1 }, { 0.1 })
    has(sp.full({ 1 }, 16777217, "i32"), "i32", { 1 }, { 16777217 })
    assert.equal(-math.huge, 1 / sp.full({ 1 }, formats.NEGATIVE_ZERO):item())
  end)

  it("rounds a large integer once, whichever way it comes", function()
    local awkward = 9007199791611905 -- 2^53 + 2^29 + 1, just past halfway between two f32 values
    local expected = { formats.convert(awkward, "i64", "f32") }
    has(sp.tensor { awkward }, "f32", { 1 }, expected)
    has(sp.full({ 1 }, awkward), "f32", { 1 }, expected)
    has(sp.zeros({ 1 }):set_(1, awkward), "f32", { 1 }, expected)
  end)

  it("clears memory that another tensor has used", function()
    for _, count in ipairs { 1, 1000, 700001 } do
      sp.full({ count }, 9):free()
      assert.is_true(sp.zeros({ count }):toBytes() == ("\0"):rep(4 * count))
    end
  end)

  it("counts from 0 with arange", function()
    has(sp.arange(0), "f32", { 0 }, {})
    local long = sp.arange(200003, "i32")
    assert.equal(0, long[1])
    assert.equal(sp.ones({ 200002 }, "i32"), long:narrow(1, 2, 200002) - long:narrow(1, 1, 200002))
    expect.error("arange: u8 cannot hold 256", function() sp.arange(257, "u8") end)
    expect.error("got -1", function() sp.arange(-1) end)
  end)

  it("reads a flat list, or little-endian bytes, of just the right length", function()
    has(sp.fromList({ 2, 1 }, { 5, 6 }, "u8"), "u8", { 2, 1 }, { 5, 6 })
    has(sp.fromList({}, { 5 }), "f32", {}, { 5 })
    has(sp.fromBytes({ 2 }, "\1\0\0\1", "i16"), "i16", { 2 }, { 1, 256 })
    has(sp.fromBytes({}, "\0\0\192\63"), "f32", {}, { 1.5 })
    expect.error(
      "expected 4 values for shape [2,2], got 3",
      function() sp.fromList({ 2, 2 }, { 1, 2, 3 }) end
    )
    expect.error("expected 8 bytes for f32 [2], got 3", function() sp.fromBytes({ 2 }, "abc") end)
  end)

  it("takes an integral float as a size", function() assert.same({ 3 }, sp.zeros({ 6 / 2 }):shape()) end)

  it("says where nested lists go wrong", function()
    expect.error(
      "at index [2]: expected a list of 2, got one of 1",
      function() sp.tensor { { 1, 2 }, { 3 } } end
    )
    expect.error("at index [2]: expected a list of 1, got 3", function() sp.tensor { { 1 }, 3 } end)
    expect.error('at index [1,2]: expected a number, got "2"', function() sp.tensor { { 1, "2" } } end)
    expect.error("at index [2]: expected a number, got a table", function() sp.tensor { 1, { 2 } } end)
    expect.error('the key "x"', function() sp.tensor { x = 1 } end)
    expect.error("expected a number, got nil", function() sp.tensor() end)
  end)

  it("never rounds an i64 as it is read", function()
    local odd = sp.full({ 1 }, 2 ^ 53, "i64") + 1
    for _, read in ipairs {
      function() return (odd:item()) end,
      function() return (odd:get(1)) end,
      function() return odd[1] end,
      function() return odd:toList()[1] end,
      function() return odd:toTable()[1] end,
      function() return (odd:sum()) end,
    } do
      if formats.hasIntegers then
        assert.equal("9007199254740993", tostring(read()))
      else
        expect.error("cannot hold the integer 9007199254740993", read)
      end
    end
  end)

  it("refuses a number that an integer type cannot hold", function()
    expect.error("i8 cannot hold 128", function() sp.tensor({ 128 }, "i8") end)
    expect.error("u8 cannot hold -1", function() sp.full({ 2 }, -1, "u8") end)
    expect.error("i64 cannot hold 1.5", function() sp.scalar(1.5, "i64") end)
    expect.error("i64 cannot hold", function() sp.scalar(2 ^ 63, "i64") end)
    expect.error("i32 cannot hold", function() sp.scalar(formats.NAN, "i32") end)
  end)

  it("refuses what is not a shape", function()
    expect.error(
      "zeros: expected a shape (a list of integers), got the boolean true",
      function() sp.zeros(true) end
    )
    expect.error("got 1.5 in place 2", function() sp.zeros { 1, 1.5 } end)
    expect.error("shape [2,-1] has a negative size", function() sp.ones { 2, -1 } end)
    expect.error("too many arguments", function() sp.ones({ 2 }, "f32", 1) end)
  end)

  it("goes to rank 32 and 2^48 elements", function()
    local shape, cycle = {}, {}
    for d = 1, 32 do
      shape[d] = 1
    end
    assert.equal(32, sp.zeros(shape):nDimension())
    shape[33], cycle[1] = 1, cycle
    expect.error("rank 33 is past the limit of 32", function() sp.zeros(shape) end)
    expect.error("limit of rank 32", function() sp.tensor(cycle) end)
    expect.error("the limit is 2^48 elements", function() sp.zeros { 2 ^ 32, 2 ^ 32 } end)
    expect.error("the limit is 2^48 elements", function() sp.zeros { 0, 2 ^ 62, 4 } end)
    expect.error("out of memory", function() sp.zeros({ 2 ^ 48 }, "f64") end)
  end)
end)
