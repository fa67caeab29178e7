local gguf = require "spec.support.gguf"
local sp = require "statepack"
local support = require "spec.support.file_support"

local refuses, little = support.refuses, support.little
local F32, Q4_0, Q8_0, IQ4_NL = 0, 2, 8, 20
local U8, U16, U32, I32, FLOAT, BOOL, STRING, LIST, U64, I64, DOUBLE = 0, 2, 4, 5, 6, 7, 8, 9, 10, 11, 12
local HALF = "\0\56" -- 0.5 as f16

local function encode(state, options)
  options = options or {}
  options.format = "gguf"
  return state:encode(options)
end

local function withMetadata(metadata, types)
  return encode(sp.State {}, { metadata = metadata, metadataTypes = types })
end

--- What a block of these values loads as, to the rounding of its scale.
local quantized = {}

function quantized.q8_0(block)
  local max = 0
  for _, x in ipairs(block) do
    max = math.max(max, math.abs(x))
  end
  return max / 127, -127, 127
end

function quantized.q4_0(block)
  local extreme = 0
  for _, x in ipairs(block) do
    if math.abs(x) > math.abs(extreme) then extreme = x end
  end
  return extreme / -8, -8, 7
end

describe("GGUF", function()
  local folder, path
  before_each(function()
    folder = support.newFolder()
    path = folder .. "/model.gguf"
  end)
  after_each(function() support.removeFolder(folder) end)

  local function stored()
    local types = {}
    for i, entry in ipairs((require("statepack.files").describe(path))) do
      types[i] = entry.stored
    end
    return table.concat(types, " ")
  end

  it("stores sizes from the last to the first, and pads each entry", function()
    local state = sp.State { { "w", sp.arange(6, "f32"):view { 2, 3 } }, { "s", sp.tensor(1.5) } }
    local values = gguf.pad(state[1]:toBytes()) .. gguf.pad(state[2]:toBytes())
    local bytes = gguf.file({}, { gguf.entry("w", { 2, 3 }, F32), gguf.entry("s", {}, F32, 32) }, values)
    assert.equal(bytes, encode(state))
    assert.equal(state, (sp.decode(bytes)))
  end)

  it("keeps each type that it has, views, empty entries and entries without names", function()
    local list = { sp.zeros { 0, 2 } }
    for _, dtype in ipairs { "f64", "f32", "f16", "bf16", "i64", "i32", "i16", "i8" } do
      list[#list + 1] = sp.arange(15):view({ 3, 5 }):to(dtype):transpose(1, 2)
    end
    local state = sp.State(list):save(path)
    for _, mmap in ipairs { false, true } do
      local loaded, metadata = sp.load(path, { mmap = mmap })
      assert.equal(state, loaded)
      assert.same({}, metadata)
    end
    refuses('"m": GGUF has no type for bool', encode, sp.State { m = sp.ones({ 1 }, "bool") })
    refuses("UTF-8", encode, sp.State { ["\255"] = sp.ones { 1 } })
  end)

  it("is not written where ggml could not open it", function()
    local largest = sp.State { [("n"):rep(63)] = sp.ones { 1, 2, 1, 2 } }
    assert.equal(largest, (sp.decode(encode(largest))))
    refuses("past ggml's limit of 63 bytes", encode, sp.State { [("n"):rep(64)] = sp.ones { 1 } })
    refuses("the rank 5 is past ggml's limit of 4", encode, sp.State { sp.ones { 1, 1, 1, 1, 1 } })
    refuses("limit of 63", sp.transform, largest, path, function(x, name) return { { name .. "n", x } } end)
    refuses("an empty key", withMetadata, { [""] = 1 })
    refuses("a list of lists", withMetadata, { k = { { 1 } } })
    refuses(
      "its type is not u32",
      withMetadata,
      { ["general.alignment"] = 64 },
      { ["general.alignment"] = "u64" }
    )
  end)

  describe("that names its architecture", function()
    local model = sp.State {
      { "token_embd.weight", sp.ones { 4, 32 } },
      { "position_embd.weight", sp.ones { 64, 32 } },
      { "blk.0.attn_q.weight", sp.ones { 2, 32 } },
      { "blk.0.attn_q.bias", sp.ones { 32 } },
      { "blk.0.ffn_gate_inp.weight", sp.ones { 2, 32 } },
      { "blk.0.ssm_a", sp.ones { 2, 32 } },
      { "cls.output.weight", sp.ones { 1, 32 } },
      { "v.patch_embd.weight", sp.ones { 2, 32 } },
    }
    local function save(state, quantize)
      state:save(
        path,
        { quantize = quantize, metadata = { ["general.architecture"] = "x", ["general.file_type"] = 15 } }
      )
      local _, metadata = sp.inspect(path)
      assert.equal(model, sp.load(path):to "f32")
      return { stored(), metadata["general.file_type"], metadata["general.quantization_version"] }
    end

    it("spares what llama-quantize does, and states what it holds", function()
      assert.same({ "f32 f32 f32 f32 f32 f32 f32 f32", 0 }, save(model))
      assert.same({ "Q4_0 f32 Q4_0 f32 f32 f32 f32 f32", 2, 2 }, save(model, "q4_0"))
      assert.same(
        { "f32 f32 Q4_0 f32 f32 f32 f32 f32", 0, 2 },
        save(model, function(_, name) return name == "blk.0.attn_q.weight" and "q4_0" end)
      )
    end)

    it("widens the halves that llama.cpp needs as f32", function()
      assert.same({ "f16 f32 f16 f32 f32 f32 f32 f16", 1 }, save(model:to "f16"))
      assert.same({ "bf16 f32 bf16 f32 f32 f32 f32 bf16", 32 }, save(model:to "bf16"))
      refuses("llama.cpp does not compute with f64", save, model:to "f64")
      refuses("has no rows", save, sp.State { w = sp.ones { 0, 2 } })
    end)
  end)

  it("loads blocks as f32", function()
    local bytes = "\255\128" .. ("\3"):rep(30)
    local nibbles = "\15\128" .. ("\136"):rep(14)
    local entries = { gguf.entry("a", { 1, 32 }, Q8_0), gguf.entry("b", { 32 }, Q4_0, 64) }
    support.write(path, gguf.file({}, entries, gguf.pad(HALF .. bytes) .. HALF .. nibbles))
    local state = sp.load(path, { mmap = true })
    assert.same({ -0.5, -64, 1.5 }, state[1][1]:narrow(1, 1, 3):toTable())
    assert.same({ 3.5, -4, -4, 0 }, state[2]:take(1, { 1, 2, 17, 18 }):toTable())
    assert.equal(state:layout(), (sp.inspect(path)))
    assert.equal(state:to "f16", (sp.load(path, { dtype = "f16" })))
    refuses(
      "Q8_0 needs rows of a multiple of 32",
      sp.decode,
      gguf.file({}, { gguf.entry("a", { 32, 3 }, Q8_0) })
    )
  end)

  for name, parameters in pairs(quantized) do
    it("rounds to the nearest step of " .. name, function()
      local x = sp.rng(1):normal({ 96, 37 }):to("bf16"):transpose(1, 2)
      local loaded = sp.decode(encode(sp.State { x }, { quantize = name }))[1]
      assert.same({ "f32", { 37, 96 } }, { loaded:dtype(), loaded:shape() })
      local got = loaded:view({ 111, 32 }):toTable()
      for b, block in ipairs(x:reshape({ 111, 32 }):toTable()) do
        local step, min, max = parameters(block)
        for i, value in ipairs(block) do
          local nearest = math.min(math.max(value / step, min), max)
          assert(math.abs(got[b][i] / step - nearest) <= 0.5 + math.abs(nearest) / 2000)
        end
      end
    end)
  end

  describe("quantize", function()
    local state = sp.State {
      { "matrix", sp.ones({ 2, 64 }, "f16") },
      { "row", sp.ones({ 64 }, "f16") },
      { "ragged", sp.ones({ 32, 3 }, "f16") },
      { "ids", sp.ones({ 2, 32 }, "i32") },
    }

    it("by name applies to floating matrices whose rows are whole blocks", function()
      state:save(path, { quantize = "q4_0" })
      assert.equal("Q4_0 f16 f16 i32", stored())
      sp.stream({ state }, path, function(x) return x end, { quantize = "Q8_0" })
      assert.equal("Q8_0 f16 f16 i32", stored())
    end)

    it("by function applies wherever that says", function()
      local function choose(x, name) return name == "row" and "q4_0" or x:isSize { 2, 64 } and "q8_0" end
      state:save(path, { quantize = choose })
      assert.equal("Q8_0 Q4_0 f16 i32", stored())
      local saved = support.read(path)
      sp.transform(state, path, function(x) return x end, { quantize = choose })
      assert.equal(saved, support.read(path))
    end)

    it("refuses what blocks cannot hold, and leaves the old file", function()
      state:save(path)
      local function save(text, container, quantize, to)
        refuses(text, container.save, container, to or path, { quantize = quantize })
      end
      save('"ragged": Q8_0 needs rows of a multiple of 32', state, function() return "q8_0" end)
      save('"ids": Q8_0 needs floating values', state:filter "ids", function() return "q8_0" end)
      save('entry "matrix": expected quantize to return', state, function() return 8 end)
      save('cannot quantize to "q4_k" (the types are q8_0, q4_0)', state, "q4_k")
      save("quantize is for GGUF files", state, "q8_0", folder .. "/model.safetensors")
      for _, value in ipairs { 0 / 0, math.huge, -1e8 } do
        for _, name in ipairs { "q8_0", "q4_0" } do
          save("cannot hold NaN, infinity", sp.State { sp.ones({ 40, 32 }):set_(37, 9, value) }, name)
        end
      end
      assert.same({ "model.gguf" }, support.list(folder))
      assert.equal(state, (sp.load(path)))
    end)
  end)

  describe("metadata", function()
    it("gives a new value the type that llama.cpp expects of it", function()
      for _, case in ipairs {
        { 7, U32, little(7, 4) },
        { -1, I32, "\255\255\255\255" },
        { 2 ^ 40 + 0.5, FLOAT, "\0\0\128\83" },
        { math.floor(2 ^ 40), I64, little(2 ^ 40, 8) },
        { 2 ^ 1000, DOUBLE, "\0\0\0\0\0\0\112\126" },
        { true, BOOL, "\1" },
        { "a\0b", STRING, gguf.string "a\0b" },
        { { 1, 2 }, LIST, gguf.list(I32, 2, little(1, 4) .. little(2, 4)) },
        { { 0, 0.5 }, LIST, gguf.list(FLOAT, 2, "\0\0\0\0\0\0\0\63") },
        { {}, LIST, gguf.list(STRING, 0, "") },
      } do
        assert.equal(gguf.file({ gguf.pair("k", case[2], case[3]) }, {}), withMetadata { k = case[1] })
      end
    end)

    it("keeps its types from load to save, also of values that have changed", function()
      local function file(a, d)
        return gguf.file({
          gguf.pair("a", U16, little(a, 2)),
          gguf.pair("b", LIST, gguf.list(U8, 0, "")),
          gguf.pair("c", U64, "\253" .. ("\255"):rep(7)),
          d,
          gguf.pair("e", FLOAT, "\0\0\128\63"),
        }, {})
      end
      local _, metadata = sp.decode(file(5, gguf.pair("d", U8, "\1")))
      assert.same(
        { a = 5, b = {}, c = 2 ^ 64, ["c.digits"] = "18446744073709551613", d = 1, e = 1 },
        metadata
      )
      metadata.a, metadata.d = 6, "text"
      assert.equal(file(6, gguf.pair("d", STRING, gguf.string "text")), withMetadata(metadata))
      metadata.a = 70000
      refuses('metadata "a": u16 cannot hold 70000', withMetadata, metadata)
      assert.equal(70000, select(2, sp.decode(withMetadata(metadata, { a = "u32" }))).a)
    end)

    it("takes types by name", function()
      local expected = { gguf.pair("a", FLOAT, "\0\0\128\63"), gguf.pair("b", LIST, gguf.list(U8, 1, "\2")) }
      assert.equal(gguf.file(expected, {}), withMetadata({ a = 1, b = { 2 } }, { a = "f32", b = "u8" }))
      refuses('the key "b", which the metadata lacks', withMetadata, { a = 1 }, { b = "u8" })
      refuses("u8 cannot hold a string", withMetadata, { a = "1" }, { a = "u8" })
      refuses("its type is string", withMetadata, { a = 1 }, { a = "string" })
      refuses("cannot have the type f16", withMetadata, { a = 1 }, { a = "f16" })
      refuses("metadataTypes is for GGUF files", sp.State({}).encode, sp.State {}, { metadataTypes = {} })
    end)

    it("refuses mixed lists, other tables and cycles", function()
      local cycle = {}
      cycle[1] = cycle
      refuses("cannot have both a number and a string", withMetadata, { a = { 1, "b" } })
      refuses('metadata "a": expected a string, number, boolean or list', withMetadata, { a = { b = 1 } })
      refuses("past the limit of 64 levels", withMetadata, { a = cycle })
    end)

    it("aligns values as general.alignment says", function()
      local state = sp.State { a = sp.ones { 1 }, b = sp.ones { 1 } }
      local bytes = encode(state, { metadata = { ["general.alignment"] = 512 } })
      assert.same({ 1536, state[1]:toBytes() }, { #bytes, bytes:sub(1025, 1028) })
      assert.equal(state, (sp.decode(bytes)))
      refuses("power of two", withMetadata, { ["general.alignment"] = 24 })
    end)

    it("goes to safetensors with its lists as JSON text", function()
      local metadata = { list = { 1, 0.1, -math.huge }, nested = { { 'a"\n' }, {}, { true } } }
      local _, loaded = sp.decode(sp.State({}):encode { metadata = metadata })
      assert.same({ format = "pt", list = "[1,0.1,-Infinity]", nested = '[["a\\"\\n"],[],[true]]' }, loaded)
    end)
  end)

  it("refuses other blocks by name, unless only leaves them out", function()
    local entries =
      { gguf.entry("w", { 1 }, F32), gguf.entry("iq", { 32 }, IQ4_NL, 32), gguf.entry("new", {}, 99, 64) }
    support.write(path, gguf.file({}, entries, ("\0"):rep(96)))
    refuses('entry "iq" is of type IQ4_NL', sp.load, path)
    assert.equal(sp.State { w = sp.zeros { 1 } }, (sp.load(path, { only = "^w" })))
    assert.same(
      { ["iq.unreadable"] = "of type IQ4_NL", ["new.unreadable"] = "of type 99" },
      (select(2, sp.inspect(path)))
    )
  end)

  it("loads all the parts of a split model from the first", function()
    local function part(i)
      local pairs =
        { gguf.pair("split.no", U16, little(i - 1, 2)), gguf.pair("split.count", U16, little(2, 2)) }
      return gguf.file(pairs, { gguf.entry("t" .. i, {}, F32) }, sp.tensor(i):toBytes())
    end
    local first, second =
      support.write(folder .. "/m-00001-of-00002.gguf", part(1)), folder .. "/m-00002-of-00002.gguf"
    refuses('part "m-00002-of-00002.gguf": cannot open', sp.load, first)
    support.write(second, part(3))
    refuses("part 2 of 2", sp.load, first)
    support.write(second, part(2))
    assert.same({ sp.State { t1 = sp.tensor(1), t2 = sp.tensor(2) }, {} }, { sp.load(first) })
    assert.equal(2, #sp.load(folder))
    refuses("must end in -00001-of-00002.gguf", sp.load, support.write(path, part(1)))
    refuses("part 2 of 2 of a split model; give the path of the first", sp.load, second)
    refuses("first of several parts", sp.decode, part(1))
  end)

  it("says what is wrong with a file", function()
    local one = gguf.entry("w", { 1 }, F32)
    for text, bytes in pairs {
      ["version 1,"] = "GGUF\1\0\0\0" .. ("\0"):rep(16),
      ["big-endian"] = "GGUF\0\0\0\3" .. ("\0"):rep(16),
      ["cut short: 2 bytes are missing"] = gguf.file({}, { one }, "ab"),
      ['"w"'] = gguf.file({}, { one, one }, "abcd"),
      ["no value has the type 13"] = gguf.file({ gguf.pair("k", 13, "") }, {}),
      ["past the limit of 5000000"] = gguf.file({ gguf.pair("k", LIST, gguf.list(U8, 2 ^ 50, "")) }, {}),
      ["past the limit of 100000000"] = gguf.file({ gguf.pair("k", STRING, little(2 ^ 50, 8)) }, {}),
      ["past the limit of 1000000"] = "GGUF\3\0\0\0" .. little(2 ^ 40, 8) .. little(0, 8),
    } do
      refuses(text, sp.decode, bytes)
    end
  end)
end)
