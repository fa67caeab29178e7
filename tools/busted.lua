-- Runs busted in this very interpreter. The `busted` command would start the one that .busted names.

if _VERSION == "Lua 5.5" and not package.searchpath("busted", package.path) then
  dofile "tools/borrow-busted.lua"
end

table.insert(arg, 1, "--ignore-lua")
require "busted.runner" { standalone = false }
