-- The code serves several versions of Lua, and tests for what they do not share.
std = "max"
max_line_length = false -- StyLua's business
self = false

files["spec"] = { std = "+busted" }
files["examples/love"] = { std = "+love" }
files["examples/imitate"] = { std = "+love" }
files["spec/host/love"] = { std = "+love" }
files["examples/neovim"] = { read_globals = { "vim" } }
files["spec/host/neovim.lua"] = { read_globals = { "vim" } }
-- Definitions name their parameters and have no bodies.
files["lua/types"] = { unused = false, unused_args = false, ignore = { "241" } }
