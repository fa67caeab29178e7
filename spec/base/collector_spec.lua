local sp = require "statepack"

local MIB = 2 ^ 20

local function megabytes(count) return sp.zeros({ count * MIB }, "u8") end

--- How many collections finish while `f` runs. Each one finalizes an object, which leaves the next.
local function collections(f)
  local count, counting = 0, true
  local function leave()
    local function finalize()
      if not counting then return end
      count = count + 1
      leave()
    end
    if jit then
      getmetatable(newproxy(true)).__gc = finalize
    else
      setmetatable({}, { __gc = finalize })
    end
  end
  leave()
  f()
  counting = false
  return count
end

--- Leaves so much garbage that the next call that may collect will.
local function litter()
  collectgarbage()
  collectgarbage()
  sp.setAutoCollect(false)
  for _ = 1, 3 do
    megabytes(sp.memory().live / MIB > 64 and 128 or 64)
  end
  sp.setAutoCollect(true)
end

--- Runs a script in a process of its own, and returns the number that it prints.
local function inOwnProcess(code)
  local path = os.tmpname()
  local file = assert(io.open(path, "w"))
  file:write('local sp = require "statepack"\n', code)
  file:close()
  local child = assert(io.popen(os.getenv "LUA" .. " " .. path .. " 2>&1"))
  local output = child:read "*a"
  child:close()
  os.remove(path)
  return (assert(tonumber(output), output))
end

describe("the collector #once", function()
  after_each(function()
    sp.setAutoCollect(true)
    sp.setMemoryLimit(nil)
    collectgarbage()
  end)

  it("is never run by calls that make no garbage, however much waits for it", function()
    local x, y, list = sp.ones { 4 }, sp.ones { 4 }, { 0, 0, 0, 0 }
    local a, b = sp.State { w = sp.ones { 4 } }, sp.State { w = sp.ones { 4 } }
    local kernel, optimizer = sp.kernel(function(p, q) return p * q + 1 end), sp.optim.adam {}
    local function frame()
      x:add_(y):mul_(0.5):copy_(list):set_(1, x:sum() + x[2] + x:size(1))
      x:toList(list)
      a:lerp_(b, 0.5):fill_(1):copy_(b)
      kernel:into(a, a, b)
      optimizer:step(a, b)
    end
    frame()
    litter()
    local live = sp.memory().live
    assert.equal(0, collections(frame))
    assert.equal(live, sp.memory().live)
    x:clone()
    assert.is_true(sp.memory().live < live - 128 * MIB)
  end)

  it("is not run by tracing", function()
    local x, out = sp.ones { 4 }, sp.zeros { 4 }
    local compiled = sp.compile(function(y) return y:flip(1) + y end)
    litter()
    local live = sp.memory().live
    compiled:into(out, x)
    assert.is_true(sp.memory().live >= live)
  end)

  it("does not make room in the middle of a trace", function()
    local bytes, seen = ("x"):rep(8 * MIB), {}
    local function fits() return (pcall(sp.fromBytes, { #bytes }, bytes, "u8")) end
    local traced = sp.compile(function() seen.fitted = fits() end)
    litter()
    sp.setMemoryLimit(sp.memory().used + MIB)
    finally(function() sp.setMemoryLimit(nil) end)
    traced:into {}
    assert.is_false(seen.fitted)
    assert.is_true(fits())
  end)

  it("is not run in 1,000 frames of a compiled policy beside a large heap, with a reload halfway", function()
    if not sp.config().features.jansson then return pending "needs jansson" end
    local rng = sp.rng(1)
    local net = rng:normal(sp.State.zeros { w1 = { 50, 16, 8 }, w2 = { 50, 4, 16 } })
    local policy = sp.compile(
      function(w, x) return sp.nn.linear(sp.nn.linear(x, w:get "w1"):relu(), w:get "w2"):argmax(-1) end
    )
    local senses, actions, bytes = rng:normal { 50, 8 }, sp.zeros({ 50 }, "i64"), rng:normal(net):encode()
    policy:into(actions, net, senses)
    local world = {}
    for i = 1, 200 do
      world[i] = (" "):rep(1e6) .. i
    end
    collectgarbage()
    collectgarbage()
    local before = actions:clone()
    local function frames(count)
      for _ = 1, count do
        policy:into(actions, net, senses)
      end
    end
    assert.equal(
      0,
      collections(function()
        frames(500)
        megabytes(80)
        net:copy_(sp.decode(bytes))
        frames(500)
      end)
    )
    assert.is_true(#world == 200 and actions ~= before and actions == policy(net, senses))
  end)

  it("is not run by the first run of work in place either", function()
    local x = sp.ones({ 4 }, "i16")
    litter()
    assert.equal(0, collections(function() x:add_(3):fill_(2) end))
  end)

  it("is owed nothing for results that were freed", function()
    local x = megabytes(80)
    collectgarbage()
    x:clone():free() -- may collect, for x itself
    x:clone():free()
    assert.equal(
      0,
      collections(function()
        for _ = 1, 5 do
          (x + 1):free()
          x:clone():free()
        end
      end)
    )
  end)

  it("is left alone after setAutoCollect(false), short of the memory limit", function()
    collectgarbage()
    local live = sp.memory().live
    sp.setAutoCollect(false)
    local function drop()
      for _ = 1, 10 do
        megabytes(20)
      end
    end
    assert.equal(0, collections(drop))
    assert.equal(live + 200 * MIB, sp.memory().live)
    sp.setMemoryLimit(sp.memory().used - 100 * MIB)
    assert.is_true(collections(drop) > 0)
    assert.has_error(function() sp.setAutoCollect(0) end)
  end)

  it("waits for garbage in proportion to Lua's heap, and no longer", function()
    local peak = inOwnProcess [[
      if not jit then collectgarbage "incremental" end
      local world = {}
      while collectgarbage "count" < 20 * 1024 do world[#world + 1] = { #world } end
      collectgarbage()
      local x = sp.ones { 2 ^ 18 }
      for _ = 1, 500 do local _ = x + 1 end
      print(sp.memory().peak / collectgarbage "count" / 1024)
    ]]
    assert.is_true(peak > 6 and peak < 8.5, tostring(peak))
  end)

  it("is brought nearer by mapped files", function()
    if not sp.config().features.jansson then return pending "needs jansson" end
    local path = os.tmpname()
    sp.State({ w = sp.ones { 2.5e6 } }):save(path, { format = "safetensors" })
    local maxAlive = inOwnProcess(([[
      local alive, max = setmetatable({}, { __mode = "v" }), 0
      for i = 1, 30 do
        alive[i] = sp.load(%q, { mmap = true }):scale_(2)
        local count = 0
        for _ in pairs(alive) do count = count + 1 end
        max = math.max(max, count)
      end
      print(max)
    ]]):format(path))
    os.remove(path)
    assert.is_true(maxAlive <= 9, tostring(maxAlive))
  end)
end)
