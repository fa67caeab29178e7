-- Usage: run-page.lua ROOT PAGE
-- Runs a page's Lua blocks in order, as one chunk whose line numbers are the page's.
local root, page = ...
package.path = root .. "/?.lua;" .. package.path
local markdown = require "tools.markdown"

local source = {}
for _, line in ipairs(markdown.read(root .. "/" .. page)) do
  for number = #source + 1, line.number do
    source[number] = number == line.number and line.language == "lua" and line.text or ""
  end
end

local chunk, message = load(table.concat(source, "\n"), "@" .. page)
local succeeded = false
if chunk then
  succeeded, message = xpcall(chunk, debug.traceback)
end
if not succeeded then
  io.stderr:write(tostring(message), "\n")
  os.exit(1)
end
