--- Runs the `statepack` command in a scratch folder, for the specs in spec/cli.
local sp = require "statepack"
local support = require "spec.support.file_support"

local command = {}

local ROOT = support.shell("pwd"):gsub("\n", "")

--- The command needs JSON, and its two rocks, which Debian has not built for every Lua.
command.available = sp.config().features.jansson and pcall(require, "argparse") and pcall(require, "lyaml")

--- A shell's words that start the command.
command.LAUNCH = ("'%s' '%s/tools/statepack'"):format(os.getenv "LUA", ROOT)

--- Runs a shell line in `folder`. It has the function `statepack`, and a hub cache in hub/.
---@return string output
---@return string errors
---@return integer status
function command.shell(folder, line)
  local script = ('statepack() { %s "$@"; }; export HF_HUB_CACHE=hub; unset NO_COLOR\n%s'):format(
    command.LAUNCH,
    line
  )
  local text = support.shell('cd %s && sh -c %s 2>.errors; echo " $?"', folder, script)
  local output, status = text:match "^(.*) (%d+)\n$"
  local errors = support.read(folder .. "/.errors")
  os.remove(folder .. "/.errors")
  return output, errors, tonumber(status)
end

--- Returns what the line printed. It must succeed, and print no error.
function command.succeeds(folder, line)
  local output, errors, status = command.shell(folder, line)
  if status ~= 0 or errors ~= "" then error(("%s: status %d: %s"):format(line, status, errors), 2) end
  return output
end

--- The line must exit with 2, having printed only one line, which contains each of the texts and no source position.
function command.fails(folder, line, ...)
  local output, errors, status = command.shell(folder, line)
  if status ~= 2 or output ~= "" or not errors:find "^statepack: [^\n]*\n$" or errors:find "%.lua:%d" then
    error(("%s: expected one line of error, got status %d: %s%s"):format(line, status, output, errors), 2)
  end
  for _, text in ipairs { ... } do
    if not errors:find(text, 1, true) then error(("expected %q in: %s"):format(text, errors), 2) end
  end
end

return command
