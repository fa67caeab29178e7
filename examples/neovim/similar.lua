-- :Similar TEXT puts the ten lines of the buffer that are most like TEXT in the location list.
-- Once statepack is installed for Lua 5.1, load it with :luafile examples/neovim/similar.lua
local sp = require "statepack"
local spffi = require "statepack.ffi"

local WIDTH, RESULTS = 1024, 10

--- A row of unit length for each text. These count a text's runs of three letters, so they need no model, and
--- forgive misspellings. Rows from a real embedding model, as sp.load gives them, are searched the same way.
local function embed(texts)
  local rows = sp.zeros { #texts, WIDTH }
  local counts = spffi.pointer(rows)
  for row, text in ipairs(texts) do
    text = " " .. text:lower():gsub("%W+", " ") .. " "
    for i = 1, #text - 2 do
      local a, b, c = text:byte(i, i + 2)
      local at = (row - 1) * WIDTH + (a * 961 + b * 31 + c) % WIDTH
      counts[at] = counts[at] + 1
    end
  end
  return rows:div_(rows:norm(2):unsqueeze(2) + 1e-9)
end

local function similar(command)
  local lines = vim.api.nvim_buf_get_lines(0, 0, -1, false)
  local cosines = embed(lines):matmul(embed({ command.args })[1])
  local scores, numbers = cosines:topk(math.min(RESULTS, #lines), 1)
  local items = {}
  for i, number in ipairs(numbers:toList()) do
    items[i] = { bufnr = vim.fn.bufnr(), lnum = number, text = ("%.2f %s"):format(scores[i], lines[number]) }
  end
  vim.fn.setloclist(0, items)
  vim.cmd "lwindow"
end

vim.api.nvim_create_user_command("Similar", similar, { nargs = 1 })
