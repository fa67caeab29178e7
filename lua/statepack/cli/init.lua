--- The `statepack` command. Only this folder needs argparse and lyaml, and the library does not load it.
local check = require "statepack.check"
local inspect = require "statepack.cli.inspect"
local internal = require("statepack.core").internal
local locate = require "statepack.cli.locate"
local output = require "statepack.cli.output"
local read = require "statepack.model.read"
local runScript = require "statepack.cli.script"
local write = require "statepack.cli.write"
local writer = require "statepack.model.write"

local unpack = table.unpack or unpack

local TROUBLE, INTERRUPTED = 2, 130

-- What follows a script is its own, even if it looks like an option.
local function splitOffScriptArguments(argv)
  local own = #argv
  if argv[1] == "run" and argv[2] and argv[2] ~= "-h" and argv[2] ~= "--help" then
    own = math.min(own, (argv[2] == "-e" or argv[2] == "--") and 3 or 2)
  end
  return { unpack(argv, 1, own) }, { unpack(argv, own + 1) }
end

local function parse(argv)
  local parser = require "statepack.cli.parser"()
  function parser.error(command, problem)
    local name = command == parser and "statepack" or "statepack " .. argv[1]
    error(("%s (see `%s --help`)"):format(problem:gsub("%s*\n", ". "), name), 0)
  end
  local args = parser:parse(argv[1] and argv or { "--help" })
  if args.command == "run" and not (args.code or args.script) then
    parser.error(nil, "missing a script, or -e")
  end
  return args
end

-- Inside an exported function, the library's errors have no line or call in front, which a shell has no use for.
local attempt = check.export("statepack", function(f, args) return { pcall(f, args) } end)

---@return any status
local function dispatch(argv)
  local own, rest = splitOffScriptArguments(argv)
  local args = parse(own)
  internal.stopOnCtrlC()
  read.locate = locate.model
  if args.command == "run" then return runScript(args, rest) end
  -- An earlier Ctrl-C is raised as this returns, so a command that ends as interrupted has changed nothing.
  writer.beforeSwitch = internal.ignoreInterrupts
  local succeeded, result = unpack(attempt(inspect[args.command] or write[args.command], args))
  if not succeeded then error(result, 0) end
  return result
end

--- Runs the command, and returns its exit status.
---@param argv string[]
---@return integer
return function(argv)
  local succeeded, result = pcall(dispatch, argv)
  if succeeded then return result or 0 end

  local message = tostring(result):gsub("^" .. internal.errorMark, "")
  -- On Ctrl-C the interpreter raises the first, and a call that was under way the second.
  if message:find "interrupted!$" or message:find "interrupted by the host" then
    output.error "interrupted"
    return INTERRUPTED
  end
  output.error(message:match "^(.-module '[^']*' not found):" or message)
  return TROUBLE
end
