local expect = require "spec.support.expect"
local formats = require "spec.support.formats"
local generate = require "spec.support.generate"
local oracle = require "spec.support.oracle"
local sp = require "statepack"

local names = {}
for name in pairs(formats.types) do
  names[#names + 1] = name
end
table.sort(names)

local function f32OfBits(bits) return sp.fromBytes({ 1 }, sp.scalar(bits, "u32"):toBytes()) end

describe("element types", function()
  it("have other spellings", function()
    local spellings = { float32 = "f32", double = "f64", bfloat16 = "bf16", half = "f16", int64 = "i64" }
    for spelling, dtype in pairs(spellings) do
      assert.equal(dtype, sp.empty(spelling):dtype())
    end
    expect.error('got "f24"', function() sp.empty():to "f24" end)
    expect.error('got "any"', function() sp.empty "any" end)
  end)

  it("convert each to each", function()
    math.randomseed(1)
    for _, from in ipairs(names) do
      local values = generate.edges(from)
      for _ = 1, 60 do
        values[#values + 1] = generate.value(from)
      end
      local source = sp.vector(values, from)
      for _, to in ipairs(names) do
        -- LuaJIT could not read the greatest i64.
        local tensor = to == "i64" and jit and formats.isFloat(from) and source:to("f64"):clamp(-1e9, 1e9)
          or source
        expect.model(oracle.to(oracle.of(tensor), to), tensor:to(to), from .. " to " .. to)
      end
    end
  end)

  it("truncate and saturate from float to integer, with NaN as 0", function()
    local floats = sp.tensor { -1e30, -1.9, 1.9, 255.5, math.huge, formats.NAN }
    assert.same({ -128, -1, 1, 127, 127, 0 }, floats:to("i8"):toList())
    assert.same({ 0, 0, 1, 255, 255, 0 }, floats:to("u8"):toList())
    assert.equal(("\255"):rep(8), sp.scalar(1e30):to("u64"):toBytes())
    assert.equal(("\255"):rep(7) .. "\127", sp.scalar(2 ^ 63):to("i64"):toBytes())
  end)

  it("give a u64 past 2^63 as a float", function()
    local large = sp.scalar(2 ^ 63 + 2 ^ 62, "u64")
    assert.same({ 2 ^ 63 + 2 ^ 62, 2 ^ 63 + 2 ^ 62 }, { large:item(), large:to("f32"):item() })
  end)

  it("round f32 to bf16 to the nearest, and keep a NaN with only low bits", function()
    assert.equal(0.26953125, f32OfBits(0x3E89CCD5):to("bf16"):item())
    for _, dtype in ipairs { "bf16", "f16", "f8_e4m3", "f8_e5m2" } do
      assert.is_true(f32OfBits(0x7F800001):to(dtype):to("f32"):isNan():item())
      assert.is_true(f32OfBits(0xFFFFFFFF):to(dtype):to("f32"):isNan():item())
    end
  end)

  it("count any byte but 0 as true", function()
    local odd = sp.fromBytes({ 3 }, "\0\2\255", "bool")
    assert.same({ 0, 1, 1 }, odd:to("u8"):toList())
    assert.same({ true, false, false }, odd:bnot():toList())
    assert.same({ false, true, true }, odd:eq(true):toList())
  end)

  for _, dtype in ipairs { "f8_e4m3", "f8_e5m2", "f16", "bf16" } do
    local bytes = formats.types[dtype].bytes
    local count = 256 ^ bytes
    local function everyValue()
      return sp.fromBytes({ count }, sp.arange(count, bytes == 1 and "u8" or "u16"):toBytes(), dtype)
    end

    it("read every " .. dtype .. " value, and write it back", function()
      local all, values = everyValue(), {}
      for bits = 0, count - 1 do
        values[#values + 1] = formats.decode(bits, dtype)
      end
      expect.model({ dtype = dtype, shape = all:shape(), values = values }, all)
      local wide = sp.vector(values)
      expect.same(wide, all:to "f32")
      expect.same(wide, wide:to(dtype):to "f32")
      expect.same(wide, sp.vector(values, dtype):to "f32")
    end)

    it("round to " .. dtype .. " on each side of every halfway point, and to even on it", function()
      local all = everyValue():to "f64"
      local steps = 1
      while all[steps + 1] < formats.types[dtype].most do
        steps = steps + 1
      end
      for _, first in ipairs { 1, count / 2 + 1 } do
        local low, high = all:narrow(1, first, steps), all:narrow(1, first + 1, steps)
        local even = sp.where((sp.arange(steps) % 2):eq(0), low, high)
        local middle = (low + high) / 2
        local nudge = (high - low) / 4096
        for points, expected in pairs { [middle - nudge] = low, [middle] = even, [middle + nudge] = high } do
          expect.same(expected, points:to("f32"):to(dtype):to "f64")
          expect.same(expected, sp.vector(points:toList(), dtype):to "f64")
        end
      end
    end)
  end

  it("overflow to infinity, or to NaN where there is none", function()
    assert.same({ 65504, math.huge }, sp.tensor({ 65519, 65520 }):to("f16"):toList())
    assert.same({ 57344, math.huge }, sp.tensor({ 61439, 61440 }):to("f8_e5m2"):toList())
    assert.same({ false, true }, sp.tensor({ 464, 465 }):to("f8_e4m3"):to("f32"):isNan():toList())
  end)

  it("that only convert say so", function()
    expect.error('convert them first, as with to("i64")', function() sp.ones({ 1 }, "u16"):add(1) end)
    expect.error('convert them first, as with to("f32")', function() sp.ones({ 1 }, "f8_e4m3"):exp() end)
  end)

  it("that are only carried keep their bytes through views and copies", function()
    local carried = sp.fromBytes({ 2, 2 }, "abcd", "f8_e8m0")
    assert.equal("acbd", carried:transpose(1, 2):clone():toBytes())
    assert.equal("cdcd", carried:copy_(carried[2]):to("f8_e8m0"):toBytes())
    assert.equal(("\0"):rep(16), sp.zeros({ 2 }, "c64"):toBytes())
    expect.error("can only be loaded, moved and saved", function() carried:to "f32" end)
    expect.error("can only be loaded, moved and saved", function() carried:get(1, 1) end)
    expect.error("can only be loaded, moved and saved", function() carried:fill_(1) end)
  end)
end)
