--- `statepack run`: a Lua script, with `sp` as a global.
local check = require "statepack.check"
local locate = require "statepack.cli.locate"
local sp = require "statepack"

local unpack = table.unpack or unpack

-- Lets the script name models as the other commands do.
local function takeHubNames()
  for _, name in ipairs { "load", "inspect" } do
    local call = sp[name]
    sp[name] = check.export(
      name,
      function(path, ...) return call(type(path) == "string" and locate.model(path) or path, ...) end
    )
  end
end

--- Raises the script's own error, which says where it happened.
---@param args {code: string?, script: string?}
---@param rest string[] The script's arguments.
return function(args, rest)
  local chunk, problem
  if args.code then
    chunk, problem = load(args.code, "=(command line)")
  else
    chunk, problem = loadfile(args.script ~= "-" and args.script or nil)
  end
  if not chunk then error(problem, 0) end
  takeHubNames()
  rawset(_G, "sp", sp)
  rawset(_G, "arg", { [0] = args.script or "-e", unpack(rest) })
  chunk(unpack(rest))
end
