--- What the specs of files share: scratch folders, and files built byte by byte.

local support = {}

local function quote(text) return "'" .. text:gsub("'", "'\\''") .. "'" end

--- Runs a shell command, in which each %s stands for a quoted argument, and returns what it printed.
function support.shell(command, ...)
  local arguments, i = { ... }, 0
  local pipe = io.popen("exec 2>&1; " .. command:gsub("%%s", function()
    i = i + 1
    return quote(arguments[i])
  end))
  local output = pipe:read "*a"
  pipe:close()
  return output
end

--- Runs `code` in a new interpreter, after the shell commands in `prelude`, and returns what it printed.
function support.lua(prelude, code)
  return support.shell(prelude .. " %s -e %s", os.getenv "LUA", 'local sp = require "statepack" ' .. code)
end

function support.newFolder() return (support.shell("mktemp -d"):gsub("\n", "")) end
function support.removeFolder(folder) support.shell("rm -r %s", folder) end

--- The names in a folder, hidden ones too, sorted.
function support.list(folder)
  local names = {}
  for name in support.shell("LC_ALL=C ls -A %s", folder):gmatch "[^\n]+" do
    names[#names + 1] = name
  end
  return names
end

function support.read(path)
  local file = assert(io.open(path, "rb"))
  local bytes = file:read "*a"
  file:close()
  return bytes
end

function support.write(path, bytes)
  local file = assert(io.open(path, "wb"))
  assert(file:write(bytes))
  assert(file:close())
  return path
end

--- A whole number from 0 as `width` little-endian bytes.
function support.little(value, width)
  local bytes = {}
  for i = 1, width do
    bytes[i] = string.char(value % 256)
    value = math.floor(value / 256)
  end
  return table.concat(bytes)
end

function support.safetensors(header, data) return support.little(#header, 8) .. header .. (data or "") end

function support.npy(header, data)
  return "\147NUMPY\1\0" .. support.little(#header, 2) .. header .. (data or "")
end

--- Asserts that `f(...)` raises an error whose message contains `text`.
function support.refuses(text, f, ...)
  local assert = require "luassert" -- here, since child processes without busted use the rest
  local succeeded, message = pcall(f, ...)
  assert.is_false(succeeded, "expected an error with: " .. text)
  assert.matches(text, message, 1, true)
end

return support
