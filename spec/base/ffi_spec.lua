local expect = require "spec.support.expect"
local sp = require "statepack"

describe("without the ffi library", function()
  it("no call takes an address", function()
    local internal = require("statepack.core").internal
    local addresses = { 4096, "4096", "cdata<void *[1]>: 0x1000", {}, io.stdout }
    if jit then addresses[#addresses + 1] = load "return 4096ULL"() end
    for _, address in ipairs(addresses) do
      expect.refuses("expected a cell", internal.wrapAddress, address, nil, { 1 }, "u8")
      expect.refuses("expected a cell", internal.locate, address, sp.ones { 1 })
    end
  end)

  it("statepack.ffi says what it needs", function()
    if jit then return pending "LuaJIT has it" end
    expect.refuses("needs LuaJIT", require, "statepack.ffi")
  end)
end)

describe("with LuaJIT's ffi", function()
  if not jit then return pending "needs LuaJIT" end
  local ffi, spffi = require "ffi", require "statepack.ffi"

  describe("wrap", function()
    it("shares an array's memory both ways, with the array's type", function()
      for dtype, name in pairs {
        f32 = "float",
        f64 = "double",
        i8 = "int8_t",
        u8 = "uint8_t",
        i16 = "short",
        i32 = "int",
        i64 = "int64_t",
      } do
        local array = ffi.new(name .. "[?]", 6, { 1, 2, 3, 4, 5, 6 })
        local tensor = spffi.wrap(array, { 2, 3 })
        assert.equal(sp.tensor({ { 1, 2, 3 }, { 4, 5, 6 } }, dtype), tensor)
        tensor:mul_(2)
        array[0] = 9
        assert.same({ 12, 9 }, { tonumber(array[5]), tensor:get(1, 1) })
      end
    end)

    it("takes pointers, arrays of arrays and of structures, and any type that is asked for", function()
      local grid = ffi.new("int16_t[2][2]", { { 1, 2 }, { 3, 4 } })
      assert.same({ 1, 2, 3, 4 }, spffi.wrap(grid, { 4 }):toList())
      assert.same({ 3, 4 }, spffi.wrap(grid[1], { 2 }):toList())
      assert.same({ 2, 3 }, spffi.wrap(ffi.cast("int16_t *", grid) + 1, { 2 }, { owner = grid }):toList())
      assert.same({ 1, 0 }, spffi.wrap(grid, { 2 }, "u8"):toList())
      assert.same({ 1, 2 }, spffi.wrap(ffi.cast("volatile int16_t *", grid), { 2 }):toList())
      local points = ffi.new("struct { float x, y; }[2]", { { 1, 2 }, { 3, 4 } })
      assert.same({ 2, 4 }, spffi.wrap(points, { 2, 2 }):select(2, 2):toList())
    end)

    it("checks what can be checked", function()
      local array = ffi.new "float[4]"
      expect.error(
        "wrap: expected at least 20 bytes for f32 [5], got 16",
        function() spffi.wrap(array, { 5 }) end
      )
      expect.error("aligned to 4", function() spffi.wrap(ffi.cast("char *", array) + 1, { 1 }, "f32") end)
      expect.error("the data is NULL", function() spffi.wrap(ffi.cast("float *", nil), { 1 }) end)
      expect.error('unknown option "own"', function() spffi.wrap(array, { 1 }, "f32", { own = 1 }) end)
      for _, wrong in ipairs {
        4096,
        "text",
        {},
        io.stdout,
        sp.ones { 1 },
        ffi.new("int64_t", 4096),
        ffi.typeof "float *",
      } do
        expect.error("expected a pointer, an array or a LÖVE Data", function() spffi.wrap(wrong, { 1 }) end)
      end
    end)

    it("is read-only when asked, or when the memory is const", function()
      local array = ffi.new "float[4]"
      expect.error("read-only", function() spffi.wrap(array, { 4 }, "f32", { readonly = true }):fill_(1) end)
      expect.error("read-only", function() spffi.wrap(ffi.cast("const float *", array), { 4 }):fill_(1) end)
    end)

    it("keeps the data and its owner alive until the last view goes", function()
      local weak = setmetatable({}, { __mode = "v" })
      local function view()
        local array, owner = ffi.new("float[4]", 7), {}
        weak.array, weak.owner = array, owner
        return spffi.wrap(array, { 4 }, { owner = owner }):narrow(1, 2, 2)
      end
      local kept = view()
      collectgarbage()
      collectgarbage()
      assert.is_true(weak.array ~= nil and weak.owner ~= nil and kept:sum() == 14)
      kept:free()
      collectgarbage()
      assert.is_nil(weak.owner)
    end)

    it("takes two tensors over the same bytes to overlap", function()
      local array = ffi.new("float[4]", { 1, 2, 3, 4 })
      spffi.wrap(array + 1, { 3 }, { owner = array }):copy_(spffi.wrap(array, { 3 }))
      assert.same({ 1, 1, 2, 3 }, spffi.wrap(array, { 4 }):toList())
    end)
  end)

  describe("pointer", function()
    it("is typed, and starts at the view's first element", function()
      local tensor = sp.arange(6, "i32"):view(2, 3)
      local pointer = spffi.pointer(tensor[2])
      assert.is_true(ffi.istype("int32_t *", pointer))
      pointer[1] = pointer[0] * 10
      assert.same({ 0, 1, 2, 3, 30, 5 }, tensor:toList())
      assert.equal(0x3F80, spffi.pointer(sp.ones({ 1 }, "bf16"))[0])
    end)

    it("is const for a read-only tensor, and refuses a strided one", function()
      local pointer = spffi.pointer(sp.ones({ 2 }):setFlag_ "readonly")
      assert.has_error(function() pointer[0] = 2 end)
      expect.error(
        "pointer: the tensor is not contiguous",
        function() spffi.pointer(sp.ones({ 2, 2 }):transpose(1, 2)) end
      )
    end)

    it("keeps the memory alive", function()
      collectgarbage()
      collectgarbage()
      local live, tensor = sp.memory().live, sp.ones { 1000 }
      local pointer = spffi.pointer(tensor)
      tensor:free()
      collectgarbage()
      assert.same({ live + 4000, 1 }, { sp.memory().live, pointer[999] })
    end)
  end)

  describe("a 64-bit integer", function()
    local big = ffi.new("int64_t", 2 ^ 62) + 1
    local function first(tensor) return spffi.pointer(tensor)[0] end

    it("is a value, with all of its bits", function()
      local zero = sp.zeros({ 1 }, "i64")
      local assigned = zero:clone()
      assigned[1] = big
      local add = sp.kernel(function(x, n) return x + n end)
      for i, tensor in ipairs {
        sp.tensor({ big }, "i64"),
        sp.full({ 1 }, big, "i64"),
        zero:clone():set_(1, big),
        zero:clone():fill_(big),
        zero:clone():copy_ { big },
        zero + big,
        add(zero, big),
        sp.TensorPack({ zero + 1 }):scale(big)[1],
        assigned,
      } do
        assert.is_true(first(tensor) == big, i)
      end
      assert.is_true(first(sp.tensor({ -big }, "i64")) == -big)
      assert.equal(sp.full({ 1 }, 3), sp.ones { 1 } * ffi.new("uint64_t", 3))
    end)

    it("may pass the range of i64 in a u64 tensor, and is never rounded in silence", function()
      local max = ffi.new "uint64_t" - 1
      assert.is_true(first(sp.tensor({ max }, "u64")) == max)
      assert.is_true(first(sp.zeros({ 1 }, "u64"):set_(1, max)) == max)
      expect.error("past the range of i64", function() sp.zeros({ 1 }, "i64"):set_(1, max) end)
      expect.error("u64 cannot hold -1", function() sp.tensor({ ffi.new("int64_t", -1) }, "u64") end)
    end)

    it("is the only cdata that is a value", function()
      for _, name in ipairs { "int *", "complex", "int64_t[1]" } do
        expect.error("got a cdata", function() sp.ones({ 1 }):fill_(ffi.new(name)) end)
      end
    end)
  end)
end)
