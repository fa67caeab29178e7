--- The option `progress`.
local check = require "statepack.check"

local BAR_WIDTH = 30

local function ignore() end

--- Returns the function to call after each entry, and the one to call however the work ends.
---@param option any `true` draws a bar on standard error.
---@return fun(done: integer, total: integer, key: string|integer), fun()
return function(option)
  if option ~= true then
    check.expect(not option or type(option) == "function", "true, false or a function for progress", option)
    return option or ignore, ignore
  end
  if not io then check.fail "progress = true needs Lua's io library; give a function instead" end
  local shown
  local function draw(done, total)
    local percent = math.floor(100 * done / total)
    if percent == shown then return end
    shown = percent
    local filled = math.floor(BAR_WIDTH * done / total)
    local bar = ("#"):rep(filled) .. ("."):rep(BAR_WIDTH - filled)
    io.stderr:write(("\r[%s] %3d%% of %d entries"):format(bar, percent, total))
    io.stderr:flush()
  end
  return draw, function()
    if shown then io.stderr:write "\n" end
  end
end
