-- Each case runs in a process of its own, whose peak is its own.
-- A sanitizer holds freed memory back, so its peaks say nothing.
if os.getenv "SANITIZER_PRELOAD" then return end

local MB = 1e6

local PROLOGUE = [[
  local sp = require "statepack"
  local function resident()
    local status = io.open "/proc/self/status"
    return status and status:read("*a"):match "VmHWM:%s*(%d+)" * 1024 or 0
  end
  local atStart = resident()
]]

-- The peaks of tensor memory and of resident memory. The second is 0 where the system does not tell.
local function peaks(mode, code)
  local path = os.tmpname()
  local file = assert(io.open(path, "w"))
  file:write(PROLOGUE, jit and "" or ("collectgarbage %q\n"):format(mode), code)
  file:write "\nprint(sp.memory().peak, resident() - atStart)"
  file:close()
  local child = assert(io.popen(os.getenv "LUA" .. " " .. path .. " 2>&1"))
  local output = child:read "*a"
  child:close()
  os.remove(path)
  local tensors, resident = output:match "^(%d+)%s+(%d+)\n$"
  assert(tensors, output)
  return tonumber(tensors), tonumber(resident)
end

local function within(most, ...)
  for _, peak in ipairs { ... } do
    assert(peak <= most, ("a peak of %.0f MB is past %.0f MB"):format(peak / MB, most / MB))
  end
end

local STATE = [[
  local shapes = { { 40e6 } }
  for i = 2, 86 do shapes[i] = { 1000, 1000 } end
  local state = sp.State.full(shapes, 2)
  local function tenOperations(x) return ((x * x + 5):sqrt() * 2 - x / 2):abs():clamp(0, 9) + x * 3 end
]]

for _, mode in ipairs(jit and { "incremental" } or { "incremental", "generational" }) do
  describe("with the " .. mode .. " collector #once", function()
    it(
      "mapping 500 MB through ten operations peaks at input and output",
      function()
        within(
          1000 * MB * 1.05,
          peaks(mode, STATE .. "assert(state:map(tenOperations)[-1]:get(-1, -1) == 11)")
        )
      end
    )

    it(
      "mapping in place peaks at the input",
      function()
        within(500 * MB * 1.05, peaks(mode, STATE .. "assert(state:map_(tenOperations)[1][1] == 11)"))
      end
    )

    it(
      "dropping 200 results of 64 MB stays under 1 GB",
      function()
        within(
          1000 * MB,
          peaks(
            mode,
            [[
        local t, recent = sp.ones { 16 * 2 ^ 20 }, {}
        for i = 1, 200 do
          recent[i % 2] = t + i
          for _ = 1, 2000 do recent.small = {} end -- so that results live through some minor collections
        end
      ]]
          )
        )
      end
    )
  end)
end

describe("a stopped collector #once", function()
  it("is not run", function()
    local tensors = peaks("incremental", 'collectgarbage "stop" for _ = 1, 5 do sp.zeros { 16 * 2 ^ 20 } end')
    assert.is_true(tensors >= 5 * 64 * 2 ^ 20)
  end)
end)
