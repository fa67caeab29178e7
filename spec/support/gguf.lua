--- GGUF files built byte by byte.
local little = require("spec.support.file_support").little

local gguf = {}

function gguf.string(text) return little(#text, 8) .. text end

--- A key of metadata, the code of its type, and the bytes of its value.
function gguf.pair(key, code, bytes) return gguf.string(key) .. little(code, 4) .. bytes end

--- The value of a pair whose code is 9.
function gguf.list(code, count, bytes) return little(code, 4) .. little(count, 8) .. bytes end

--- The shape is in our order.
function gguf.entry(name, shape, code, offset)
  local sizes = ""
  for _, size in ipairs(shape) do
    sizes = little(size, 8) .. sizes
  end
  return gguf.string(name) .. little(#shape, 4) .. sizes .. little(code, 4) .. little(offset or 0, 8)
end

function gguf.pad(bytes) return bytes .. ("\0"):rep(-#bytes % 32) end

function gguf.file(pairs, entries, values)
  local counts = little(#entries, 8) .. little(#pairs, 8)
  return gguf.pad("GGUF\3\0\0\0" .. counts .. table.concat(pairs) .. table.concat(entries)) .. (values or "")
end

return gguf
