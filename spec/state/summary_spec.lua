local sp = require "statepack"

local function lines(text)
  local list = {}
  for line in text:gmatch "[^\n]+" do
    list[#list + 1] = line
  end
  return list
end

local function cells(tensor)
  local list = {}
  for cell in lines(sp.State({ t = tensor }):summary())[2]:gmatch "[^ ]+" do
    list[#list + 1] = cell
  end
  return list
end

describe("summary", function()
  it("lines up a row for each entry, and gives totals", function()
    local state = sp.State {
      { "größe", sp.tensor { { 0, 0, 0, 0 }, { 5.5, 5.5, 12, 0 / 0 } } },
      { "steps", sp.tensor(123456, "i64") },
      { "ramp", sp.arange(1200, "f16") },
    }
    assert.same({
      "name   type  shape     bytes     min    mean     max    std  NaN  inf  histogram",
      "größe  f32   [2,4]      32 B       0   3.286      12  4.636    1    0  █    ▄     ▂",
      "steps  i64   []          8 B  123456  123456  123456      -    0    0  constant",
      "ramp   f16   [1200]  2.3 KiB       0   599.5    1199  346.6    0    0  ████████████",
      "total: 3 entries, 1,209 values, 2.4 KiB, 1 NaN, 0 inf",
    }, lines(state:summary()))
  end)

  it("describes the finite values, and counts the rest", function()
    local t = sp.full({ 300, 1000 }, 2):set_(1, 1, -math.huge):set_(200, 1, 0 / 0):set_(300, 999, math.huge)
    t:set_(150, 5, -1):set_(299, 5, 5)
    assert.same(
      { "t", "f32", "[1000,300]", "1.1", "MiB", "-1", "2", "5", "0.007746", "1", "2", "▁", "█", "▁" },
      cells(t:transpose(1, 2))
    )
    assert.same(
      { "t", "f32", "[2]", "8", "B", "-", "-", "-", "-", "2", "0", "-" },
      cells(sp.full({ 2 }, 0 / 0))
    )
    assert.same({ "t", "f32", "[0]", "0", "B", "-", "-", "-", "-", "0", "0", "-" }, cells(sp.zeros { 0 }))
  end)

  it(
    "spans the whole range of f64",
    function()
      assert.same(
        { "t", "f64", "[2]", "16", "B", "-1e+308", "0", "1e+308", "inf", "0", "0", "█", "█" },
        cells(sp.tensor({ -1e308, 1e308 }, "f64"))
      )
    end
  )

  it("takes every type", function()
    for dtype in ("f64 f32 f16 bf16 i64 i32 i16 i8 u8 bool u16 u32 u64 f8_e4m3 f8_e5m2"):gmatch "%S+" do
      local row = cells(sp.tensor({ 0, 1, 1, 1 }):to(dtype))
      assert.same({ dtype, "0", "0.75", "1", "0.5" }, { row[2], row[6], row[7], row[8], row[9] })
    end
    assert.same(
      { "t", "c64", "[1]", "8", "B", "-", "-", "-", "-", "-", "-", "-" },
      cells(sp.fromBytes({ 1 }, "12345678", "c64"))
    )
  end)

  it("keeps a name on its line, and out of the terminal's controls", function()
    local text = sp.State({ ["a\nb\r\27[2J\0%s"] = sp.ones { 1 } }):summary()
    assert.equal(3, #lines(text))
    assert.is_nil(text:gsub("\n", ""):find "%c")
    assert.truthy(text:find("%s", 1, true))
  end)

  it("numbers entries that have no names, and takes an empty State", function()
    assert.matches("^2 ", lines(sp.State({ sp.ones { 1 }, sp.ones { 1 } }):summary())[3])
    assert.equal("total: 0 entries, 0 values, 0 B, 0 NaN, 0 inf", lines(sp.State.empty():summary())[2])
  end)
end)
