local expect = require "spec.support.expect"
local sp = require "statepack"

--- A pack whose entry i has `size` values, all i.
local function numbered(count, size)
  local tensors = {}
  for i = 1, count do
    tensors[i] = sp.full({ size }, i)
  end
  return sp.TensorPack(tensors)
end

local function liveBytes()
  for _ = 1, 4 do
    collectgarbage()
  end
  return sp.memory().live
end

--- Leaves an object that runs `f` when it is finalized.
local function whenCollected(f)
  if jit then
    getmetatable(newproxy(true)).__gc = f
  else
    setmetatable({}, { __gc = f })
  end
end

for _, mode in ipairs(jit and { "incremental" } or { "incremental", "generational" }) do
  describe("a callback's tensors, with the " .. mode .. " collector #once", function()
    local usual
    before_each(function() usual = not jit and collectgarbage(mode) end)
    after_each(function()
      collectgarbage "restart"
      sp.setMemoryLimit(nil)
      if usual then collectgarbage(usual) end
    end)

    it("last as long as the script keeps them, and hold nothing else", function()
      local before, kept = liveBytes(), {}
      numbered(3000, 4):map(function(x, i)
        local result = x * 2 + 1
        if i % 500 == 0 then kept[i] = { x, result } end
        if i % 700 == 0 then collectgarbage() end
        return result
      end)
      for _ = 1, 3 do
        assert.equal(6 * 2 * 16, liveBytes() - before)
        for i, pair in pairs(kept) do
          assert.same({ i, 2 * i + 1, 3 * i + 1 }, { pair[1][1], pair[2][4], (pair[1] + pair[2]):max() })
        end
        numbered(100, 4):map(function(x) return -x end)
      end
      for i in pairs(kept) do
        kept[i] = nil
      end
      assert.equal(before, liveBytes())
    end)

    it("stay good from one entry to the next", function()
      local total
      local sums = numbered(100, 2):map(function(x)
        total = total and total + x or x
        collectgarbage()
        return total
      end)
      assert.same({ 5050, 5050 }, sums[100]:toList())
    end)

    it("give back Lua's memory too, after a long call with the collector stopped", function()
      local pack, before, kept = numbered(20000, 1), liveBytes(), nil
      local heap = collectgarbage "count"
      collectgarbage "stop"
      pack:map(function(x)
        kept = x
        return x * 2 + 1
      end)
      collectgarbage "restart"
      assert.same({ 20001 }, (kept + 1):toList())
      assert.equal(before, liveBytes())
      assert.is_true(collectgarbage "count" - heap < 100, "kilobytes are left")
    end)

    it("give it back as well after many were kept for a while", function()
      local pack, held = numbered(20000, 1), { list = {} }
      liveBytes()
      local heap = collectgarbage "count"
      pack:map(function(x, i)
        held.list[i] = x
        return x
      end)
      liveBytes()
      assert.same({ 20000 }, held.list[20000]:toList())
      held.list = nil
      liveBytes()
      assert.is_true(collectgarbage "count" - heap < 100, "kilobytes are left")
    end)

    it("do not pile up when each entry computes one and drops it", function()
      local pack, base = numbered(1, 2 ^ 18), sp.ones { 2 ^ 18 }
      local copies = {}
      for i = 1, 400 do
        copies[i] = pack[1]
      end
      for _, distance in ipairs { function(x) return x - base end, function(x) return x * 2 end } do
        local before, most = liveBytes(), 0
        sp.TensorPack(copies):map(function(x)
          distance(x):norm()
          most = math.max(most, sp.memory().live - before)
          return x
        end)
        assert.is_true(most < 200 * 2 ^ 20, most .. " bytes")
      end
    end)

    it("make room under a memory limit once the kernel that held them has gone", function()
      local function hold()
        local kept
        numbered(1, 2 ^ 21):map(function(x)
          kept = x
          return x
        end)
        local kernel = sp.kernel(function(y) return kept and y end)
        liveBytes()
        return tostring(kernel)
      end
      liveBytes()
      sp.setMemoryLimit(sp.memory().used + 14 * 2 ^ 20)
      hold()
      assert.equal(0, sp.zeros({ 2 ^ 21 }):max())
    end)

    it("are tensors like any other", function()
      local kept
      numbered(1, 2):map(function(x)
        kept = x
        return x
      end)
      local before = liveBytes()
      assert.is_true(kept == sp.ones { 2 } and sp.ones { 2 } == kept)
      assert.equal(getmetatable(sp.ones { 2 }), getmetatable(kept))
      assert.equal(tostring(sp.ones { 2 }), tostring(kept))
      kept[2] = 5
      assert.same({ 1, 5 }, sp.State({ w = kept }):get("w"):toList())
      kept:free()
      assert.equal(before - 8, liveBytes())
      expect.error("freed", function() kept:sum() end)
    end)

    it("can be used by the finalizer of an object that has held them for a while", function()
      local read
      local function hold()
        local kept
        numbered(3, 2):map(function(x)
          kept = x
          return x
        end)
        liveBytes()
        whenCollected(function() read = kept:toList() end)
      end
      hold()
      liveBytes()
      assert.same({ 3, 3 }, read)
    end)

    it("never come back from a finalizer with another's values", function()
      local back = {}
      collectgarbage "stop"
      numbered(400, 2):map(function(x, i)
        whenCollected(function() back[i] = x end)
        return x
      end)
      collectgarbage "restart"
      liveBytes()
      local others = {}
      numbered(200, 3):map(function(x, i)
        others[i] = x
        return x
      end)
      assert.equal(400, #back)
      for i, x in ipairs(back) do
        local ok, values = pcall(x.toList, x)
        if ok then assert.same({ i, i }, values) end
        if not ok then assert.equal("Tensor (freed)", tostring(x)) end
        x:free()
      end
      assert.equal(200, #others)
    end)
  end)
end

describe("a callback's numbers", function()
  it("are told apart by their kind and sign, however many there are", function()
    local zero = 0.0
    local numbers = { 0, -zero, 1, 1.5, 5e-324, 2 ^ 40 }
    for i = 1, 40 do
      numbers[#numbers + 1] = i % 2 == 0 and i or i / 4
    end
    for _, dtype in ipairs { "i32", "f64" } do
      local x, copies = sp.tensor({ 3, -3 }, dtype), {}
      for i = 1, 2 * #numbers do
        copies[i] = x
      end
      local function scale(y, i) return y * numbers[i % #numbers + 1] end
      local results = sp.TensorPack(copies):map(scale)
      for i = 1, #copies do
        expect.same(scale(x, i), results[i], dtype .. " entry " .. i)
      end
    end
  end)
end)
