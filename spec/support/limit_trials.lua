--- A trial for each row of docs/limits.md, under the row's first cell.
---
--- `try(n)` does work of size `n`. It must succeed at `most`. At `past`, which is one more by default, it must raise
--- an error that contains `refusal`. Where the whole work would be vast, `stops` is part of the error that shows that
--- the call at `most` got past the check; where not even that can be had, there is no `most`.
--- `needs` is an optional library.
local gguf = require "spec.support.gguf"
local onnx = require "spec.support.onnx"
local sp = require "statepack"
local support = require "spec.support.file_support"

local little = support.little
local unpack = table.unpack or unpack

local trials = {}

local function repeated(value, n)
  local list = {}
  for i = 1, n do
    list[i] = value
  end
  return list
end

-- `form` n times, with 1, 2, ... in place of %d.
local function numbered(form, n, separator)
  local list = {}
  for i = 1, n do
    list[i] = form:gsub("%%d", i)
  end
  return table.concat(list, separator)
end

local one = sp.ones({ 1 }, "u8")
local function vast(n) return one:expand { n } end

trials["Rank"] = {
  most = 32,
  refusal = "rank 33 is past the limit of 32",
  try = function(n)
    local state = sp.State { sp.ones(repeated(1, n)) * 2 }
    assert(sp.decode(state:encode { format = "npy" }) == state and state:norm() == 2)
  end,
}

trials["Elements in a shape"] = {
  most = 2 ^ 48,
  refusal = "the limit is 2^48 elements",
  try = function(n) assert(sp.zeros({ 0, n }):size(2) == n and vast(n):get(-1) == 1) end,
}

trials["Elements of an expanded view that is reduced, compared, saved or given to `matmul`"] = {
  past = 2 ^ 36 + 1,
  refusal = "the limit is 2^36",
  try = function(n) vast(n):sum() end,
}

trials["Elements in one `norm`, `dot` or `allClose` of containers"] = {
  past = 2 ^ 12 + 1,
  refusal = "the limit is 2^48",
  try = function(n) sp.TensorPack(repeated(sp.scalar(1):expand { 2 ^ 36 }, n)):norm() end,
}

trials["One storage"] = {
  past = 2 ^ 46 + 1,
  refusal = "out of memory",
  try = function(n) sp.Storage(n, "u8") end,
}

trials["Values in a list from `toList` or `toTable`"] = {
  past = 2 ^ 30 + 1,
  refusal = "the limit is 2^30",
  try = function(n)
    assert(select(2, pcall(one.toTable, vast(n))):find("the limit is 2^30", 1, true))
    vast(n):toList()
  end,
}

trials["Pieces from `chunk`, or from `split` by one size"] = {
  past = 2 ^ 24 + 1,
  refusal = "past the limit of 2^24",
  try = function(n)
    assert(select(2, pcall(one.chunk, vast(n), n)):find("past the limit of 2^24", 1, true))
    vast(n):split(1)
  end,
}

trials["Containers in `sp.zipWith`"] = {
  most = 1000,
  refusal = "1 to 1000 containers",
  try = function(n)
    local counts = sp.zipWith(repeated(sp.TensorPack { sp.scalar(1) }, n), function(...)
      local sum = 0
      for i = 1, n do
        sum = sum + select(i, ...)
      end
      return sum
    end)
    assert(counts[1]:item() == n)
  end,
}

trials["Nesting in `sp.flatten`"] = {
  most = 200,
  refusal = "more than 200 deep",
  try = function(n)
    local nested = one
    for _ = 1, n do
      nested = { a = nested }
    end
    assert(sp.flatten(nested):has(("a."):rep(n - 1) .. "a"))
  end,
}

trials["Arguments of a kernel"] = {
  most = 64,
  refusal = "65 arguments are past the limit of 64",
  try = function(n)
    local ends = sp.kernel(function(...) return ... + select(n, ...) end)
    assert(ends(unpack(repeated(one, n))):item() == 2)
  end,
}

trials["Results of a kernel"] = {
  most = 64,
  refusal = "from 1 to 64 tensors",
  try = function(n)
    local counting = sp.kernel(function(x)
      local results = {}
      for i = 1, n do
        results[i] = x + i
      end
      return unpack(results)
    end)
    assert(select(n, counting(one)):item() == n + 1)
  end,
}

trials["Size of a kernel"] = {
  most = 1024,
  refusal = "limited to 1024 operations",
  try = function(n)
    local times = sp.kernel(function(x)
      local sum = x
      for _ = 2, n do
        sum = sum + x
      end
      return sum
    end)
    assert(times(sp.scalar(1)):item() == n)
  end,
}

trials["Arguments of a compiled function"] = {
  most = 64,
  refusal = "65 arguments are past the limit of 64",
  try = function(n)
    assert(sp.compile(function(...) return (select(n, ...)) end)(unpack(repeated(one, n))) == one)
  end,
}

trials["Results of a compiled function"] = {
  most = 64,
  refusal = "65 results are past the limit of 64",
  try = function(n)
    assert(select(n, sp.compile(function(x) return unpack(repeated(x, n)) end)(one)) == one)
  end,
}

trials["Operations of a compiled function"] = {
  most = 200000,
  refusal = "limited to 200000 operations",
  try = function(n)
    local function count(x)
      for _ = 1, n do
        x = x + 1
      end
      return x
    end
    assert(sp.compile(count)(sp.scalar(0))[1] == n)
  end,
}

trials["Bins of a `histogram`"] = {
  most = 2 ^ 24,
  refusal = "expected from 1 to 16777216 bins",
  try = function(n) assert(#one:histogram(n) == n) end,
}

trials["Axes of a pattern"] = {
  most = 32,
  refusal = "at most 32 axes",
  try = function(n)
    assert(sp.ones(repeated(1, n - 1)):rep("... -> (... copies)", { copies = 2 }):isSize { 2 })
  end,
}

trials["Length of a pattern"] = {
  most = 4096,
  refusal = "at most 4096 bytes",
  try = function(n) assert(one:rearrange("a -> a" .. (" "):rep(n - 6)) == one) end,
}

-- Little work, since that many stacks would not fit under the cap.
trials["Threads"] = {
  most = 1024,
  refusal = "from 1 to 1024 threads",
  try = function(n)
    sp.setThreads(n)
    assert(sp.ones({ 1000 }):sum() == 1000)
  end,
}

trials["A path"] = {
  most = 32767,
  stops = "File name too long",
  refusal = "is too long",
  try = function(n) sp.load(("a"):rep(n)) end,
}

local function decodeHeader(header) return sp.decode(support.safetensors(header)) end
local EMPTY_ENTRY = '"dtype":"U8","shape":[0],"data_offsets":[0,0]'

trials["Entries in a checkpoint"] = {
  needs = "jansson",
  most = 1000000,
  refusal = "past the limit of 1000000",
  try = function(n) assert(#sp.decode(sp.TensorPack(repeated(one, n)):encode()) == n) end,
}

trials["Elements in a saved checkpoint"] = {
  needs = "jansson",
  past = 2 ^ 8 + 1,
  refusal = "too large for any file",
  try = function(n) sp.TensorPack(repeated(vast(2 ^ 48), n)):encode() end,
}

-- The folder is not there, so a save that counted its shards only as it wrote them would fail on that.
trials["Shards"] = {
  needs = "jansson",
  most = 99999,
  stops = "No such file",
  refusal = "shards are past the limit of 99999",
  try = function(n)
    local index = support.write(os.tmpname(), '{"weight_map":{' .. numbered('"%d":"no/%d"', n, ",") .. "}}")
    local _, message = pcall(sp.load, index)
    os.remove(index)
    assert(message:find(n > 99999 and "past the limit of 99999" or "is missing"), message)
    sp.TensorPack(repeated(one, n)):save("spec/no/such/folder/model.safetensors", { maxShardSize = 1 })
  end,
}

trials["A safetensors header or a shard index"] = {
  needs = "jansson",
  most = 100000000,
  refusal = "100000001 bytes is past the limit of 100000000",
  try = function(n) assert(#decodeHeader("{}" .. (" "):rep(n - 2)) == 0) end,
}

trials["Nesting of JSON"] = {
  needs = "jansson",
  most = 64,
  refusal = "past the limit of 64 levels",
  try = function(n)
    local lists = ("["):rep(n - 2) .. ("]"):rep(n - 2)
    assert(decodeHeader('{"a":{' .. EMPTY_ENTRY .. ',"more":' .. lists .. "}}"):has "a")
  end,
}

-- Each "{}," is reckoned at 329 bytes.
trials["Memory for parsing one JSON text"] = {
  needs = "jansson",
  past = math.ceil(2 ^ 31 / 329),
  refusal = "past the limit of 2 GiB",
  try = function(n) decodeHeader('{"a":[' .. ("{},"):rep(n) .. "{}]}") end,
}

trials["A `.npy` header"] = {
  most = 2 ^ 20,
  refusal = "past the limit of 1048576",
  try = function(n)
    local header = "{'descr': '|u1', 'fortran_order': False, 'shape': (1,)}"
    assert(sp.decode("\147NUMPY\2\0" .. little(n, 4) .. header .. (" "):rep(n - #header) .. "\1")[1] == one)
  end,
}

trials["A name saved in `.npz`"] = {
  needs = "minizip",
  most = 65000,
  refusal = "limit of 65000 bytes",
  try = function(n)
    local state = sp.State { [("a"):rep(n)] = one }
    assert(sp.decode(state:encode { format = "npz" }) == state)
  end,
}

-- The archive's directory claims a larger size for the first member.
trials["A zip member once inflated"] = {
  needs = "minizip",
  most = 1032,
  past = 1040, -- the ratio is judged in whole stored bytes, of which this member has 160
  stops = "bytes follow the array's data",
  refusal = "past the limit of inflation",
  try = function(n)
    local bytes = support.read "spec/fixtures/deflated.npz"
    local at = bytes:find "PK\1\2" + 20
    local stored = bytes:byte(at) + 256 * bytes:byte(at + 1)
    sp.decode(bytes:sub(1, at + 3) .. little(n * stored, 4) .. bytes:sub(at + 8))
  end,
}

local function text(string) return "X" .. little(#string, 4) .. string end

-- A PyTorch file of the older format, around the opcodes of one value and the storage of one byte that it may name.
local function pickled(opcodes, key)
  local start = "\128\2\138\10\108\252\156\70\249\32\106\168\80\25.\128\2M\233\3.\128\2}.\128\2"
  local storages = key and text(key) .. "a." .. little(1, 8) .. "\1" or "."
  return start .. opcodes .. ".\128\2]" .. storages
end

local function pickledView(key, length)
  local storage = "(" .. text "storage" .. "ctorch\nByteStorage\n" .. text(key) .. text "cpu" .. "K\1NtQ"
  local geometry = "K\0\138\7" .. little(length, 7) .. "\133K\0\133"
  return pickled("ctorch._utils\n_rebuild_tensor_v2\n(" .. storage .. geometry .. "\137}tR", key)
end

-- Frames, which make no values. The rest of the file has 32 bytes.
trials["A pickle"] = {
  most = 100000000,
  refusal = "past the limit of 100000000",
  try = function(n)
    local frames = math.floor((n - 33) / 9)
    assert(#sp.decode(pickled(("\149" .. little(0, 8)):rep(frames) .. ("N"):rep(n - 32 - 9 * frames))) == 0)
  end,
}

trials["Nesting of a pickle"] = {
  most = 64,
  refusal = "past the limit of 64 levels",
  try = function(n) assert(#sp.decode(pickled("N" .. ("\133"):rep(n))) == 0) end,
}

-- The rest of the file makes four.
trials["Values that a pickle makes, stores or repeats"] = {
  most = 16000000,
  refusal = "past the limit of 16000000",
  try = function(n) assert(#sp.decode(pickled(("N0"):rep(n - 5) .. "N")) == 0) end,
}

-- A list of lists that are all one, and then single values.
trials["Values of a pickle once flattened"] = {
  most = 4000000,
  refusal = "past the limit of 4000000 values",
  try = function(n)
    local thousands = "(" .. ("N"):rep(999) .. "tq\0" .. ("h\0"):rep(math.floor((n - 1) / 1000) - 1)
    assert(#sp.decode(pickled("(" .. thousands .. ("N"):rep((n - 1) % 1000) .. "t")) == 0)
  end,
}

-- One string a hundred times, and one for the rest. Their names take 294 bytes.
trials["Text of a pickle once flattened"] = {
  most = 100000000,
  refusal = "100000000 bytes of text",
  try = function(n)
    local rest = ("b"):rep(n - 100 * 999000 - 294)
    local strings = text(("a"):rep(999000)) .. "q\0" .. ("h\0"):rep(99) .. text(rest)
    assert(select(2, sp.decode(pickled("(" .. strings .. "t")))["100"] == rest)
  end,
}

trials["A class's name in a pickle"] = {
  most = 999,
  refusal = "an overlong name",
  try = function(n) sp.decode(pickled("cm\n" .. ("a"):rep(n - 2) .. "\n")) end,
}

trials["A storage's key in a pickle"] = {
  most = 255,
  refusal = "bad reference to a storage",
  try = function(n) assert(sp.decode(pickledView(("0"):rep(n), 1))[1] == one) end,
}

-- A zip archive of stored members, each a {name, bytes}, without checksums.
local function zipped(members)
  local body, directory = "", ""
  for _, member in ipairs(members) do
    local name, bytes = member[1], member[2]
    local fields = little(20, 2) .. little(0, 12) .. little(#bytes, 4):rep(2) .. little(#name, 4)
    directory = directory .. "PK\1\2\20\0" .. fields .. little(0, 10) .. little(#body, 4) .. name
    body = body .. "PK\3\4" .. fields .. name .. bytes
  end
  local sizes = little(#members, 2):rep(2) .. little(#directory, 4) .. little(#body, 4)
  return body .. directory .. "PK\5\6\0\0\0\0" .. sizes .. "\0\0"
end

-- A file of 999,000 bytes that is read for each of a hundred classes, and one for the rest.
trials["TorchScript source text that is read"] = {
  needs = "minizip",
  most = 100000000,
  refusal = "source text of 100000001 bytes is past the limit",
  try = function(n)
    local classes = "(c__torch__.b\nB\n" .. ("c__torch__.a\nA\n"):rep(100) .. "t."
    local a, b = ("#"):rep(999000), ("#"):rep(n - 100 * 999000)
    sp.decode(
      zipped { { "m/data.pkl", classes }, { "m/code/__torch__/a.py", a }, { "m/code/__torch__/b.py", b } }
    )
  end,
}

trials["Entries saved in a PyTorch file"] = {
  needs = "minizip",
  most = 250000,
  refusal = "limit of 250000",
  try = function(n)
    local state = sp.State(repeated(one, n))
    assert(sp.decode(state:encode { format = "pytorch" }) == state)
  end,
}

trials["Nesting of zips of checkpoints"] = {
  needs = "minizip",
  most = 1,
  refusal = "past the limit of 1 level",
  try = function(n)
    local bytes = pickledView("0", 1)
    for _ = 1, n do
      bytes = zipped { { "a.pt", bytes } }
    end
    assert(sp.decode(bytes):get "a" == one)
  end,
}

-- A field of a protocol buffer that holds bytes.
trials["Nesting of ONNX graphs"] = {
  most = 64,
  refusal = "past the limit of 64 levels",
  try = function(n)
    local graph = onnx.field(2, "name")
    for _ = 2, n do
      graph = onnx.field(1, onnx.field(5, onnx.field(6, graph)))
    end
    assert(#sp.decode("\8\7" .. onnx.field(7, graph)) == 0)
  end,
}

trials["Names and metadata of an ONNX model"] = {
  most = 100000000,
  refusal = "100000001 bytes is past the limit",
  try = function(n)
    local _, metadata = sp.decode("\8\7" .. onnx.field(2, ("a"):rep(n)) .. onnx.field(7, ""))
    assert(#metadata.producer_name == n)
  end,
}

local function runOnnx(graph, ...)
  graph.inputs, graph.outputs = { { "x", "f32" } }, "y"
  local model = sp.onnx.decode(onnx.model(graph))
  return model.forward(model.weights, ...)
end

trials["Fields of an ONNX graph that is run"] = {
  most = 1000000,
  refusal = "past the limit of 1000000 fields",
  try = function(n) -- The graph and the opset are three, and each further opset has only its domain.
    local others = onnx.field(8, onnx.field(1, "a")):rep(math.floor((n - 3) / 2))
      .. onnx.field(7, ""):rep((n - 3) % 2)
    assert(#sp.onnx.decode(onnx.model { outputs = "" } .. others).outputs == 0)
  end,
}

trials["Inputs or outputs of an ONNX node or graph"] = {
  most = 2048,
  refusal = "past the limit of 2048 inputs or outputs",
  try = function(n) assert(runOnnx({ { "Sum", ("x "):rep(n), "y" } }, 1):item() == n) end,
}

trials["Values in a list of an ONNX graph's sizes or settings"] = {
  most = 65536,
  refusal = "expected at most 65536 sizes or settings",
  stops = "start: expected 1 number",
  try = function(n) runOnnx({ { "Range", "x x x", "y" } }, sp.ones { n }) end,
}

trials["Steps of an ONNX LSTM or GRU"] = {
  most = 100000,
  refusal = "expected from 1 to 100000 steps",
  stops = "an initial state: expected shape",
  try = function(n)
    local graph = { weights = { { "w", sp.ones { 1, 3, 1 } } }, { "GRU", "x w w _ _ w", "y" } }
    runOnnx(graph, sp.ones { n, 1, 1 })
  end,
}

trials["All entries of a file"] = {
  most = 2 ^ 30 + 1100 * #pickledView("0", 1),
  refusal = "the limit for a file of",
  try = function(n) assert(#sp.decode(pickledView("0", n))[1] == n) end,
}

trials["A GGUF header"] = {
  most = 100000000,
  refusal = "past the limit of 100000000",
  try = function(n) -- the rest of the header takes 45 bytes
    assert(
      #select(2, sp.decode(gguf.file({ gguf.pair("k", 8, gguf.string(("a"):rep(n - 45))) }, {}))).k == n - 45
    )
  end,
}

trials["A name or key in GGUF"] = {
  most = 65535,
  refusal = "past the limit of 65535",
  try = function(n)
    assert(sp.decode(gguf.file({}, { gguf.entry(("a"):rep(n), {}, 0) }, "abcd")):has(("a"):rep(n)))
  end,
}

trials["A name saved in GGUF"] = {
  most = 63,
  refusal = "limit of 63 bytes",
  try = function(n) sp.State({ [("a"):rep(n)] = sp.ones { 1 } }):encode { format = "gguf" } end,
}

trials["Rank saved in GGUF"] = {
  most = 4,
  refusal = "limit of 4",
  try = function(n)
    local shape = {}
    for d = 1, n do
      shape[d] = 1
    end
    sp.State({ sp.ones(shape) }):encode { format = "gguf" }
  end,
}

trials["Parts of a split GGUF model"] = {
  most = 65535,
  stops = "its name must end in",
  refusal = "past the limit of 65535",
  try = function(n)
    local path = support.write(os.tmpname(), gguf.file({ gguf.pair("split.count", 4, little(n, 4)) }, {}))
    local _, message = pcall(sp.load, path)
    os.remove(path)
    error(message)
  end,
}

trials["Alignment in GGUF"] = {
  most = 2 ^ 20,
  past = 2 ^ 21,
  refusal = "the limit of 1048576",
  try = function(n) sp.decode(gguf.file({ gguf.pair("general.alignment", 4, little(n, 4)) }, {})) end,
}

trials["Keys and list items of metadata, in GGUF or to save"] = {
  most = 5000000,
  refusal = "past the limit of 5000000",
  try = function(n)
    local list = gguf.list(0, n - 1, ("\1"):rep(n - 1))
    assert(#select(2, sp.decode(gguf.file({ gguf.pair("k", 9, list) }, {}))).k == n - 1)
  end,
}

trials["Nesting of lists in metadata"] = {
  most = 64,
  refusal = "past the limit of 64 levels",
  try = function(n)
    sp.decode(gguf.file({ gguf.pair("k", 9, gguf.list(9, 1, ""):rep(n - 1) .. gguf.list(0, 0, "")) }, {}))
  end,
}

trials["Files that `like` copies"] = {
  most = 1000,
  refusal = "past the limit of 1000",
  needs = "jansson",
  try = function(n)
    local folder = support.newFolder()
    for i = 1, n do
      support.write(folder .. "/" .. i, "")
    end
    local saved, message = pcall(sp.State({}).save, sp.State {}, folder .. "/out/", { like = folder })
    support.removeFolder(folder)
    assert(saved, message)
  end,
}

return trials
