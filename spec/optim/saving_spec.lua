local runs = require "spec.fixtures.optimizers"
local sp = require "statepack"

local fails = require("spec.support.expect").fails

describe("an optimizer's saved state", function()
  it("has the rate, which is taken unless one was given or assigned", function()
    local opt, p, g = sp.optim.adamw { lr = 0.3 }, sp.ones { 2 }, sp.ones { 2 }
    opt:step(p, g)
    opt.lr = 0.1
    local state, assigned = opt:state(), sp.optim.adamw()
    assigned.lr = 0.7
    assert.equal(0.1, state:get("adamw.lr"):item())
    assert.equal(0.1, sp.optim.adamw():load(state).lr)
    assert.equal(0.5, sp.optim.adamw({ lr = 0.5 }):load(state).lr)
    assert.equal(0.7, assigned:load(state).lr)
  end)

  it("is refused by an optimizer with any other option, which stays as it was", function()
    for _, case in ipairs {
      { "sgd", "momentum", 0.9 },
      { "sgd", "nesterov", false },
      { "sgd", "weightDecay", 0.1 },
      { "rmsprop", "alpha", 0.9 },
      { "rmsprop", "eps", 1e-7 },
      { "rmsprop", "momentum", 0.9 },
      { "rmsprop", "weightDecay", 0.1 },
      { "adam", "betas", { 0.5, 0.7 }, "beta2" },
      { "adam", "betas", { 0.4, 0.75 }, "beta1" },
      { "adam", "eps", 1e-7 },
      { "adamw", "weightDecay", 0.1 },
    } do
      local name, options = case[1], {}
      for key, value in pairs(runs.options[name]) do
        options[key] = value
      end
      options[case[2]] = case[3]
      local opt, state = sp.optim[name](options), runs.start(name):state()
      local before = opt:state()
      fails(function() opt:load(state) end, name .. "." .. (case[4] or case[2]), "in the state, but")
      assert.equal(before, opt:state())
    end
  end)

  it("resumes bit for bit in f64, also once a beta's power has all but vanished", function()
    local opt, p, g =
      sp.optim.adam { betas = { 0.6, 0.97 } }, sp.zeros({ 3 }, "f64"), sp.tensor({ 1, -2, 0.3 }, "f64")
    for _ = 1, 100 do
      local resumed, copy = sp.optim.adam({ betas = { 0.6, 0.97 } }):load(opt:state()), p:clone()
      resumed:step(copy, g)
      opt:step(p, g)
      assert.equal(p, copy)
    end
    opt:load(opt:state():set("adam.step", sp.tensor(2 ^ 52, "i64"))) -- which must not take that many rounds
  end)

  it("needs all of its options or none", function()
    local opt = runs.start "adam"
    fails(function() opt:load(opt:state():drop "adam%.eps") end, 'lacks "adam.eps"')
    fails(
      function() opt:load(opt:state():drop("adam%.eps"):push(sp.ones { 2 }, "adam.eps")) end,
      "one floating"
    )
  end)

  it("loads after a cast, but never takes a rate that was rounded to a half", function()
    local small = sp.optim.adam({ lr = 0.3 }):state():to "bf16"
    assert.equal(0.3, sp.optim.adam({ lr = 0.3 }):load(small).lr)
    assert.equal(1e-3, sp.optim.adam():load(sp.optim.adam():state():to "bf16").lr)
    fails(function() sp.optim.adam():load(small) end, "rounded to bf16")
  end)

  it("still loads from each version of its format, and goes on from there", function()
    for _, version in ipairs { 1, 3 } do
      local file = sp.load(("spec/fixtures/optimizers-%d.safetensors"):format(version))
      for name, options in pairs(runs.options) do
        local opt, params = runs.start(name)
        local resumed, copy = sp.optim[name](options):load(sp.unflatten(file, name)), params:clone()
        runs.step(opt, params, 3)
        runs.step(resumed, copy, 3)
        assert.equal(params:get "fc.weight", copy:get "fc.weight")
        assert.is_true(version == 1 or params == copy and opt:state() == resumed:state())
      end
    end
  end)
end)

describe("half-precision parameters", function()
  it("follow an f32 copy exactly, however small the updates", function()
    for name in pairs(runs.options) do
      for _, dtype in ipairs { "f16", "bf16" } do
        local half = sp.State { w = sp.ones({ 5 }, dtype), b = sp.ones { 2 } }
        local full, grads = half:to "f32", sp.rng(1):uniform(half, "f32") + half:to "f32"
        local first, second = sp.optim[name] { lr = 1e-4 }, sp.optim[name] { lr = 1e-4 }
        for _ = 1, 100 do
          first:step(half, grads)
          second:step(full, grads)
        end
        assert.equal(full:get("w"):to(dtype), half:get "w")
        assert.equal(full:get "b", half:get "b")
        assert.is_true(half:get("w"):lt(1):all())
      end
    end
  end)

  it("overflow to infinity, and not to NaN", function()
    local opt, p = sp.optim.sgd { lr = 1 }, sp.full({ 1 }, 60000, "f16")
    opt:step(p, sp.scalar(-10000))
    opt:step(p, sp.scalar(-1))
    assert.equal(math.huge, p[1])
  end)
end)

describe("what sp.unflatten gives", function()
  local function numbered(names)
    local entries = {}
    for i, name in ipairs(names) do
      entries[i] = { name, sp.full({ 2 }, i) }
    end
    return sp.State(entries)
  end

  it("goes straight back into copy_", function()
    for _, model in ipairs {
      numbered { "fc.weight", "fc.bias", "gain" },
      numbered { "1.weight", "0.weight", "layers.10.w", "layers.2.w" },
      numbered { "1.weight", "2.weight" },
      numbered { "1.1", "1.2" },
      numbered { "2", "1" },
      numbered { "1", "0" },
      numbered({ "a", "b", "c" }):toTensorPack(),
    } do
      local copy = model:clone():fill_(0)
      assert.equal(model, copy:copy_(sp.unflatten(sp.flatten { model = model }).model))
    end
  end)

  it("leaves copy_ its lists, and its checks", function()
    local model, a, b = numbered { "w", "b" }, sp.zeros { 2 }, sp.full({ 2 }, 5)
    assert.same({ 0, 0, 5, 5 }, model:copy_({ a, b }):toVector():toList())
    assert.same({ 5, 5, 0, 0 }, model:copy_({ { "b", a }, { "w", b } }):toVector():toList())
    fails(function() model:copy_ { w = a, c = { b = b } } end, "saving_spec.lua:", "copy_:", '"b"')
    fails(function() model:copy_ { w = a, b = 1 } end, "saving_spec.lua:", "copy_:", '"b"')
    fails(function() model:copy_(1) end, "saving_spec.lua:", "copy_:")
  end)
end)
