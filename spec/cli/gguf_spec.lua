local command = require "spec.support.command"
local gguf = require "spec.support.gguf"
local sp = require "statepack"
local support = require "spec.support.file_support"

local describeWithRocks = command.available and describe or pending

describeWithRocks("converting to GGUF #once", function()
  local folder
  local model = sp.State {
    { "blk.0.ffn_up.weight", sp.rng(1):normal { 4, 32 } },
    { "blk.0.ffn_norm.weight", sp.rng(2):normal { 32 } },
    { "blk.1.ffn_up.weight", sp.rng(3):normal { 4, 32 } },
  }
  local header = {
    ["general.architecture"] = "x",
    ["general.name"] = "tiny",
    ["general.file_type"] = 0,
    ["x.block_count"] = 2,
    ["x.attention.head_count"] = { 3, 5 },
  }

  local function fails(line, ...) command.fails(folder, "statepack convert " .. line, ...) end

  -- The stored types, and the header.
  local function convert(from, options)
    os.remove(folder .. "/out.gguf")
    command.succeeds(folder, ("statepack convert %s out.gguf %s"):format(from, options))
    local entries, metadata = require("statepack.files").describe(folder .. "/out.gguf")
    for i, entry in ipairs(entries) do
      entries[i] = entry.stored or entry.unreadable
    end
    return table.concat(entries, " "), metadata
  end

  before_each(function()
    folder = support.newFolder()
    model:save(folder .. "/q4.gguf", { metadata = header, quantize = "q4_0" })
  end)
  after_each(function() support.removeFolder(folder) end)

  it("copies what it is not asked to change, also blocks that it cannot read", function()
    for _, options in ipairs { "", "--quantize q4_0" } do
      convert("q4.gguf", options)
      assert.equal(support.read(folder .. "/q4.gguf"), support.read(folder .. "/out.gguf"))
    end
    local IQ4_NL, version = 20, gguf.pair("general.quantization_version", 4, "\2\0\0\0")
    local bytes = gguf.file({ version }, { gguf.entry("w", { 1, 32 }, IQ4_NL) }, gguf.pad(("\7"):rep(18)))
    support.write(folder .. "/iq.gguf", bytes)
    convert("iq.gguf", "")
    assert.equal(bytes, support.read(folder .. "/out.gguf"))
    fails("iq.gguf out.gguf --dtype f16", "of type IQ4_NL")
  end)

  it("casts only what llama.cpp takes in any type", function()
    local types, metadata = convert("q4.gguf", "--dtype f16")
    assert.same({ "f16 f32 f16", 1 }, { types, metadata["general.file_type"] })
    assert.equal(model[2], sp.load(folder .. "/out.gguf")[2])
    model:save(folder .. "/bare.gguf")
    assert.equal("Q8_0 f16 Q8_0", (convert("bare.gguf", "--dtype f16 --quantize q8_0")))
    fails("q4.gguf out.gguf --dtype f64", "does not compute with f64")
  end)

  it("states the layers that are left", function()
    local _, metadata = convert("q4.gguf", "--drop '^blk%.0' --rename '^blk%.1' blk.0")
    assert.same({ 1, { 5 } }, { metadata["x.block_count"], metadata["x.attention.head_count"] })
    assert.equal("Q4_0", (convert("q4.gguf", "--only '^blk%.1'")))
    model:push(sp.ones { 4, 32 }, "token_embd.weight"):save(folder .. "/whole.gguf", { metadata = header })
    fails("whole.gguf out.gguf --drop '^blk%.0'", "without a gap")
  end)

  it("sets keys of the header, which keep their types", function()
    local _, metadata = convert(
      "q4.gguf",
      [[--set general.name 7 --set x.block_count null --set general.tags '["a"]' --set y true]]
    )
    assert.same({ "7", { "a" }, true }, { metadata["general.name"], metadata["general.tags"], metadata.y })
    assert.is_nil(metadata["x.block_count"])
    fails("q4.gguf out.gguf --set x.block_count two", "expected a number")
    fails("q4.gguf out.gguf --set x.block_count 1.5", "x.block_count")
    fails("q4.gguf out.gguf --set general.file_type 1", "follows from the entries")
  end)

  it("refuses what would only look like a model", function()
    model:save(folder .. "/hf/", { config = { model_type = "llama" } })
    fails("hf out.gguf", "convert_hf_to_gguf.py")
    command.fails(folder, "statepack average out.gguf hf hf", "convert_hf_to_gguf.py")
    command.succeeds(folder, "statepack convert q4.gguf text.safetensors")
    fails("text.safetensors out.gguf", "start from the GGUF file")
    assert.same({ "hf", "q4.gguf", "text.safetensors" }, support.list(folder))
  end)
end)
