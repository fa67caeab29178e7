local formats = require "spec.support.formats"
local sp = require "statepack"

local function prints(value, lines) assert.equal(table.concat(lines, "\n"), tostring(value)) end

describe("printing", function()
  it("shows a tensor's type, shape and values", function()
    prints(sp.tensor(0.1), { "Tensor f32 [] 0.1" })
    prints(sp.tensor { true, false }, { "Tensor bool [2] [true, false]" })
    prints(sp.tensor { math.huge, -math.huge, formats.NAN }, { "Tensor f32 [3] [inf, -inf, nan]" })
    prints(sp.zeros { 0 }, { "Tensor f32 [0] []" })
    prints(sp.fromBytes({ 1 }, ("\255"):rep(8), "u64"), { "Tensor u64 [1] [18446744073709551615]" })
    prints(sp.fromBytes({ 1 }, "\127", "f8_e8m0"), { "Tensor f8_e8m0 [1] [0x7f]" })
  end)

  it("aligns columns, and sets planes apart", function()
    prints(sp.tensor({ { 1, -20 }, { 3, 4 } }, "i8"), { "Tensor i8 [2,2]", "[[  1, -20],", " [  3,   4]]" })
    prints(sp.arange(4):view { 2, 1, 2 }, { "Tensor f32 [2,1,2]", "[[[0, 1]],", "", " [[2, 3]]]" })
  end)

  it("abridges a large tensor, at any rank", function()
    prints(sp.arange(1000), { "Tensor f32 [1000] [0, 1, 2, ..., 997, 998, 999]" })
    local shape = {}
    for d = 1, 32 do
      shape[d] = 2
      assert.is_true(#tostring(sp.tensor(1):expand(shape)) < 20000)
    end
  end)

  it("lists a container's entries, with a glimpse of each", function()
    local state = sp.State { { "weight", sp.arange(100) }, { "n", sp.tensor(3, "i64") } }
    prints(state, {
      "State, 2 entries",
      "  1  weight  f32  [100]  [0, 1, 2, ..., 97, 98, 99]",
      "  2  n       i64  []     3",
    })
    prints(state:layout(), { "Layout, 2 entries", "  1  weight  f32  [100]", "  2  n       i64  []" })
    prints(sp.TensorPack { sp.ones { 2, 1 } }, { "TensorPack, 1 entry", "  1  f32  [2,1]  [[1], [1]]" })
    prints(sp.State({ sp.tensor(1) }):split(0), {
      "Partition",
      "  left: State, 0 entries",
      "  right: State, 1 entry",
      "    1  f32  []  1",
    })
  end)

  it("keeps a name's control characters out of a listing", function()
    local listing = tostring(sp.State { ["a\n\27[2J\0b"] = sp.tensor(1) })
    assert.equal(1, select(2, listing:gsub("%c", "")))
  end)

  it("describes what has been freed", function()
    for name, value in pairs { Tensor = sp.empty(), State = sp.State.empty(), Storage = sp.Storage(1) } do
      value:free()
      prints(value, { name .. " (freed)" })
    end
  end)
end)
