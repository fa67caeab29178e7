-- Runs busted in this very interpreter. The `busted` command would start the one that .busted names.

table.insert(arg, 1, "--ignore-lua")
require "busted.runner" { standalone = false }
