local sp = require "statepack"
local support = require "spec.support.file_support"

local refuses, list = support.refuses, support.list

local function same(x) return x end

local function rebuild(x, name)
  if name == "mask" then return false end
  if name ~= "qk" then return x:to "f64" end
  return { { "q", x[1] }, { "k", x[2] } }
end

describe("transform", function()
  local state = sp.State {
    { "mask", sp.ones({ 3 }, "i8") },
    { "qk", sp.arange(80, "f32"):view { 2, 40 } },
    { "n", sp.tensor(3, "i64") },
  }
  local folder, input, out
  before_each(function()
    folder = support.newFolder()
    input, out = folder .. "/in.safetensors", folder .. "/out"
    state:save(input, { metadata = { run = "a" } })
  end)
  after_each(function() support.removeFolder(folder) end)

  local targets = {
    { format = "safetensors" },
    { maxShardSize = 100 },
    { format = "gguf" },
    { format = "npz" },
    { format = "pytorch" },
  }

  it("gives what flatMap gives, in every format, whether the header shrinks or grows", function()
    local function multiply(x, name)
      local parts = {}
      for i = 1, 9 do
        parts[i] = { name:rep(15) .. i, x + i }
      end
      return parts
    end
    for _, options in ipairs(targets) do
      for _, f in ipairs {
        rebuild,
        multiply,
        function(x, name) return name == "qk" and x end,
        function() return false end,
      } do
        sp.transform(input, out, f, options)
        assert.equal(state:flatMap(f), (sp.load(out)))
      end
    end
  end)

  it("leaves no trace of the room that it kept for a GGUF header", function()
    sp.transform(
      state:rename("^", ("x"):rep(99)),
      out,
      function(x, name) return { { name:sub(100), x } } end,
      { format = "gguf" }
    )
    assert.equal(state:encode { format = "gguf" }, support.read(out))
  end)

  it("keeps the input's metadata, reports progress, and may write over its input", function()
    local steps = {}
    sp.transform(input, input, rebuild, { progress = function(...) steps[#steps + 1] = { ... } end })
    assert.same({ { 1, 3, "mask" }, { 2, 3, "qk" }, { 3, 3, "n" } }, steps)
    assert.same({ state:flatMap(rebuild), { format = "pt", run = "a" } }, { sp.load(input) })
  end)

  it("reads as only and dtype say", function()
    sp.transform(input, out, same, { only = "^[qn]", dtype = "bf16" })
    assert.equal(state:drop("mask"):to "bf16", (sp.load(out)))
    refuses("only is for reading a file", sp.transform, state, out, same, { only = "n" })
  end)

  it("passes positions where there are no names", function()
    sp.transform(state:toTensorPack(), out, function(x, i) return i > 1 and { x, x + i } end)
    assert.equal(sp.State { state[2], state[2] + 2, state[3], state[3] + 3 }, (sp.load(out)))
  end)

  it("lets the function keep an entry for later", function()
    local kept
    sp.transform(input, out, function(x, name)
      kept = name == "qk" and x or kept
      return name == "n" and { { "sum", kept + x } }
    end)
    assert.equal(sp.State { sum = state[2] + 3 }, (sp.load(out)))
  end)

  it("names the entry at fault, and writes nothing", function()
    local function fails(text, f, options) refuses(text, sp.transform, input, out, f, options) end
    fails(
      'transform: entry 2 "qk": expected a tensor',
      function(x, name) return name ~= "qk" and x or nil end
    )
    fails('"twice"', function(x) return { { "twice", x } } end)
    fails("mine", function() error "mine" end)
    fails("UTF-8", function(x, name) return { { name .. "\255", x } } end)
    fails("UTF-8", function(x, name) return { { name .. "\255", x } } end, { format = "gguf" })
    fails("npy", same, { format = "npy" })
    fails("a function", 3)
    assert.same({ "in.safetensors" }, list(folder))
  end)

  it("holds a few entries at a time, as diff does", function()
    local entries = {}
    for i = 1, 40 do
      entries[i] = sp.full({ 1 }, i):expand { 2 ^ 18 }
    end
    sp.State(entries):save(input)
    local limit = sp.memory().limit
    finally(function() sp.setMemoryLimit(limit) end)
    collectgarbage()
    sp.setMemoryLimit(sp.memory().used + 2 ^ 24)
    sp.transform(input, out, function(x) return x * 2 + 1 end)
    assert.equal(41, sp.diff(input, out).changed[40].maxAbs)
  end)
end)
