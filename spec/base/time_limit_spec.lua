local expect = require "spec.support.expect"
local sp = require "statepack"

describe("sp.setTimeLimit", function()
  after_each(function()
    sp.setTimeLimit(nil)
    sp.setMemoryLimit(nil)
  end)

  local one, pair = sp.ones { 1 }, sp.vector { 1, 2 }
  local function vast(...) return one:expand { ... } end
  local long = pair:expand { 2 ^ 35, 2 }

  -- Each is minutes to years of work in little memory, so a call that is not stopped shows as a hang.
  for name, call in pairs {
    ["a product"] = function() return vast(300, 2 ^ 27):matmul(vast(2 ^ 27, 300)) end,
    ["a product with one result"] = function() return vast(1, 2 ^ 36):matmul(vast(2 ^ 36, 1)) end,
    ["a convolution"] = function() return sp.nn.conv2d(vast(1, 64, 300, 300), vast(64, 64, 150, 150)) end,
    ["attention"] = function()
      return sp.nn.attention(vast(1, 64, 16), vast(1, 2 ^ 30, 16), vast(1, 2 ^ 30, 16))
    end,
    ["a sum"] = function() return long:std() end,
    ["column sums"] = function() return long:std(1) end,
    ["a norm of a container"] = function() return sp.State({ w = long }):norm() end,
    ["kthValue"] = function() return long:kthValue(5) end,
    ["a histogram"] = function() return long:histogram(4) end,
    ["topk"] = function() return pair:expand({ 2 ^ 20, 2 ^ 14, 2 }):topk(1, 2) end,
    ["put_"] = function() return pair:clone():put_(1, one:to("i64"):expand { 2 ^ 36 }, 1, { add = true }) end,
    ["=="] = function() return long == pair:clone():expand { 2 ^ 35, 2 } end,
    ["allClose"] = function() return long:allClose(long) end,
    ["a compiled function"] = function()
      return sp.compile(function(x) return long:std(1) + x end)(pair)
    end,
    ["a callback's many short calls"] = function()
      return sp.State({ w = one }):map(function()
        while true do
          one:clone():free()
        end
      end)
    end,
  } do
    it("stops " .. name, function()
      sp.setMemoryLimit(sp.memory().used + 2 ^ 27)
      sp.setTimeLimit(0.01)
      expect.fails(call, "took longer than the time limit of 0.01 s")
    end)
  end

  it("gives each call its own time, and the results that it has without a limit", function()
    local x = sp.rng(1):normal { 3, 70001 }
    local function work()
      local values, positions = x:transpose(1, 2):sort(1)
      return sp.TensorPack { values, positions, x:topk(9, 2), x:std(1), x:exp(), x:matmul(x:transpose(1, 2)) }
    end
    local want = work()
    sp.setTimeLimit(0.001)
    assert.is_false(pcall(long.std, long))
    sp.setTimeLimit(1000)
    assert.equal(want, work())
  end)

  it("leaves a file as it was when it stops a save", function()
    local path = os.tmpname()
    finally(function() os.remove(path) end)
    sp.TensorPack({ pair }):save(path, { format = "npy" })
    local larger = sp.TensorPack { sp.ones { 2 ^ 16 } }
    sp.setTimeLimit(1e-9)
    expect.fails(function() larger:save(path, { format = "npy" }) end, "time limit")
    sp.setTimeLimit(nil)
    assert.equal(pair, sp.load(path)[1])
  end)

  it("refuses what is no time", function()
    for _, bad in ipairs { 0, -1, 0 / 0, "1" } do
      expect.error("number of seconds", function() sp.setTimeLimit(bad) end)
    end
  end)
end)
