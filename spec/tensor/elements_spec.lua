local expect = require "spec.support.expect"
local formats = require "spec.support.formats"
local generate = require "spec.support.generate"
local sp = require "statepack"

describe("a tensor", function()
  local t
  before_each(function() t = sp.tensor { { 1, 2, 3 }, { 4, 5, 6 } } end)

  it("answers questions about itself", function()
    assert.same({ { 2, 3 }, { 3, 1 }, 2, 6, 2 }, { t:shape(), t:strides(), t:nDimension(), t:nElement(), #t })
    assert.same({ 2, 3, 3, 1 }, { t:size(1), t:size(-1), t:stride(1), t:stride(-1) })
    assert.same({ "f32", true, "cpu", "[2 x 3]" }, { t:dtype(), t:isFloat(), t:device(), t:sizeDesc() })
    assert.same({ true, false, false }, { t:isSize { 2, 3 }, t:isSize { 3, 2 }, t:isSize { 2, 3, 1 } })
    expect.error("size: dimension 3 is out of range for shape [2,3]", function() t:size(3) end)
    expect.error("dimensions start at 1", function() t:stride(0) end)
    expect.error("rank 0 has no length", function() assert(#sp.tensor(1)) end)
  end)

  it("gets and sets elements, counting from 1 or back from -1", function()
    assert.same({ 2, 6, 4 }, { t:get(1, 2), t:get(-1, -1), t:get(4 / 2, 1) })
    assert.is_true(rawequal(t, t:set_(-2, 3, 9)))
    assert.same({ { 1, 2, 9 }, { 4, 5, 6 } }, t:toTable())
    assert.equal(8, sp.tensor(1):set_(8):get())
  end)

  it("gives back every value that its type holds", function()
    for dtype in pairs(formats.types) do
      for _, value in ipairs(generate.edges(dtype)) do
        local got = sp.zeros({ 2 }, dtype):set_(2, value)[2]
        assert.is_true(formats.same(value, got), dtype .. " " .. tostring(value))
      end
    end
    if formats.hasIntegers then
      assert.same({ "integer", "float" }, { math.type(sp.scalar(1, "u8")[1]), math.type(sp.scalar(1)[1]) })
    end
  end)

  it("raises for a wrong index or value, and stays as it was", function()
    expect.error("get: index 4 is out of range for dimension 2 of shape [2,3]", function() t:get(1, 4) end)
    expect.error("indices start at 1", function() t:set_(0, 1, 7) end)
    expect.error("index -3 is out of range", function() t:set_(-3, 1, 7) end)
    expect.error("expected 2 indices for shape [2,3], got 1", function() t:set_(1, 7) end)
    expect.error("got 1.5", function() t:get(1.5, 1) end)
    expect.error('expected a number, got "7"', function() t:set_(1, 1, "7") end)
    expect.error("index 3 is out of range", function() t[3] = 7 end)
    expect.error('got "x"', function() t.x = 7 end)
    expect.error("expected one element, got shape [2,3]", function() t:item() end)
    assert.same({ 1, 2, 3, 4, 5, 6 }, t:toList())
  end)

  it("is indexed as a list of views, and at rank 1 of numbers", function()
    assert.equal(sp.tensor { 4, 5, 6 }, t[-1])
    t[1][2] = 20
    assert.equal(20, t:get(1, 2))
    assert.same({}, { t[0], t[3], t[-3], t[1][4], t.noSuchMethod, sp.tensor(1)[1] })
  end)

  it("works with ipairs, where Lua's looks at metatables", function()
    local seen = {}
    for i, value in ipairs(jit and t[2]:toList() or t[2]) do
      seen[i] = value
    end
    assert.same({ 4, 5, 6 }, seen)
  end)

  it("has a row assigned from a number, a list or a tensor", function()
    t[1], t[2] = 7, { 8, 9, 10 }
    assert.same({ 7, 7, 7, 8, 9, 10 }, t:toList())
    t[1] = t[2]
    assert.same({ 8, 9, 10, 8, 9, 10 }, t:toList())
  end)

  it("gives its values in row-major order, whatever its strides", function()
    local turned = t:to("u8"):transpose(1, 2)
    assert.same({ { 1, 4 }, { 2, 5 }, { 3, 6 } }, turned:toTable())
    assert.same({ 1, 4, 2, 5, 3, 6 }, turned:toList())
    assert.equal("\1\4\2\5\3\6", turned:toBytes())
    assert.same({ 3, { {}, {} } }, { sp.tensor(3):toTable(), sp.zeros({ 2, 0 }):toTable() })
    expect.error("too many for a Lua table", function() sp.scalar(1):expand({ 2 ^ 31 }):toList() end)
  end)

  it("fills a given list, and cuts it to length", function()
    local list = { 0, 0, 0, 0, 0 }
    assert.equal(list, t[1]:toList(list))
    assert.same({ 1, 2, 3 }, list)
  end)

  it("copies from a nested or flat table, or from a tensor that broadcasts", function()
    assert.same({ 6, 5, 4, 3, 2, 1 }, t:copy_({ { 6, 5, 4 }, { 3, 2, 1 } }):toList())
    t:transpose(1, 2):copy_ { 1, 2, 3, 4, 5, 6 }
    assert.same({ 1, 3, 5, 2, 4, 6 }, t:toList())
    assert.same({ 7, 8, 9, 7, 8, 9 }, t:copy_(sp.tensor({ 7, 8, 9 }, "i16")):toList())
  end)

  it("copies nothing if any part of the source is wrong", function()
    expect.error("at index [6]: expected a number", function() t:copy_ { 0, 0, 0, 0, 0, "x" } end)
    expect.error("expected 6 values for shape [2,3], got 2", function() t:copy_ { 0, 0 } end)
    expect.error("[2] does not broadcast to [2,3]", function() t:copy_(sp.zeros { 2 }) end)
    expect.error("cannot store a float result", function() t:to("i32"):copy_(t) end)
    assert.same({ 1, 2, 3, 4, 5, 6 }, t:toList())
  end)

  it("equals another of the same type, shape and bits", function()
    assert.is_true(t == t:transpose(1, 2):clone():transpose(1, 2))
    assert.is_true(sp.scalar(formats.NAN) == sp.scalar(formats.NAN))
    assert.is_false(sp.scalar(0) == sp.scalar(formats.NEGATIVE_ZERO))
    assert.is_false(t == t:to "f64" or t == t:view { 3, 2 } or t == t:clone():set_(2, 3, 0))
    assert.is_false(sp.tensor(0) == 0 or t == sp.TensorPack { t } or t == io.stdout)
  end)

  it("has no order, and points to lt", function()
    expect.error("use lt", function() assert(t < t) end)
    expect.error("use lt", function() assert(t >= t) end)
  end)

  it("has copies that share nothing", function()
    for _, copy in ipairs { t:clone(), t:to "f32", t:toDevice "cpu", t:resizeAs(t), t + 0 } do
      assert.equal(t, copy)
      assert.is_false(copy:storage() == t:storage())
    end
    assert.same({ { 1, 2 }, { 3, 4 }, { 5, 6 } }, t:resizeAs(sp.zeros { 3, 2 }):toTable())
    expect.error('unknown device "cuda"', function() t:toDevice "cuda" end)
  end)
end)
