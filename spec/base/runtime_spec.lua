local expect = require "spec.support.expect"
local sp = require "statepack"

local MIB = 2 ^ 20

describe("the runtime", function()
  it("describes its build", function()
    local config = sp.config()
    assert.matches("^%d+%.%d+%.%d+$", config.version)
    assert.is_true(({ base = true, avx2 = true, avx512 = true })[config.isa])
    assert.same({ "boolean", "boolean" }, { type(config.openmp), type(config.features.sleef) })
    assert.same({ "cpu" }, sp.devices())
  end)

  it("takes a number of threads", function()
    local before = sp.config().threads
    finally(function() sp.setThreads(before) end)
    sp.setThreads(5)
    expect.error("setThreads: expected from 1 to", function() sp.setThreads(0) end)
    expect.error("setThreads: expected from 1 to", function() sp.setThreads(1e9) end)
    assert.equal(5, sp.config().threads)
  end)

  it("counts the bytes of live tensors, and their peak", function()
    collectgarbage()
    local before, t = sp.memory().live, sp.zeros({ MIB }, "f16")
    assert.equal(before + 2 * MIB, sp.memory().live)
    t:free()
    assert.equal(before, sp.memory().live)
    assert.is_true(sp.memory().peak >= before + 2 * MIB)
  end)
end)

describe("under a memory limit", function()
  local limit
  before_each(function()
    collectgarbage()
    limit = sp.memory().used + 16 * MIB
    sp.setMemoryLimit(limit)
  end)
  after_each(function() sp.setMemoryLimit(nil) end)

  it("memory reports it, and the cache stays within it", function()
    local memory = sp.memory()
    assert.is_true(memory.limit == limit and memory.live + memory.cached <= limit)
    expect.error("not negative", function() sp.setMemoryLimit(-1) end)
    sp.setMemoryLimit(math.huge)
    assert.is_nil(sp.memory().limit)
  end)

  it("a call that would pass it raises, and has changed nothing", function()
    local t = sp.arange(3 * MIB)
    local state, head = sp.State { w = t }, t:narrow(1, 1, 3 * MIB - 1)
    expect.error("zeros: out of memory", function() sp.zeros { 2 * MIB } end)
    expect.error("add: out of memory", function() t:add(1) end)
    expect.error('clone: entry 1 "w": out of memory', function() state:clone() end)
    expect.error("memory limit", function()
      state:map(function(x) return x + 1 end)
    end)
    expect.error("memory limit", function() t:resize_ { 4 * MIB } end)
    expect.error("memory limit", function() head:add_(t:narrow(1, 2, 3 * MIB - 1)) end)
    assert.same({ 3 * MIB, 0, 1 }, { #t, t[1], t[2] })
  end)

  it("work in place needs no room", function()
    local state = sp.State.zeros { { 3 * MIB } }
    state:map_(function(x) return (x + 1) * 2 - x end):add_(state)
    assert.equal(4, state[1][-1])
  end)

  it("an expanded input that a write would spoil is copied at its true size", function()
    local t = sp.ones { 3, MIB }
    t:add_(t:narrow(2, 1, 1):expand { 3, MIB })
    local one = sp.scalar(1)
    sp.State({ t }):map_(function(x)
      local sum = x + one:expand { 3, MIB }
      one:fill_(9)
      return sum
    end)
    assert.equal(3, t:get(-1, -1))
  end)

  it("garbage does not count", function()
    local t = sp.ones { MIB }
    local state, negate = sp.State { t }, sp.kernel(function(x) return -x end)
    for _, makeGarbage in ipairs {
      function() return t + 1 end,
      function() return t:clone() end,
      function() return negate(t) end,
      function() return state * 2 end,
      function()
        return state:map(function(x) return x * 2 end)
      end,
      function()
        return state:map(function(x) return x * (x * 2):get(1) end)
      end,
      function()
        return state:map(function(x) return x * (x * 2)[1] end)
      end,
      function()
        return state:map(function(x) return x * 2 + x:set_(1, 1) end)
      end,
      function()
        return state:map(function(x) return x * (x * 2):sum() end)
      end,
    } do
      for _ = 1, 6 do
        makeGarbage()
      end
    end
    assert.is_true(sp.memory().live <= limit)
  end)
end)
