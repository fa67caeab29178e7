local sp = require "statepack"
local support = require "spec.support.file_support"

local refuses, file = support.refuses, support.safetensors

local function entry(name, dtype, shape, first, last)
  return ('"%s":{"dtype":"%s","shape":[%s],"data_offsets":[%s,%s]}'):format(name, dtype, shape, first, last)
end

local function object(...) return "{" .. table.concat({ ... }, ",") .. "}" end

describe("safetensors", function()
  local folder, path
  before_each(function()
    folder = support.newFolder()
    path = folder .. "/a.safetensors"
  end)
  after_each(function() support.removeFolder(folder) end)

  local function assertSurvives(state)
    state:save(path)
    assert.equal(state:encode(), support.read(path))
    assert.equal(state, (sp.load(path)))
    assert.equal(state, (sp.load(path, { mmap = true })))
    assert.equal(state, (sp.decode(state:encode())))
    assert.equal(state:layout(), (sp.inspect(path)))
  end

  it("writes the bytes that the format describes", function()
    local header = object('"__metadata__":{"format":"pt"}', entry("w", "I16", "2", 0, 4))
    local padded = header .. (" "):rep(-#header % 8)
    assert.equal(file(padded, "\1\0\254\255"), sp.State({ w = sp.tensor({ 1, -2 }, "i16") }):encode())
  end)

  it("keeps the order of entries, empty ones included, with names or without", function()
    local tensors =
      { sp.zeros { 0 }, sp.tensor({ 1, 2, 3 }, "u8"), sp.zeros({ 2, 0 }, "i8"), sp.tensor(2.5, "f64") }
    for i = 1, 9 do
      tensors[#tensors + 1] = sp.full({ i }, i, i % 2 == 0 and "f16" or "i32")
    end
    local named = {}
    for i, tensor in ipairs(tensors) do
      named[i] = { "l." .. (i * 5 % 14), tensor }
    end
    assertSurvives(sp.State(named))
    assertSurvives(sp.State(tensors))
    assert.same({ format = "pt" }, select(2, sp.load(path)))
    assert.equal(sp.State(tensors), (sp.decode(sp.TensorPack(tensors):encode())))
  end)

  it("saves a scalar, only empty tensors, and only metadata", function()
    assertSurvives(sp.State { x = sp.tensor(3) })
    assertSurvives(sp.State { a = sp.zeros { 0 }, b = sp.zeros { 0, 4 } })
    assertSurvives(sp.State.empty())
    assert.equal("b", select(2, sp.decode(sp.State.empty():encode { metadata = { a = "b" } })).a)
  end)

  it("keeps every element type bit for bit", function()
    for size, dtypes in pairs {
      "i8 u8 f8_e4m3 f8_e5m2 f8_e8m0",
      "f16 bf16 i16 u16",
      [4] = "f32 i32 u32",
      [8] = "f64 i64 u64 c64",
    } do
      for dtype in dtypes:gmatch "%S+" do
        local bytes = ("\255\127\3"):rep(size)
        local loaded = sp.decode(sp.State({ x = sp.fromBytes({ 3 }, bytes, dtype) }):encode()):get "x"
        assert.same({ dtype, bytes }, { loaded:dtype(), loaded:toBytes() })
      end
    end
    assertSurvives(sp.State { sp.tensor({ true, false }, "bool") })
  end)

  it("keeps names and metadata that look like JSON as text", function()
    local odd = '"},\\ \n\1 é😀'
    local state = sp.State { { odd, sp.ones { 1 } }, { "", sp.ones { 2 } } }
    local loaded, metadata = sp.decode(state:encode { metadata = { [odd] = odd .. "\0" } })
    assert.equal(state, loaded)
    assert.same({ format = "pt", [odd] = odd .. "\0" }, metadata)
  end)

  it("writes metadata in one order, and its numbers and booleans as text", function()
    local up, down = {}, {}
    for i = 1, 16 do
      up["k" .. i], down["k" .. 17 - i] = "v", "v"
    end
    local empty = sp.State.empty()
    assert.equal(empty:encode { metadata = up }, empty:encode { metadata = down })
    assert.matches('"k1":"v","k2":"v","k3"', empty:encode { metadata = down }, 1, true)
    local _, metadata =
      sp.decode(empty:encode { metadata = { n = 3, x = 0.1 + 0.2, on = true, format = "np" } })
    assert.same({ n = "3", x = "0.30000000000000004", on = "true", format = "np" }, metadata)
  end)

  it("saves a view's logical values, and a tied tensor under both names", function()
    local matrix = sp.tensor { { 1, 2, 3 }, { 4, 5, 6 } }
    local loaded = sp.decode(sp.State({ a = matrix, b = matrix, t = matrix:transpose(1, 2) }):encode())
    assert.same({ { 1, 4 }, { 2, 5 }, { 3, 6 } }, loaded:get("t"):toTable())
    assert.equal(matrix, loaded:get "a")
    assert.equal(matrix, loaded:get "b")
  end)

  it("saves a view, and loads an entry, that is too large for one piece", function()
    local wide = sp.arange(2 * 4300000, "i32"):view({ 1, 4300000, 2 }):transpose(2, 3)
    sp.State({ wide = wide }):save(path)
    assert.is_true(sp.load(path):get "wide" == wide)
  end)

  it("refuses what the format cannot hold, before writing", function()
    local function save(name, metadata)
      sp.State({ { name, sp.ones { 1 } } }):save(path, { metadata = metadata })
    end
    refuses('entry 1 "__metadata__": safetensors reserves this name', save, "__metadata__")
    refuses("not valid UTF-8", save, "caf\233")
    refuses("zero byte", save, "a\0b")
    refuses('metadata "k": the text is not valid UTF-8', save, "a", { k = "\255" })
    refuses("reserved", save, "a", { ["statepack.unnamed"] = "true" })
    refuses('metadata "k": expected a string, number, boolean or list, got ', save, "a", { k = print })
    refuses("a string as a key", save, "a", { "v" })
    assert.same({}, support.list(folder))
  end)

  it("loads unaligned tensors, unpadded headers, unknown fields and null metadata", function()
    local extra = '"b":{"note":[{}],"data_offsets":[1,5],"shape":[],"dtype":"F32"}'
    for _, metadata in ipairs { "null", "{}" } do
      for spaces = 0, 3 do
        local header = object(extra, '"__metadata__":' .. metadata, entry("a", "U8", "1", 0, 1))
          .. (" "):rep(spaces)
        support.write(path, file(header, "\7\0\0\192\63"))
        local expected = sp.State { { "b", sp.tensor(1.5) }, { "a", sp.tensor({ 7 }, "u8") } }
        assert.same({ expected, {} }, { sp.load(path) })
        assert.equal(expected, (sp.load(path, { mmap = true })))
      end
    end
  end)

  it("is recognised when its header's length looks like another format", function()
    for _, length in ipairs { 0x7B, 0x0280, 0x8B1F, 0x3C } do
      assert.equal(sp.State.empty(), (sp.decode(file("{}" .. (" "):rep(length - 2)))))
    end
  end)

  it("refuses a header that does not describe its data exactly", function()
    local a = entry("a", "U8", "2", 0, 2)
    for _, case in ipairs {
      { 'entry "b": there is a hole of 1 bytes', object(a, entry("b", "U8", "1", 3, 4)), "1234" },
      { 'entry "b": its data overlaps that of "a"', object(a, entry("b", "U8", "2", 1, 3)), "123" },
      { "1 bytes follow the last entry", object(a), "123" },
      { "duplicate object key", object(a, a), "12" },
      { 'metadata "shape" is not a string', object(entry("__metadata__", "U8", "1", 0, 1)), "1" },
      { "__metadata__ is not an object", '{"__metadata__":3}' },
      { "f32 [2] takes 8 bytes, but its offsets give 2", object(entry("a", "F32", "2", 0, 2)), "12" },
      { 'entry "a" is of type F4', object(entry("a", "F4", "2", 0, 1)), "1" },
      { "whole numbers", object(entry("a", "U8", "-1", 0, 0)) },
      { "whole numbers", object(entry("a", "U8", "1.5", 0, 0)) },
      { "too large", object(entry("a", "U8", "4294967296,4294967296", 0, 0)) },
      { "past the limit of 32", object(entry("a", "U8", ("1,"):rep(32) .. "1", 0, 1)), "1" },
      { "is not a range", object(entry("a", "U8", "0", 2, 1)), "12" },
      { "is not a range", object(entry("a", "U8", "0", 0, "9223372036854775807")) },
      { 'a list for "data_offsets"', '{"a":{}}' },
      { 'a string for "dtype"', '{"a":{"data_offsets":[0,0]}}' },
      { "an object that describes a tensor", '{"a":1}' },
      { "not valid JSON", '{"a"' },
      { "not valid JSON", '{"\255":1}' },
      { "not a JSON object", " []" },
    } do
      refuses(case[1], sp.decode, file(case[2], case[3]))
    end
  end)

  it("says how much of a cut file is missing", function()
    local bytes = sp.State({ a = sp.ones { 100 }, b = sp.ones { 100 } }):encode()
    refuses("cut short: 500 bytes are missing", sp.load, support.write(path, bytes:sub(1, -501)))
    refuses("cut short: 1 byte is missing", sp.inspect, support.write(path, bytes:sub(1, -2)))
    for length = 1, #bytes - 800 do
      refuses("cut short", sp.decode, bytes:sub(1, length))
    end
  end)

  it("refuses a header past its limits without allocating for it", function()
    local limit = sp.memory().limit
    finally(function() sp.setMemoryLimit(limit) end)
    collectgarbage()
    sp.setMemoryLimit(sp.memory().used + 2 ^ 26)
    refuses("100000001 bytes is past the limit of 100000000", sp.decode, support.little(100000001, 8) .. "{}")
    refuses("past the limit of 100000000", sp.decode, ("\255"):rep(8) .. "{}")
    refuses("nests past the limit of 64", sp.decode, file('{"a":' .. ("["):rep(100000)))
    refuses("entries past the limit of 1000000", sp.decode, file("{" .. ('"a":{},'):rep(1000001) .. "}"))
    refuses("past the limit of 2 GiB", sp.decode, file('{"a":[' .. ("{},"):rep(7000000) .. "{}]}"))
    refuses("memory limit", sp.decode, file('{"a":[' .. ("{},"):rep(1000000) .. "{}]}"))
  end)
end)
