local dense = require "spec.support.dense"
local expect = require "spec.support.expect"
local generate = require "spec.support.generate"
local sp = require "statepack"

describe("a result too large for the cache", function()
  -- Over 16 MiB as f32, in rows that fill no whole vector or block.
  local ROWS, COLUMNS = 1031, 4099

  --- Pieces of 100 rows are small enough to be written in the usual way.
  local function sameInPieces(x, f)
    local whole = dense.withThreads(3, function() return f(x) end):split(100)
    for i, piece in ipairs(x:split(100)) do
      expect.same(f(piece), whole[i])
    end
  end

  local x

  setup(function()
    math.randomseed(1)
    x = generate.dense({ ROWS, COLUMNS }, "f32")
  end)

  teardown(function() x:free() end)

  it("is right from plain arithmetic", function()
    sameInPieces(x, function(y) return y * 3 end)
  end)

  it("is right from other operations", function()
    sameInPieces(x, function(y) return y:maximum(0.5) end)
  end)

  it("is right from a strided input", function()
    sameInPieces(x, function(y) return y:narrow(2, 2, COLUMNS - 1) + 1 end)
  end)
end)

describe("a map whose callbacks make large temporaries", function()
  it("computes pending results early, so that they do not all stay alive", function()
    local MIB = 2 ^ 20
    local shapes = {}
    for i = 1, 24 do
      shapes[i] = { 2 }
    end
    collectgarbage()
    local before, most = sp.memory().live, 0
    local mapped = sp.TensorPack.zeros(shapes):map(function(x, i)
      local large = sp.Storage(2 * MIB)
      local view = sp.fromStorage(large, 1, { 2 }):fill_(i)
      local result = x + view
      large:free()
      view:free()
      most = math.max(most, sp.memory().live - before)
      return result
    end)
    assert.is_true(most < 80 * MIB, most)
    for i = 1, #shapes do
      assert.same({ i, i }, mapped[i]:toTable())
    end
  end)
end)
