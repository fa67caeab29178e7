--- Reads the manual's pages, for the checks on them.
local markdown = {}

--- A page's lines, each with its `text` and `number`. One inside a fence also has the fence's `language`.
function markdown.read(path)
  local lines, number, language, opened = {}, 0, nil, nil
  for text in io.lines(path) do
    number = number + 1
    local fence = text:match "^%s*```%s*(%S*)"
    if not fence then
      lines[#lines + 1] = { text = text, number = number, language = language }
    elseif language then
      language = nil
    else
      language, opened = fence:lower(), number
    end
  end
  if language then error(("%s:%d: this block is not closed"):format(path, opened), 0) end
  return lines
end

--- The lines that are outside fences.
function markdown.prose(path)
  local lines = {}
  for _, line in ipairs(markdown.read(path)) do
    if not line.language then lines[#lines + 1] = line end
  end
  return lines
end

--- Prints the faults and fails, or else prints `success`.
function markdown.conclude(faults, success)
  if #faults == 0 then return print(success) end
  io.stderr:write(table.concat(faults, "\n"), "\n")
  os.exit(1)
end

return markdown
