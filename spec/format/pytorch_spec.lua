local sp = require "statepack"
local support = require "spec.support.file_support"

local refuses, little = support.refuses, support.little

local function text(string) return "X" .. little(#string, 4) .. string end
local function integer(value) return "\138\7" .. little(value, 7) end

local function tuple(list)
  local items = {}
  for i, value in ipairs(list) do
    items[i] = integer(value)
  end
  return "(" .. table.concat(items) .. "t"
end

--- A view of the storage of six bytes that `legacy` can append.
local function tensor(offset, shape, strides)
  local storage = "(" .. text "storage" .. "ctorch\nByteStorage\n" .. text "0" .. text "cpu" .. "K\6NtQ"
  local geometry = integer(offset) .. tuple(shape) .. tuple(strides)
  return "ctorch._utils\n_rebuild_tensor_v2\n(" .. storage .. geometry .. "\137}tR"
end

--- A file from before PyTorch 1.6, around the opcodes of one value.
local function legacy(opcodes)
  local start = "\128\2\138\10\108\252\156\70\249\32\106\168\80\25.\128\2M\233\3.\128\2}.\128\2"
    .. opcodes
    .. "."
  if not opcodes:find "ByteStorage" then return start .. "\128\2]." end
  return start .. "\128\2]" .. text "0" .. "a." .. little(6, 8) .. "\1\2\3\4\5\6"
end

describe("PyTorch files", function()
  for _, name in ipairs { "zipped.pt", "legacy.pt" } do
    local path = "spec/fixtures/" .. name
    local weight = sp.tensor { { 0, 1, 2 }, { 3, 4, 5 } }

    it("flatten to dotted names, with plain values as metadata: " .. name, function()
      local state, metadata = sp.load(path)
      local expected = sp.State {
        { "model.weight", weight },
        { "model.tied", weight },
        { "model.column", sp.tensor { 2, 5 } },
        { "moments.0", sp.tensor({ 1.5 }, "bf16") },
        { "moments.1", sp.tensor({ 65535 }, "u16") },
      }
      assert.equal(expected, state)
      assert.equal(expected, (sp.decode(support.read(path))))
      assert.equal(expected:layout(), (sp.inspect(path)))
      assert.same({
        epoch = 3,
        ["run.lr"] = 0.25,
        ["run.name"] = "é",
        ["run.best"] = -1.5,
        done = false,
        device = "cuda:1",
      }, metadata)
    end)

    it("keep shared storage shared: " .. name, function()
      for _, mmap in ipairs { false, true } do
        local state = sp.load(path, { mmap = mmap })
        state:get("model.column"):fill_(9)
        assert.same({ { 0, 1, 9 }, { 3, 4, 9 } }, state:get("model.tied"):toTable())
        assert.same({ 2, 5 }, sp.load(path, { only = "column", mmap = mmap })[1]:toTable())
      end
    end)
  end

  it("say how much of a cut file is missing", function()
    refuses("cut short: 10 bytes are missing", sp.decode, support.read("spec/fixtures/legacy.pt"):sub(1, -11))
    refuses("cut short", sp.decode, support.read("spec/fixtures/zipped.pt"):sub(1, 900))
  end)

  it("hold views to their storage", function()
    assert.same({ { 2, 4 }, { 3, 5 } }, sp.decode(legacy(tensor(1, { 2, 2 }, { 1, 2 })))[1]:toTable())
    refuses("reaches outside a storage of 6", sp.decode, legacy(tensor(3, { 2, 2 }, { 1, 2 })))
    refuses("reaches outside", sp.decode, legacy(tensor(0, { 2 ^ 40 }, { 2 ^ 40 })))
    refuses("description is corrupt", sp.decode, legacy(tensor(0, { 2, 2 }, { 1 })))
  end)

  it("keep an expanded view small, and refuse a vast one", function()
    assert.same({ 0, 1 }, sp.decode(legacy(tensor(0, { 1000000, 6 }, { 0, 1 })))[1]:strides())
    refuses("the limit for a file of", sp.decode, legacy(tensor(0, { 2 ^ 40 }, { 0 })))
  end)

  it("read integers of any length, and Python 2's dictionaries", function()
    local items = "](](U\1aJ\254\255\255\255e](K\7\138\1\255e](N\138\9" .. ("\0"):rep(8) .. "\1ee"
    local _, metadata = sp.decode(legacy("ccollections\nOrderedDict\n" .. items .. "\133R"))
    assert.same({ a = -2, ["7"] = -1, None = 2 ^ 64 }, metadata)
  end)

  it("name a class that they would need, and say what to save instead", function()
    refuses('"my.models.Net", and statepack runs no code', sp.decode, legacy "cmy.models\nNet\n)\129")
    refuses("torch.save(model.state_dict(), path)", sp.decode, legacy "\140\2my\140\3Net\147")
    refuses("TorchScript", sp.decode, legacy "c__torch__\nNet\n")
    refuses("plain Python pickle", sp.decode, "\128\2}q\0.")
  end)

  it("refuse a value that contains itself, nests too deep, or would blow up", function()
    refuses("contains itself", sp.decode, legacy "]q\0h\0a")
    assert.equal(0, #sp.decode(legacy("N" .. ("\133"):rep(64))))
    refuses("limit of 64 levels", sp.decode, legacy("N" .. ("\133"):rep(65)))
    refuses("limit of 64 levels", sp.decode, legacy("N" .. ("\133"):rep(200000)))
    refuses("past the limit of 4000000 values", sp.decode, legacy("K\1" .. ("q\0h\0\134"):rep(60)))
    refuses("bytes of text", sp.decode, legacy(text(("x"):rep(100000)) .. ("q\0h\0\134"):rep(11)))
  end)

  it("refuse two values that flatten to one name", function()
    local one = tensor(0, {}, {})
    refuses(
      'duplicate name "a.0"',
      sp.decode,
      legacy("}(" .. text "a.0" .. one .. text "a" .. one .. "\133u")
    )
  end)

  it("refuse a malformed pickle", function()
    for opcodes, problem in pairs {
      ["a"] = "too few values",
      ["(\133"] = "too few values",
      ["Nt"] = "no mark",
      ["h\5"] = "a reference to nothing",
      ["Nr\255\255\255\255"] = "a gap in its memo",
      ["}Na"] = "items for what cannot hold them",
      ["}(Nu"] = "items for what cannot hold them",
      ["N)R"] = "a call of what is no class",
      ["NN\147"] = "a bad name",
      ["I1\n"] = "an unsupported opcode",
      ["X\255\255\255\255"] = "past the limit",
      ["NQ"] = "a bad reference to a storage",
      ["})Ns"] = "no string or number",
      ["ctorch\nTensor\n)R"] = "makes no tensor",
    } do
      refuses(problem, sp.decode, legacy(opcodes))
    end
  end)
end)
