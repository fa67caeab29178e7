local sp = require "statepack"

local refuses = require("spec.support.expect").refuses

local state, unnamed

before_each(function()
  state = sp.State {
    { "fc.weight", sp.matrix { { 1, 2, 3 }, { 4, 5, 6 } } },
    { "fc.bias", sp.vector { 7, 8 } },
    { "bn.steps", sp.tensor(9, "i64") },
  }
  unnamed = sp.State.fromTensorPack(state:toTensorPack())
end)

describe("filter and drop", function()
  it("choose by a Lua pattern or a function, in order", function()
    assert.same({ "fc.weight", "fc.bias" }, state:filter("^fc%."):names())
    assert.same({ "bn.steps" }, state:drop("^fc%."):names())
    assert.same(
      { "fc.bias" },
      state:filter(function(x, name) return x:isFloat() and name ~= "fc.weight" end):names()
    )
    assert.same({ { 2, 3 }, {} }, unnamed:drop(function(_, index) return index == 2 end):shapes())
    assert.is_true(sp.State.empty() == state:filter "absent")
  end)

  it("share memory, and keep a layout whatever the function does to its handle", function()
    local kept = state:filter(function(x) return x:resize_ { 1 } end)
    assert.is_true(kept == state)
    kept:get("fc.bias"):fill_(0)
    assert.same({ 0, 0 }, state:get("fc.bias"):toList())
  end)

  it("refuse what cannot be matched, at the caller's line", function()
    refuses('filter: pattern "fc[": malformed pattern', state.filter, state, "fc[")
    refuses('rename: pattern "(": unfinished capture', state.rename, state, "(", string.upper)
    refuses("no names", unnamed.drop, unnamed, "fc")
    local _, message = pcall(function() state:drop(3) end)
    assert.matches("surgery_spec.lua:%d+: drop: expected a pattern or a function, got 3", message)
  end)
end)

describe("rename", function()
  it("names itself when a replacement function returns what is not text", function()
    refuses("rename: expected a string or nil to put in", state.rename, state, "fc", function() return {} end)
  end)

  it("substitutes as string.gsub does", function()
    assert.same({ "weight_fc", "bias_fc", "steps_bn" }, state:rename("(%a+)%.(%a+)", "%2_%1"):names())
    assert.same(
      { "head.weight", "head.b", "bn.steps" },
      state:rename("%a+", { fc = "head", bias = "b" }):names()
    )
    assert.same({ "FC.weight", "FC.bias", "BN.steps" }, state:rename("^%a+", string.upper):names())
  end)

  it("takes a function, whose nil keeps the name", function()
    local renamed = state:rename(function(name, x) return not x:isFloat() and "_" .. name or nil end)
    assert.same({ "fc.weight", "fc.bias", "_bn.steps" }, renamed:names())
    assert.is_true(renamed:toTensorPack() == state:toTensorPack())
    assert.same({ "p1", "p2", "p3" }, unnamed:rename(function(index) return "p" .. index end):names())
    assert.same({ "FC.WEIGHT", "FC.BIAS", "BN.STEPS" }, state:rename(string.upper):names())
  end)

  it("names both sides of a collision", function()
    local message = 'rename: entry 2 "fc.bias": the name "fc" is already taken by entry 1 "fc.weight"'
    refuses(message, state.rename, state, "%..*", "")
    refuses("expected a new name or nil, got 1", state.rename, state, function() return 1 end)
    refuses("a replacement", state.rename, state, "fc")
  end)

  it("passes a callback's error on unchanged", function()
    local thrown = {}
    local function throw() error(thrown) end
    assert.equal(thrown, select(2, pcall(state.rename, state, "fc", throw)))
    assert.equal(thrown, select(2, pcall(state.rename, state, throw)))
  end)
end)

describe("flatMap", function()
  it("reshapes, splits and drops entries", function()
    local result = state:flatMap(function(x, name)
      if name == "fc.weight" then return { { "top", x[1] }, { "bottom", x[2] } } end
      return name == "fc.bias" and x:unsqueeze(1)
    end)
    assert.same({ "top", "bottom", "fc.bias" }, result:names())
    assert.same({ { 3 }, { 3 }, { 1, 2 } }, result:shapes())
    assert.same({ 4, 5, 6 }, result:get("bottom"):toList())
  end)

  it("takes plain lists of tensors for entries without names", function()
    local result = unnamed:flatMap(function(x, index) return index == 1 and x:chunk(2, 1) or {} end)
    assert.same({ { 1, 3 }, { 1, 3 } }, result:shapes())
  end)

  it("does not take a forgotten return, or a stray table, for a drop", function()
    refuses('flatMap: entry 1 "fc.weight": expected a tensor', state.flatMap, state, function() end)
    refuses("a list of {name, tensor}", state.flatMap, state, function(x) return { q = x } end)
    refuses("as result 1", state.flatMap, state, function(x) return { "q", x } end)
    refuses("already taken", state.flatMap, state, function(x) return { { "q", x } } end)
    refuses("all named", state.flatMap, unnamed, function(x, i) return i == 1 and x or { { "q", x } } end)
  end)
end)

describe("update", function()
  it("replaces the entries that the other has, and keeps the order", function()
    local bias = sp.zeros { 2 }
    local updated = state:update(sp.State { ["fc.bias"] = bias })
    assert.is_true(updated == state:set("fc.bias", bias))
    assert.is_true(updated:get("fc.bias"):isSetTo(bias))
    assert.is_true(updated == state:update(updated:toTensorPack()))
    assert.is_true(unnamed == unnamed:update(sp.State.empty()))
  end)

  it("refuses another name, shape or type", function()
    local function updating(name, tensor) return state:update(sp.State { [name] = tensor }) end
    refuses('update: entry 1 "fc.bais": there is no entry', updating, "fc.bais", sp.zeros { 2 })
    refuses('entry 2 "fc.bias": expected f32 [2], got f32 [3]', updating, "fc.bias", sp.zeros { 3 })
    refuses("expected f32 [2], got f16 [2]", updating, "fc.bias", sp.zeros({ 2 }, "f16"))
    refuses("expected all 3 entries, got 2", unnamed.update, unnamed, state:filter "fc")
  end)
end)

describe("sp.flatten and sp.unflatten", function()
  local x = sp.ones { 1 }

  it("join keys with dots, in natural order, and keep a container's own order", function()
    local flat = sp.flatten(
      { net = state, layers = { [10] = x, [2] = { b = x, a = x } }, pack = sp.TensorPack { x } },
      "run"
    )
    assert.same({
      "run.layers.2.a",
      "run.layers.2.b",
      "run.layers.10",
      "run.net.fc.weight",
      "run.net.fc.bias",
      "run.net.bn.steps",
      "run.pack.1",
    }, flat:names())
    assert.is_true(flat:get("run.layers.10"):isSetTo(x))
    assert.is_true(sp.State.empty() == sp.flatten { none = {} })
  end)

  it("let an object flatten itself", function()
    local object = setmetatable({}, {
      __index = { flatten = function(_, prefix) return sp.State { [prefix .. ".inner"] = x } end },
    })
    assert.same({ "a.b.inner" }, sp.flatten({ a = { b = object } }):names())
  end)

  it("undo each other, with whole numbers as integer keys", function()
    local flat = sp.State { ["h.0.w"] = x, ["h.1.w"] = x, ["h.01"] = x, ["odd..name."] = x }
    local nested = sp.unflatten(flat)
    assert.is_true(nested.h[0].w:isSetTo(x) and nested.h[1].w:isSetTo(x) and nested.h["01"]:isSetTo(x))
    assert.equal(#flat, #flat:update(sp.flatten(nested)))
    assert.equal(#flat, #sp.flatten(nested))
    assert.equal(2, #sp.unflatten(sp.flatten { x, x }))
  end)

  it("read only what lies under a prefix", function()
    local nested = sp.unflatten(state:push(x, "fc2.weight"), "fc")
    assert.same({ "bias", "weight" }, sp.flatten(nested):names())
    assert.same({ 7, 8 }, sp.unflatten(state, "fc.bias"):toList())
    assert.same({}, sp.unflatten(state, "absent"))
  end)

  it("refuse what would be lost", function()
    refuses(
      'flatten: "a.rate": expected a tensor, a container or a table, got 0.5',
      sp.flatten,
      { a = { rate = 0.5 } }
    )
    refuses("as a key, got the boolean true", sp.flatten, { [true] = x })
    refuses('"a.b"', sp.flatten, { a = { b = x }, ["a.b"] = x })
    refuses('two values have the name "1"', sp.flatten, { x, ["1"] = x })
    local loop = {}
    loop.again = loop
    refuses("does one hold itself", sp.flatten, loop)
    refuses('"fc" is both an entry and the start', sp.unflatten, state:push(x, "fc"))
    refuses('"fc.bias" is both an entry and the start', sp.unflatten, state:push(x, "fc.bias.x"))
    refuses('"fc" is both', sp.unflatten, state:push(x, "fc"), "fc")
  end)
end)
