local sp = require "statepack"
local support = require "spec.support.file_support"

local refuses = support.refuses

local function bytesOf(text) return sp.fromBytes({ #text }, text, "u8") end

describe("reading", function()
  local state = sp.State {
    { "w", sp.rng(1):normal { 37, 41 } },
    { "half", sp.tensor({ 0.1, 3 }, "f16") },
    { "wide", sp.tensor({ 0.1, -math.huge }, "f64") },
    { "empty", sp.zeros { 0, 2 } },
    { "n", sp.tensor(70001, "i64") },
  }
  local folder, path
  before_each(function()
    folder = support.newFolder()
    path = folder .. "/model"
  end)
  after_each(function() support.removeFolder(folder) end)

  describe("with dtype", function()
    it("casts the floating entries, from any format", function()
      for _, format in ipairs { "safetensors", "npz", "gguf", "pytorch" } do
        state:save(path, { format = format })
        for _, dtype in ipairs { "bf16", "f16", "f32", "f64" } do
          assert.equal(state:to(dtype), (sp.load(path, { dtype = dtype, mmap = dtype == "f16" })))
          assert.equal(state:to(dtype), (sp.decode(support.read(path), { dtype = dtype })))
        end
      end
      for _, name in ipairs { "deflated.npz", "zipped.pt", "legacy.pt", "sharded.safetensors" } do
        local fixture = "spec/fixtures/" .. name
        assert.equal(sp.load(fixture):to "f64", (sp.load(fixture, { dtype = "f64" })))
      end
      refuses("a floating type for dtype", sp.load, path, { dtype = "i32" })
    end)

    it("refuses by name an entry whose finite values would become infinite", function()
      local limits = { f32 = 1e39, bf16 = 1e39, f16 = 65520, f8_e5m2 = 61440, f8_e4m3 = 480 }
      for dtype, limit in pairs(limits) do
        for place = 1, 11 do
          local x = sp.full({ 12 }, limit / 4, "f64")
          x[12] = 0 / 0
          assert.equal(dtype, sp.decode(sp.State({ x = x }):encode(), { dtype = dtype })[1]:dtype())
          x[place] = -limit
          refuses(
            '"x": it has values that are too large for ' .. dtype,
            sp.decode,
            sp.State({ x = x }):encode(),
            { dtype = dtype }
          )
        end
      end
      sp.State({ w = sp.full({ 1, 32 }, 1e6) }):save(path, { format = "gguf", quantize = "q8_0" })
      refuses("too large for f16", sp.transform, path, path, function(x) return x end, { dtype = "f16" })
      local mask = sp.State { ["attn.masked_bias"] = sp.tensor(-1e9) }
      assert.equal(mask:to "f16", (sp.decode(mask:encode(), { dtype = "f16" })))
    end)

    it("refuses 8-bit floats that have scales, whatever reads them", function()
      local plain =
        sp.State { ["fc.weight"] = sp.ones({ 2, 2 }):to "f8_e4m3", ["norm.weight"] = sp.ones { 2 } }
      local scaled, options =
        plain:push(sp.tensor(0.5), "fc.weight_scale"), { dtype = "bf16", only = "weight$" }
      assert.equal(plain:to "bf16", (sp.decode(plain:encode(), options)))
      scaled:save(path)
      refuses('"fc.weight" is quantized', sp.load, path, options)
      refuses("its scales", sp.decode, scaled:encode(), options)
      refuses("its scales", sp.stream, { path }, path, function(x) return x end, options)
      assert.equal(scaled, (sp.load(path)))
      assert.equal(1, #sp.load(path, { dtype = "bf16", only = "^norm" }))
      plain:save(folder .. "/declared/")
      support.write(folder .. "/declared/config.json", '{"quantization_config": {"quant_method": "fp8"}}')
      refuses("quantization_config", sp.load, folder .. "/declared", options)
    end)

    it("keeps tied weights tied", function()
      sp.State({ a = state[1], b = state[1] }):save(path, { format = "pytorch" })
      local loaded = sp.load(path, { dtype = "bf16" })
      loaded:get("a"):fill_(2)
      assert.equal(2, loaded:get("b"):min())
    end)

    it("never holds a whole entry uncast", function()
      sp.State({ sp.ones({ 1 }, "f64"):expand { 2 ^ 22 } }):save(path)
      local limit = sp.memory().limit
      finally(function() sp.setMemoryLimit(limit) end)
      collectgarbage()
      sp.setMemoryLimit(sp.memory().used + 2 ^ 24)
      assert.equal(1, sp.load(path, { dtype = "bf16" })[1]:min())
    end)
  end)

  describe("an entry that cannot be read", function()
    local header = '{"w":{"dtype":"U8","shape":[1],"data_offsets":[0,1]},'
      .. '"packed":{"dtype":"F4","shape":[2,2],"data_offsets":[1,3]}}'
    local readable = sp.State { w = sp.tensor({ 7 }, "u8") }
    local function same(x) return x end
    before_each(function() support.write(path, support.safetensors(header, "\7ab")) end)

    it("fails whatever would read it, by name and kind", function()
      local text = 'entry "packed" is of type F4'
      refuses(text, sp.load, path)
      refuses(text, sp.load, path, { only = "packed", mmap = true })
      refuses(text, sp.decode, support.read(path))
      refuses(text, sp.stream, { path }, path, same)
      refuses(text, sp.transform, path, path, same)
      refuses(text, sp.diff, path, readable)
    end)

    it("is no obstacle once only leaves it out", function()
      assert.same({ readable, {} }, { sp.load(path, { only = "^w" }) })
      sp.stream({ path }, path .. "2", same, { only = "^w" })
      assert.equal(readable, (sp.load(path .. "2")))
      sp.transform(path, path, same, { only = "^w" })
      assert.equal(readable, (sp.load(path)))
    end)

    it("is noted by inspect, in a shard too", function()
      local index =
        support.write(folder .. "/index.json", '{"weight_map": {"w": "model", "packed": "model"}}')
      for _, file in ipairs { path, index } do
        assert.same({ readable:layout(), { ["packed.unreadable"] = "of type F4" } }, { sp.inspect(file) })
      end
    end)
  end)

  describe("decode", function()
    local bytes = state:encode()

    it("takes the length that love.filesystem.read returns after the bytes", function()
      assert.equal(state, (sp.decode(bytes, #bytes)))
      assert.equal(1, #sp.decode(bytes, #bytes, { only = "^n" }))
      refuses("or the length " .. #bytes, sp.decode, bytes, 3)
    end)

    it("gives views of a u8 tensor, which outlive its handle", function()
      for _, format in ipairs { "safetensors", "gguf", "pytorch" } do
        local buffer = bytesOf(state:encode { format = format })
        local decoded = sp.decode(buffer)
        assert.equal(state, decoded)
        decoded:get("n"):fill_(5)
        assert.equal(5, sp.decode(buffer):get("n"):get())
        buffer:free()
        assert.equal(state[1], decoded[1])
      end
    end)

    it("copies what is unaligned, strided, compressed or cast", function()
      local shifted = bytesOf("ab" .. bytes):narrow(1, 3, #bytes)
      local decoded = sp.decode(shifted)
      assert.equal(state, decoded)
      shifted:fill_(0)
      assert.same({ state[1], 0 }, { decoded:get "w", decoded:get("half"):max() })

      assert.equal(state, (sp.decode(sp.stack({ bytesOf(bytes), bytesOf(bytes) }, 2):select(2, 1))))
      assert.equal(state:to "bf16", (sp.decode(bytesOf(bytes), { dtype = "bf16" })))
      local deflated = support.read "spec/fixtures/deflated.npz"
      assert.equal(sp.decode(deflated), (sp.decode(bytesOf(deflated))))
      refuses("a Tensor of u8", sp.decode, sp.ones { 8 })
    end)
  end)

  describe("diff", function()
    it("takes paths, and what load returns", function()
      local other = state:drop("empty"):set("n", sp.tensor(1, "i64"))
      state:save(path)
      other:save(folder .. "/other.gguf")
      local expected = sp.diff(state, other)
      assert.same(expected, sp.diff(path, folder .. "/other.gguf"))
      assert.same(expected, sp.diff(state, folder .. "/other.gguf"))
      assert.same(expected, sp.diff(sp.load(path), sp.load(folder .. "/other.gguf")))
      assert.same({}, sp.diff(path, other:layout()).changed)
      refuses("cannot open", sp.diff, path, folder .. "/absent")
    end)

    it("measures across types", function()
      local function maxAbs(x, y) return sp.diff(sp.State { x }, sp.State { y }).mismatched[1].maxAbs end
      local x = sp.tensor { 1, 257 }
      assert.same({ 1, 0, 256 }, { maxAbs(x, x:to "bf16"), maxAbs(x:to "u16", x), maxAbs(x, x:to "bool") })
      assert.is_nil(maxAbs(x, sp.ones({ 3 }, "f16")))
      local opaque = maxAbs(x, sp.fromBytes({ 2 }, "ab", "f8_e8m0"))
      assert.is_true(opaque ~= opaque)
    end)
  end)
end)
