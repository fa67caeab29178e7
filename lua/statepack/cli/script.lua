--- `statepack run`: a Lua script, with `sp` as a global.
local sp = require "statepack"

local unpack = table.unpack or unpack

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
  rawset(_G, "sp", sp)
  rawset(_G, "arg", { [0] = args.script or "-e", unpack(rest) })
  chunk(unpack(rest))
end
