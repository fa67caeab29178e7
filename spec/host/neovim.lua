-- Runs inside Neovim, with a rock that was built against Lua 5.1's headers: see `make test-neovim`.
local function test()
  assert(jit, "this Neovim does not run LuaJIT")
  dofile "examples/neovim/similar.lua"
  local lines = {}
  for i = 1, 3000 do
    lines[i] = ("local value%d = compute(%d)"):format(i, i * i)
  end
  lines[1234], lines[77], lines[5] = "-- Saves the checkpoint atomically.", "function save(checkpoint)", ""
  vim.api.nvim_buf_set_lines(0, 0, -1, false, lines)
  vim.cmd "Similar save checkpont atomicaly"
  local found = vim.fn.getloclist(0)
  assert(#found == 10 and found[1].lnum == 1234 and found[2].lnum == 77, vim.inspect(found))

  -- What the headers lack: the collector's pace, and 64-bit integers.
  local sp, ffi = require "statepack", require "ffi"
  for _ = 1, 100 do
    sp.zeros { 2 ^ 22 }
  end
  assert(sp.memory().peak < 2 ^ 28)
  local big = ffi.new("int64_t", 2 ^ 62) + 1
  assert(require("statepack.ffi").pointer(sp.full({ 1 }, big, "i64"))[0] == big)
end

local ok, message = xpcall(test, debug.traceback)
io.stdout:write(ok and "passed in Neovim" or message, "\n")
os.exit(ok and 0 or 1)
