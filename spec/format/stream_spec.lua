local sp = require "statepack"
local support = require "spec.support.file_support"

local refuses, list = support.refuses, support.list

local function blend(x, y)
  if not x:isFloat() then return x end
  return (0.9 * x + 0.1 * y):to "bf16"
end

local function same(x) return x end

describe("stream", function()
  local a = sp.State {
    { "w", sp.tensor { { 1, 2, 3 }, { 4, 5, 6 } } },
    { "n", sp.tensor(3, "i64") },
    { "e", sp.zeros { 0 } },
  }
  local b =
    sp.State { { "e", sp.zeros { 0 } }, { "n", sp.tensor(5, "i64") }, { "w", sp.full({ 2, 3 }, 7, "f16") } }
  local folder, pathA, pathB, out
  before_each(function()
    folder = support.newFolder()
    pathA, pathB, out = folder .. "/a.safetensors", folder .. "/b.npz", folder .. "/out.safetensors"
    a:save(pathA, { metadata = { run = "a" } })
    b:save(pathB)
  end)
  after_each(function() support.removeFolder(folder) end)

  it("gives what zipWith gives, from files or memory, to a file or shards", function()
    for _, options in ipairs { {}, { maxShardSize = 12 } } do
      sp.stream({ pathA, pathB }, out, blend, options)
      assert.equal(a:zipWith(b, blend), (sp.load(out)))
      sp.stream({ b, pathA }, out, blend, options)
      assert.equal(b:zipWith(a, blend), (sp.load(out)))
    end
  end)

  it("passes names, or positions where there are none", function()
    local unnamed, keys = sp.State.fromTensorPack(a:toTensorPack()), {}
    local function note(x, _, key)
      keys[#keys + 1] = key
      return x
    end
    sp.stream({ pathA, unnamed }, out, note)
    sp.stream({ unnamed, pathA }, out, note)
    assert.same({ "w", "n", "e", 1, 2, 3 }, keys)
    assert.equal(unnamed, (sp.load(out)))
  end)

  it("takes a kernel, which leaves counters alone", function()
    local mean = sp.kernel(function(x, y) return (x + y) / 2 end)
    sp.stream({ pathA, pathB }, out, mean)
    assert.equal(a:zipWith(b, mean), (sp.load(out)))
    local opaque = sp.State { a = sp.ones { 1 }, b = sp.ones({ 1 }, "f8_e4m3") }
    refuses("do not compute", sp.stream, { opaque, opaque }, out, mean)
  end)

  it("keeps the first input's metadata, where the format can, unless it is given other", function()
    sp.stream({ pathA }, out, same)
    assert.same({ format = "pt", run = "a" }, select(2, sp.inspect(out)))
    sp.stream({ pathA }, out, same, { metadata = { by = "me" } })
    assert.same({ format = "pt", by = "me" }, select(2, sp.inspect(out)))
    sp.stream({ pathA }, pathB, same)
    assert.same({ a, {} }, { sp.load(pathB) })
  end)

  it("may write over an input, and leaves the callback's own tensors alone", function()
    local own = sp.ones { 2, 3 }
    sp.stream({ pathA }, pathA, function(x, key) return key == "w" and own or x end)
    assert.equal(a:set("w", own), (sp.load(pathA)))
  end)

  it("reports progress to a function, or draws a bar", function()
    local calls = {}
    sp.stream({ pathA }, out, same, { progress = function(...) calls[#calls + 1] = { ... } end })
    assert.same({ { 1, 3, "w" }, { 2, 3, "n" }, { 3, 3, "e" } }, calls)
    local code = "sp.stream({ %q }, %q, function(x) return x end, { progress = %s })"
    assert.matches("\r%[#+%] 100%% of 3 entries\n$", support.lua("", code:format(pathA, out, "true")))
    assert.equal("", support.lua("", code:format(pathA, out, "false")))
  end)

  it("leaves the old output, and no litter, when anything fails", function()
    b:save(out)
    local before, mine = list(folder), {}
    local function atCounter(f)
      return function(x, key) return key == "n" and f(x) or x end
    end
    for _, options in ipairs { {}, { maxShardSize = 1 } } do
      assert.equal(
        mine,
        select(2, pcall(sp.stream, { pathA }, out, atCounter(function() error(mine) end), options))
      )
      refuses(
        'stream: entry 2 "n": ',
        sp.stream,
        { pathA },
        out,
        atCounter(function() return sp.ones { 2 } end),
        options
      )
      refuses('stream: entry 2 "n": ', sp.stream, { pathA }, out, atCounter(function() return 1 end), options)
    end
    refuses("stop", sp.stream, { pathA }, out, same, { progress = function() error "stop" end })
    refuses('entry 1 "w": NumPy has no bf16', sp.stream, { pathA, pathB }, folder .. "/out.npz", blend)
    assert.same(before, list(folder))
    assert.equal(b, (sp.load(out)))
  end)

  it("notices an input that is cut short under it", function()
    refuses(
      "cut short while it was open",
      sp.stream,
      { pathA },
      out,
      same,
      { progress = function() support.write(pathA, "") end }
    )
  end)

  it("checks layouts and arguments before it calls the function", function()
    local wide = sp.State { w = sp.ones { 2, 4 }, n = sp.tensor(1), e = sp.zeros { 0 } }
    refuses('stream: entry 1 "w": expected [2,3], got [2,4]', sp.stream, { pathA, wide }, out, error)
    refuses("No such file", sp.stream, { pathA, out }, out, error)
    refuses("at least one input", sp.stream, {}, out, error)
    refuses("a list of paths", sp.stream, pathA, out, error)
    refuses("a path or a State", sp.stream, { 1 }, out, error)
    refuses("a function or a kernel", sp.stream, { pathA }, out)
    refuses("for progress", sp.stream, { pathA }, out, error, { progress = 1 })
    refuses("mmap", sp.stream, { pathA }, out, error, { mmap = true })
  end)

  it("works or refuses by name, at whatever moment its list of inputs is emptied", function()
    local function attempt(instructions)
      local inputs = { pathA }
      debug.sethook(function() inputs[1] = nil end, "", instructions)
      local ok, message = pcall(sp.stream, inputs, out, function(x) return x end)
      debug.sethook()
      return ok, message
    end
    for instructions = 1, 200 do
      local ok, message = coroutine.wrap(attempt)(instructions) -- which leaves this thread's hook alone
      assert(ok or message:find "stream: expected", message)
    end
  end)

  it("holds one entry at a time, even while the collector is stopped", function()
    local entries = {}
    for i = 1, 20 do
      entries[i] = sp.ones({ 1 }):expand { 2 ^ 16 }
    end
    sp.State(entries):save(pathA)
    collectgarbage()
    collectgarbage "stop"
    finally(function() collectgarbage "restart" end)
    local before = sp.memory().live
    local function assertNoneHeld() assert.equal(before, sp.memory().live) end
    local function mix(x, y) return (x - y) * (x + y) + x end
    for _, f in ipairs { blend, same, mix, sp.kernel(mix) } do
      sp.stream({ pathA, pathA }, out, f, { progress = assertNoneHeld })
    end
  end)
end)
