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

local function metadataOf(opcodes) return (select(2, sp.decode(legacy(opcodes)))) end

local grid = sp.tensor({ { 0, 100, 200 }, { 300, 400, 500 } }, "i16")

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

  it(
    "let an empty view start anywhere",
    function() assert.same({ 0, 2 }, sp.decode(legacy(tensor(100, { 0, 2 }, { 5, 1 })))[1]:shape()) end
  )

  it("read integers of any length, and Python 2's dictionaries", function()
    local items = "](](U\1aJ\254\255\255\255e](K\7\138\1\255e](N\138\9" .. ("\0"):rep(8) .. "\1e"
    items = items .. "](U\1b\138\9" .. ("\0"):rep(8) .. "\255e](U\1cI-5000000000\nee"
    assert.same({
      a = -2,
      ["7"] = -1,
      None = 2 ^ 64,
      ["None.digits"] = "18446744073709551616",
      b = -2 ^ 64,
      ["b.digits"] = "-18446744073709551616",
      c = -5000000000,
    }, metadataOf("ccollections\nOrderedDict\n" .. items .. "\133R"))
    assert.same({ [""] = math.huge }, metadataOf("\139" .. little(513, 4) .. ("\1"):rep(513)))
  end)

  it("take foreign objects as data, and give a module's state_dict", function()
    local state, metadata = sp.load("spec/fixtures/objects.pt", { only = "^[mg]" })
    local expected = sp.State {
      { "model.weight", sp.tensor { 1, 2 } },
      { "model.count", sp.tensor(7, "i64") },
      { "grid", grid:transpose(1, 2) },
    }
    assert.equal(expected, state)
    for key, value in pairs {
      ["args.__class__"] = "argparse.Namespace",
      ["args.lr"] = 0.5,
      ["args.out"] = "/runs/a",
      ["args.stage"] = 3,
      ["args.stage.__class__"] = "__main__.Stage",
      ["args.seed.digits"] = "18446744073709551617",
      ["args.parent.__class__"] = "argparse.Namespace",
      ["model.width"] = 2,
      ["model.cache.__class__"] = "torch.Tensor",
      ["model.mask.__class__"] = "torch.Tensor",
      ["(1, 'a')"] = 4,
    } do
      assert.equal(value, metadata[key], key)
    end
    assert.is_nil(metadata["args.parent.lr"])
  end)

  it("read NumPy's arrays as Python 2 pickles them", function()
    local dtype = "cnumpy\ndtype\nU\2i2\133R(K\3U\1>tb"
    local array = "cnumpy.core.multiarray\n_reconstruct\n)R(K\1K\2\133" .. dtype .. "\137U\4\0\1\255\254tb"
    assert.equal(sp.tensor({ 1, -2 }, "i16"), sp.decode(legacy(array))[1])
  end)

  it("name every part of an object", function()
    local parts = "(K\1e(" .. text "k" .. "K\2uN}" .. text "slot" .. "K\3s\134b"
    assert.same(
      { __class__ = "m.C", ["0"] = 1, k = 2, ["args.0"] = 9, slot = 3 },
      metadataOf("cm\nC\nK\9\133R" .. parts)
    )
    assert.same({ __class__ = "m.C", ["0"] = 1, ["1"] = 2 }, metadataOf "(cm\nC\noK\1K\2\134b")
    assert.same({ __class__ = "m.C", k = 1 }, metadataOf("cm\nC\n)}" .. text "k" .. "K\1s\146"))
  end)

  it("keep no metadata that would stop a load, or a save", function()
    local items = "K\1K\1" .. text "1" .. "K\2" .. text "raw" .. "U\1\255" .. text "a\0" .. "K\3"
    assert.same({ ["1"] = 1 }, metadataOf("}(" .. items .. "u"))
  end)

  it("refuse weights that they cannot read, unless those are left out", function()
    refuses('entry "sparse" is a sparse tensor', sp.load, "spec/fixtures/objects.pt")
    assert.equal("a sparse tensor", select(2, sp.inspect "spec/fixtures/objects.pt")["sparse.unreadable"])
    refuses('made by "torch._utils._rebuild_new"', sp.decode, legacy "ctorch._utils\n_rebuild_new\n)R")
  end)

  it("give a TorchScript module's state_dict", function()
    local state, metadata = sp.load "spec/fixtures/script.pt"
    assert.same({ "weight", "count", "inner.weight", "inner.count" }, state:names())
    assert.same({ 1, 2 }, state:get("inner.weight"):toTable())
    assert.equal("torch.Tensor", metadata["inner.cache.__class__"])
  end)

  it("may be plain pickles, if those hold weights", function()
    assert.equal(sp.State { grid = grid, w = sp.tensor { 1, 2 } }, (sp.load "spec/fixtures/plain.pkl"))
    refuses("plain Python pickle", sp.decode, "\128\2}q\0.")
  end)

  it("may be members of a zip archive", function()
    local expected = sp.State {
      { "policy.w", sp.tensor { 1, 2 } },
      { "critic", sp.tensor(7, "i64") },
      { "objects.grid", grid },
    }
    local path = "spec/fixtures/agent.zip"
    assert.same({ expected, { ["policy.step"] = 3, data = "{}" } }, { sp.load(path) })
    assert.equal(expected, (sp.load(path, { mmap = true })))
    assert.equal(expected, (sp.decode(support.read(path))))
  end)

  it("give the settings that Stable-Baselines3 zips beside them", function()
    local _, metadata = sp.load "spec/fixtures/settings.zip"
    assert.matches('^{"gamma": 0.99, ', metadata.data)
    metadata.data = nil
    assert.same({
      ["data.gamma"] = 0.99,
      ["data.max_grad_norm"] = math.huge,
      ["data.use_sde"] = false,
      ["data.policy_kwargs.net_arch.0"] = 64,
      ["data.policy_kwargs.net_arch.1"] = 32,
      ["data.action_space.:type:"] = "Discrete",
    }, metadata)
  end)

  it("have protocol 1's integers, but not protocol 0", function()
    assert.same(
      { ["0"] = true, ["1"] = -2 ^ 40, ["2"] = -2 ^ 70, ["2.digits"] = "-1180591620717411303425" },
      metadataOf "(I01\nL-1099511627776L\nL-1180591620717411303425L\nt"
    )
    refuses("has protocol 0", sp.decode, legacy "(dp0\n")
  end)

  it("tell whether they hold more than a save would write", function()
    local function isNested(name)
      return (select(4, require("statepack.files").describe("spec/fixtures/" .. name)))
    end
    assert.same({ false, false }, { isNested "named.pt", isNested "named.npz" })
    assert.same({ true, true, true }, { isNested "zipped.pt", isNested "script.pt", isNested "agent.zip" })
  end)

  it("are not Torch7's", function()
    refuses("a Torch7 file", sp.decode, little(4, 4) .. little(1, 4) .. little(3, 4) .. "V 1")
    refuses("a Torch7 file", sp.decode, "3\n1\n2\n2\n6\nweight\n")
  end)

  it("are not tar archives", function() refuses("a tar archive", sp.decode, ("\0"):rep(257) .. "ustar\0") end)

  it("pass over references back, and a foreign object's depths unless weights lie there", function()
    assert.same({ ["1"] = 5 }, metadataOf "]q\0(h\0K\5e")
    local function chain(leaf) return legacy(("cm\nLink\n"):rep(100) .. leaf .. ("K\0\134R"):rep(100)) end
    assert.equal(0, #sp.decode(chain "N"))
    refuses("limit of 64 levels", sp.decode, chain(tensor(0, {}, {})))
  end)

  it("name each of a web of objects once", function()
    local objects, links = "(", ""
    for i = 0, 29 do
      objects = objects .. "cm\nNode\n)Rq" .. string.char(i)
      links = links .. "h" .. string.char(i)
    end
    for i = 0, 29 do
      objects = objects .. "h" .. string.char(i) .. "(" .. links .. "tb0"
    end
    local state = sp.decode(legacy(objects .. "h\29" .. tensor(0, {}, {}) .. "a1h\0"))
    assert.equal(1, #state)
  end)

  it("refuse a value that nests too deep, or would blow up", function()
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
      ["?"] = "an unsupported opcode",
      ["I1x\n"] = "a bad integer",
      ["X\255\255\255\255"] = "cut short",
      ["NQ"] = "a bad reference to a storage",
    } do
      refuses(problem, sp.decode, legacy(opcodes))
    end
  end)
end)

describe("saving for PyTorch", function()
  local function roundTrip(state) return (sp.decode(state:encode { format = "pytorch" })) end

  it("keeps order, types, names and the lack of names", function()
    local tensors =
      { grid:transpose(1, 2), sp.zeros({ 0, 2 }, "bool"), sp.tensor(7, "u64"), grid:to "f8_e5m2" }
    local named = sp.State.fromTensorPack(sp.TensorPack(tensors), { "z", "é.0", "", "a" })
    for _, state in ipairs { named, sp.State(tensors), sp.State.empty() } do
      assert.equal(state, roundTrip(state))
    end
  end)

  it("keeps tied entries tied, and no others", function()
    local base, other = sp.arange(12, "f32"), sp.arange(12, "f32"):view { 3, 4 }
    local state = sp.State {
      { "part", base:narrow(1, 3, 6):view({ 2, 3 }):transpose(1, 2) },
      { "base", base:narrow(1, 2, 10) },
      { "tied", base:narrow(1, 2, 10) },
      { "column", other:select(2, 2) },
      { "same column", other:select(2, 2) },
      { "equal", other:select(2, 2):clone() },
    }
    local loaded = roundTrip(state)
    assert.equal(state, loaded)
    assert.equal(3, loaded:get("column"):storage():size())
    for _, copy in ipairs { state, loaded } do
      copy:get("base"):fill_(-1)
      copy:get("column"):fill_(-2)
    end
    assert.equal(state, loaded)
  end)

  it("refuses what the format has no place for", function()
    local function encode(state, metadata) sp.State(state):encode { format = "pytorch", metadata = metadata } end
    refuses("no place for metadata", encode, { w = grid }, { a = "b" })
    refuses("not valid UTF-8", encode, { ["\255"] = grid })
  end)
end)
