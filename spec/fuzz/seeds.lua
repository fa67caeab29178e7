--- Usage: seeds.lua FOLDER. Writes each target's first inputs to FOLDER/TARGET/, which must exist, and the
--- words that the parsers know to FOLDER/words.
local files = require "spec.support.file_support"
local gguf = require "spec.support.gguf"
local sp = require "statepack"

local folder = ...

local read = files.read
local function write(path, bytes) files.write(folder .. "/" .. path, bytes) end

local count = 0
local function seed(target, bytes)
  count = count + 1
  write(target .. "/seed-" .. count, bytes)
end

local function fixture(name) return read("spec/fixtures/" .. name) end

for _, name in ipairs { "named", "unnamed", "sharded-00002-of-00002" } do
  seed("safetensors", fixture(name .. ".safetensors"))
end
for _, dtype in ipairs { "f64", "f16", "i32", "u8", "bool", "u64" } do
  local state = sp.State { w = sp.arange(6):view({ 2, 3 }):to(dtype) }
  seed("safetensors", state:encode())
  seed("npy", state:encode { format = "npy" })
  seed("npy", (state:encode({ format = "npy" }):gsub("False", "True "):gsub("'<", "'>")))
end

for _, name in ipairs { "named.npz", "unnamed.npz", "deflated.npz", "legacy.pt", "zipped.pt" } do
  seed("archives", fixture(name))
end
for _, name in ipairs { "named.pt", "objects.pt", "plain.pkl", "script.pt", "agent.zip", "settings.zip" } do
  seed("archives", fixture(name))
end

seed("onnx", fixture "graph.onnx")
seed("onnx", require("spec.support.onnx").policy())
seed("onnx", "\8\7\58\17\122\15\10\9\8\1\16\1\66\1s\74\0\24\2\24\3") -- a sparse initializer

for _, name in ipairs { "named.gguf", "quantized.gguf" } do
  seed("gguf", fixture(name))
end
for _, code in ipairs { 3, 6, 7, 10, 11, 12, 13, 14, 20 } do
  local metadata = { gguf.pair("split.count", 2, "\1\0"), gguf.pair("general.alignment", 4, "\32\0\0\0") }
  seed("gguf", gguf.file(metadata, { gguf.entry("w", { 256 }, code) }, ("\1"):rep(210)))
end

seed(
  "json",
  '{"a": [NaN, -Infinity, 1e-05, 12345678901234567890123, -0], "b": {}, "c": "\\"\\u00e9", "d": null}'
)

seed("index", fixture "sharded.safetensors.index.json")
seed("index", '{"weight_map": {"arr_1": "unnamed.safetensors", "arr_0": "unnamed.npz"}}')
seed("index", '{"weight_map": {"model.tied": "legacy.pt", "moments.0": "zipped.pt", "mask": "named.npz"}}')

for _, name in ipairs { "zipped.pt", "objects.pt", "script.pt" } do
  seed("pickle", (assert(fixture(name):match "\128\2[}c].-%.PK")))
end
seed("pickle", fixture "plain.pkl")
seed("pickle", "ccopy_reg\n_reconstructor\n(cm\nC\nc__builtin__\ntuple\n(I01\nL-99999999999999999999L\nttR.")
seed("pickle", "\128\4\149\0\0\0\0\0\0\0\0}\148(\140\1a\148]\148(K\1G?\240\0\0\0\0\0\0C\1b\136e\140\1bh\2u.")

for pattern in read("spec/pattern/patterns_spec.lua"):gmatch '"([^"\n]*%->[^"\n]*)"' do
  local _, rank = pattern:match("(.-)%->"):gsub("%b()", "x"):gsub("%S+", "")
  seed("patterns", pattern .. "\n" .. string.char(rank) .. ("\12\6\4\2"):rep(8):sub(1, rank) .. "\1\2")
end

local words = { '"..."', '"->"', '"4294967296"', '"9223372036854775807"', '"\\\\u0000"' }
for _, parser in ipairs { "safetensors", "index", "npy", "pickle/classes", "pickle/tree", "onnx/tensor" } do
  for word in read("src/format/" .. parser .. ".c"):gmatch '"([%w_.]+)"' do
    words[#words + 1] = '"' .. word:gsub("^(.*%l)%.(.-)$", "c%1\\x0a%2\\x0a") .. '"'
  end
end
write("words", table.concat(words, "\n") .. "\n")
