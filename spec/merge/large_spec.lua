local sp = require "statepack"
local support = require "spec.support.file_support"

local itWithJson = sp.config().features.jansson and it or pending

describe("merge.ties on a large model #once #large", function()
  it("trims 300 entries of a million values", function()
    -- Each entry has every value from 1 to 1000 equally often, and all share one memory.
    local ramp = (sp.arange(1000000, "i32") % 1000 + 1):to "f16"
    local zeros, base, tuned = sp.zeros({ 1000000 }, "f16"), {}, {}
    for i = 1, 300 do
      base[i], tuned[i] = zeros, ramp
    end
    local merged = sp.merge.ties(sp.State(base), { sp.State(tuned) }, { density = 0.2 })
    local expected = sp.where(ramp:gt(800), ramp, 0)
    assert.equal(300, #merged)
    for _, tensor in merged:entries() do
      assert.is_true(tensor == expected)
    end
    merged:free()
  end)

  itWithJson("holds at most six copies of a streamed entry, however many files there are", function()
    local folder, size = support.newFolder(), 6000000
    finally(function() support.removeFolder(folder) end)
    sp.State({ w = sp.zeros { size } }):save(folder .. "/base")
    sp.State({ w = sp.rng(1):normal { size } }):save(folder .. "/tuned")
    for _, count in ipairs { 2, 7 } do
      local code = [[local list = {}
        for i = 1, %d do list[i] = "tuned" end
        sp.merge.ties("base", list, { out = "out" })
        io.write(sp.memory().peak)]]
      local peak = tonumber(support.lua("cd '" .. folder .. "' &&", code:format(count)))
      assert.is_true(peak < (count == 2 and 4.1 or 6.1) * size * 4, count .. " files: " .. peak)
    end
  end)
end)
