-- The code serves several versions of Lua, and tests for what they do not share.
std = "max"
max_line_length = false -- StyLua's business
self = false

files["spec"] = { std = "+busted" }
files["examples/love"] = { std = "+love" }
-- Definitions name their parameters and have no bodies.
files["lua/types"] = { unused = false, unused_args = false, ignore = { "241" } }
