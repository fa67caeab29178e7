local sp = require "statepack"
local support = require "spec.support.file_support"
local trials = require "spec.support.limit_trials"

-- A sanitizer reserves more addresses than any cap allows, and is several times slower.
local SANITIZED = os.getenv "SANITIZER_PRELOAD"

-- A build that counts lines is unoptimized, and an emulator is as slow.
local SLOWDOWN = (os.getenv "LINE_LOG" or os.getenv "EMULATED") and 10 or 1

-- The seconds are the processor's, which a busy machine does not stretch. `timeout` is for a call that waits.
local function capped(seconds, code)
  local caps = SANITIZED and "" or ("ulimit -v 3000000; ulimit -t %d;"):format(seconds * SLOWDOWN)
  local paths = ("package.path, package.cpath = %q, %q "):format(package.path, package.cpath)
  return support.lua(caps .. " OMP_NUM_THREADS=2 timeout 300", paths .. code)
end

-- What a new process says: "done", or the error.
local function outcome(row, n, seconds)
  local code =
    'local ok, why = pcall(require("spec.support.limit_trials")[%q].try, %.0f) io.write(ok and "done" or why)'
  return capped(seconds, code:format(row, n))
end

local rows = {}
for row in support.read("docs/limits.md"):gmatch "\n| (.-) |" do
  if row ~= "What" then rows[#rows + 1] = row end
end

describe("limits #once", function()
  it("each have a row and a trial", function()
    local stated, tried = {}, {}
    for _, row in ipairs(rows) do
      stated[row] = true
    end
    for row in pairs(trials) do
      tried[row] = true
    end
    assert.same(stated, tried)
  end)

  for _, row in ipairs(rows) do
    local trial = trials[row]
    if trial and sp.config().features[trial.needs] ~= false then
      if trial.most and not (SANITIZED and trial.most >= 1e6) then
        it(
          row .. ": is allowed at the limit",
          function() assert.matches(trial.stops or "^done$", outcome(row, trial.most, 60)) end
        )
      end

      it(
        row .. ": is refused quickly just past it",
        function() assert.matches(trial.refusal, outcome(row, trial.past or trial.most + 1, 10), 1, true) end
      )
    end
  end

  it("let a tensor that is kept from a callback keep nothing else alive", function()
    local code = [[
      local shapes, kept = {}
      for i = 1, 1000 do shapes[i] = { 4096 } end
      sp.TensorPack.zeros(shapes):map(function(x, i)
        if i == 500 then kept = x end
        return x + 1
      end)
      for _ = 1, 3 do collectgarbage() end
      io.write(sp.memory().live, " ", #kept)
    ]]
    assert.equal("16384 4096", capped(10, code))
  end)
end)
