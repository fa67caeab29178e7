local expect = require("spec.support.expect")
local sp = require "statepack"

local unpack = table.unpack or unpack

local fails = expect.fails

local LAYOUT = { { "fc.weight", { 3, 5 } }, { "fc.bias", { 3 } }, { "gain", {} }, { "none", { 0, 2 } } }
local function random(seed, dtype) return sp.State.zeros(LAYOUT):to(dtype or "f32"):normal_(sp.rng(seed)) end

local function train(opt, params, first, last)
  for step = first, last do
    opt:step(params, random(100 + step))
  end
  return params
end

-- The rules as their authors state them, for one number. `s` holds the slots.
local oracle = {}

function oracle.sgd(o, s, p, g)
  g = g + (o.weightDecay or 0) * p
  s.b = s.b and (o.momentum or 0) * s.b + g or g
  return p - (o.lr or 1e-3) * (o.nesterov and g + o.momentum * s.b or s.b)
end

function oracle.rmsprop(o, s, p, g)
  local alpha = o.alpha or 0.99
  g = g + (o.weightDecay or 0) * p
  s.v, s.m = alpha * (s.v or 0) + (1 - alpha) * g ^ 2, alpha * (s.m or 0) + (1 - alpha) * g
  s.b = (o.momentum or 0) * (s.b or 0)
    + g / (math.sqrt(o.centered and s.v - s.m ^ 2 or s.v) + (o.eps or 1e-8))
  return p - (o.lr or 1e-2) * s.b
end

function oracle.adam(o, s, p, g)
  local b1, b2 = unpack(o.betas or { 0.9, 0.999 })
  g = g + (o.weightDecay or 0) * p
  s.t, s.m, s.v = (s.t or 0) + 1, b1 * (s.m or 0) + (1 - b1) * g, b2 * (s.v or 0) + (1 - b2) * g ^ 2
  return p - (o.lr or 1e-3) * s.m / (1 - b1 ^ s.t) / (math.sqrt(s.v / (1 - b2 ^ s.t)) + (o.eps or 1e-8))
end

function oracle.adamw(o, s, p, g)
  local shrunk = p * (1 - (o.lr or 1e-3) * (o.weightDecay or 1e-2))
  return oracle.adam({ lr = o.lr, betas = o.betas, eps = o.eps }, s, shrunk, g)
end

local CASES = {
  { "sgd", {} },
  { "sgd", { lr = 0.1, momentum = 0.9, weightDecay = 0.1 } },
  { "sgd", { lr = 0.1, momentum = 0.5, nesterov = true } },
  { "rmsprop", {} },
  { "rmsprop", { momentum = 0.9, eps = 1e-2 } },
  { "rmsprop", { centered = true, alpha = 0.9 } },
  { "rmsprop", { centered = true, momentum = 0.5, weightDecay = 0.1 } },
  { "adam", {} },
  { "adam", { lr = 0.1, betas = { 0, 0.9 }, eps = 1e-2, weightDecay = 0.1 } },
  { "adamw", {} },
  { "adamw", { lr = 0.1, weightDecay = 0.5 } },
}

for number, case in ipairs(CASES) do
  local name, options = case[1], case[2]
  local function new() return sp.optim[name](options) end

  describe(("%s (case %d)"):format(name, number), function()
    it("follows its rule, in f32 and in f64", function()
      for dtype, tolerance in pairs { f32 = 1e-5, f64 = 1e-12 } do
        local got = train(new(), random(1, dtype), 1, 20):toVector():toList()
        for i, p in ipairs(random(1, dtype):toVector():toList()) do
          local slots, want = {}, p
          for step = 1, 20 do
            want = oracle[name](options, slots, want, random(100 + step):toVector()[i])
          end
          assert.is_near(want, got[i], tolerance)
        end
      end
    end)

    it("resumes bit for bit from a file, also one from before the first step", function()
      for _, dtype in ipairs { "f32", "bf16", "f64" } do
        for _, stop in ipairs { 0, 3 } do
          local opt, resumed = new(), new()
          local params = train(opt, random(1, dtype), 1, stop)
          local copy = params:clone()
          resumed:load((sp.decode(opt:state():encode())))
          assert.is_true(resumed:state() == opt:state())
          assert.is_true(train(opt, params, stop + 1, 6) == train(resumed, copy, stop + 1, 6))
          assert.is_true(resumed:state() == opt:state())
        end
      end
    end)

    it("shares no memory with a state that it gave or took", function()
      local a, b = new(), new()
      local params = train(a, random(1), 1, 2)
      local state = a:state()
      local before = state:clone()
      train(b:load(state), params, 3, 3)
      assert.is_true(a:state() == before and state == before)
      local after = b:state()
      train(a, params, 4, 4)
      assert.is_true(b:state() == after and state == before)
    end)

    it("treats packs, unnamed States and a lone tensor alike", function()
      local want = train(new(), random(1), 1, 3)
      local pack = train(new(), random(1):toTensorPack(), 1, 3)
      assert.is_true(pack == want:toTensorPack())
      local unnamed, lone = sp.State.fromTensorPack(random(1):toTensorPack()), random(1):get(1)
      local first, second = new(), new()
      for step = 1, 3 do
        first:step(unnamed, random(100 + step):toTensorPack())
        second:step(lone, random(100 + step):get(1))
        first, second = new():load(first:state()), new():load(second:state())
      end
      assert.is_true(unnamed:toTensorPack() == pack and lone == want:get(1))
    end)

    it("makes no garbage", function()
      local counted = random(1, "bf16"):push(sp.tensor(7, "i64"), "count")
      for _, params in ipairs { random(1), counted, random(1):get(1) } do
        local opt, grads = new(), params:clone()
        opt:step(params, grads) -- which makes the slots
        local step = 0
        expect.noGarbage(function()
          step = step + 1
          opt.lr = 1e-3 / step
          opt:step(params, grads)
        end)
      end
    end)
  end)
end

describe("an optimizer's step", function()
  local function reversed(state)
    local entries = {}
    for name, tensor in state:entries() do
      table.insert(entries, 1, { name, tensor })
    end
    return sp.State(entries)
  end

  it("matches gradients, and parameters that come anew, by name", function()
    local opt, params = sp.optim.adam(), random(1)
    opt:step(params, reversed(random(101)))
    opt:step(reversed(params), random(102))
    opt:load(reversed(opt:state())):step(params, random(103))
    assert.is_true(params == train(sp.optim.adam(), random(1), 1, 3))
  end)

  it("leaves counters alone, whether or not the gradients have them", function()
    local function counted(state) return sp.State({ count = sp.tensor(7, "i64") }):append(state) end
    local want = counted(train(sp.optim.adamw(), random(1), 1, 2))
    local opt, params = sp.optim.adamw(), counted(random(1))
    opt:step(params, reversed(counted(random(101))))
    opt:step(params, reversed(random(102)))
    assert.is_true(params == want)
    assert.is_false(opt:state():has "count.exp_avg")

    opt, params = sp.optim.adamw(), counted(random(1)):toTensorPack()
    opt:step(params, counted(random(101)))
    opt:step(params, random(102):toTensorPack())
    assert.is_true(params == want:toTensorPack())
  end)

  it("keeps f32 slots for halves and f64 slots for doubles", function()
    local params =
      sp.State { a = sp.ones({ 2 }, "f16"), b = sp.ones({ 2 }, "bf16"), c = sp.ones({ 2 }, "f64") }
    local opt = sp.optim.sgd { lr = 0.5, momentum = 0.9 }
    opt:step(params, sp.State.full(params:shapes(), 1 + 2 ^ -20))
    for name, dtype in pairs { a = "f32", b = "f32", c = "f64" } do
      assert.is_true(opt:state():get(name .. ".momentum_buffer") == sp.full({ 2 }, 1 + 2 ^ -20, dtype))
    end
    assert.same({ 0.5, 0.5, 0.5 - 2 ^ -21 }, { params:get("a")[1], params:get("b")[1], params:get("c")[1] })
  end)

  it("updates tied weights once, from the first name's gradient", function()
    local w = sp.ones { 3 }
    local opt = sp.optim.sgd { lr = 0.25, momentum = 0.5 }
    for _ = 1, 2 do
      opt:step(sp.State { a = w, b = w }, sp.State { a = sp.ones { 3 }, b = sp.full({ 3 }, 100) })
    end
    assert.same({ 0.375, 0.375, 0.375 }, w:toList())
  end)

  it("accepts a group with nothing to update", function()
    for _, name in ipairs { "rmsprop", "adam" } do
      local opt = sp.optim[name]()
      opt:step(sp.State.empty(), sp.State.empty())
      assert.is_true(opt:load(opt:state()):state() == sp.optim[name]():state())
    end
  end)

  it("uses the rate of the moment", function()
    local opt, p = sp.optim.sgd { lr = 1 }, sp.zeros { 1 }
    opt:step(p, sp.ones { 1 })
    opt.lr = 0.5
    opt:step(p, sp.ones { 1 })
    assert.same({ -1.5, 0.5 }, { p[1], opt.lr })
  end)

  it("stays finite under a constant gradient with centered RMSprop", function()
    -- Only some gradients round the variance below zero.
    local opt, p, g = sp.optim.rmsprop { centered = true }, sp.zeros { 200 }, sp.arange(200) * 0.013 + 0.1
    for _ = 1, 2000 do
      opt:step(p, g)
    end
    assert.is_true(p:isFinite():all())
    assert.is_true(opt:state():get("1.centered.avg"):min() >= 0)
  end)
end)

describe("RMSprop's state", function()
  local function after(options)
    local opt = sp.optim.rmsprop(options)
    opt:step(sp.State { w = sp.zeros { 1 } }, sp.State { w = sp.scalar(4) })
    return opt:state():drop "^rmsprop%."
  end

  it("has Burn's names and values", function()
    local state = after { alpha = 0.5, centered = true, momentum = 0.9 }
    assert.same(
      { "w.square_avg.square_avg", "w.centered.grad_avg", "w.momentum.buf", "w.centered.avg" },
      state:names()
    )
    assert.same({ 8, 2, 2, 4 }, state:toVector():toList())
    assert.equal(2, sp.optim.CenteredState.unflatten("w.centered", state).gradAvg:item())

    state = after { alpha = 0.5 }
    assert.same({ "w.square_avg.square_avg", "w.centered.avg" }, state:names())
    assert.same({ 8, 8 }, state:toVector():toList())
  end)
end)

describe("an optimizer refuses", function()
  it("bad options", function()
    for _, name in ipairs { "sgd", "rmsprop", "adam", "adamw" } do
      fails(
        function() sp.optim[name] { lr = -1 } end,
        "optim_spec.lua:",
        name .. ": lr:",
        "non-negative",
        "-1"
      )
      fails(function() sp.optim[name] { lr = 0 / 0 } end, "lr:")
      fails(function() sp.optim[name] { weightDecay = "0.1" } end, "weightDecay:")
      fails(function() sp.optim[name] { weight_decay = 0.1 } end, "weight_decay")
    end
    fails(function() sp.optim.sgd { nesterov = true } end, "momentum")
    fails(function() sp.optim.rmsprop { alpha = 1.5 } end, "alpha:", "[0, 1]")
    fails(function() sp.optim.rmsprop { centered = 1 } end, "centered:")
    fails(function() sp.optim.adam { betas = { 0.9, 1 } } end, "betas[2]:", "[0, 1)")
    fails(function() sp.optim.adam { betas = 0.9 } end, "betas:")
  end)

  it("bad assignments", function()
    local opt = sp.optim.sgd { lr = 0.5 }
    fails(function() opt.lr = -0.1 end, "optim_spec.lua:", "lr:", "-0.1")
    fails(function() opt.momentum = 0.9 end, "only lr")
    assert.equal(0.5, opt.lr)
  end)

  it("bad operands, and changes nothing", function()
    local wrong = random(2):drop("bias"):push(sp.zeros { 4 }, "fc.bias")
    for _, steps in ipairs { 0, 2 } do
      local opt = sp.optim.adam()
      local params = train(opt, random(1), 1, steps)
      local locked = params:set("gain", sp.tensor(1):setFlag_ "readonly")
      local before, state = params:clone(), opt:state()
      fails(function() opt:step(params, wrong) end, "optim_spec.lua:", "step:", "fc.bias", "[3]", "[4]")
      fails(function() opt:step(params, random(2):drop "gain") end, "gain")
      fails(function() opt:step(params, random(2):get(1)) end, "gradients")
      fails(function() opt:step(params) end, "gradients", "nil")
      fails(function() opt:step({}, {}) end, "parameters")
      fails(function() opt.step(params, params) end, "an optimizer")
      fails(function() opt:step(locked, random(2)) end, "read-only")
      if steps > 0 then
        fails(function() opt:step(wrong, wrong) end, "fc.bias.exp_avg", "[3]", "[4]")
        fails(function() opt:step(params:drop "gain", params:drop "gain") end, "gain.exp_avg")
      end
      assert.is_true(params == before and opt:state() == state)
    end
    fails(function() sp.optim.sgd():step(sp.ones { 2, 3 }, sp.ones { 3 }) end, "[2,3]", "[3]")
    fails(function() sp.optim.sgd():step(sp.ones({ 2 }, "i32"), sp.ones { 2 }) end, "floating", "i32")
  end)

  it("another optimizer's state, and changes nothing", function()
    local kinds = { CASES[1], CASES[2], CASES[4], CASES[5], CASES[6], CASES[8], CASES[10] }
    for _, from in ipairs(kinds) do
      local other = sp.optim[from[1]](from[2])
      train(other, random(1), 1, 1)
      for _, to in ipairs(kinds) do
        for steps = 0, to == from and -1 or 1 do
          local opt = sp.optim[to[1]](to[2])
          train(opt, random(2), 1, steps)
          local before = opt:state()
          fails(function() opt:load(other:state()) end, "load:", "slot")
          assert.is_true(opt:state() == before)
        end
      end
    end
  end)

  it("a state with a slot missing or misshapen, rather than start afresh", function()
    local opt = sp.optim.adam()
    local params = train(opt, random(1), 1, 1)
    local state = opt:state()
    fails(function() sp.optim.adam():load(state:drop "gain.exp_avg_sq") end, "gain.exp_avg_sq")
    fails(function() opt:load(state:drop "^gain") end, "gain.exp_avg")
    fails(function() opt:load(state:drop "step") end, "adam.step")
    fails(function() opt:load(state:set("adam.step", sp.tensor(-1, "i64"))) end, "adam.step")
    fails(
      function() opt:load(state:drop("gain.exp_avg_sq"):push(sp.ones { 2 }, "gain.exp_avg_sq")) end,
      "[2]"
    )
    fails(function() sp.optim.adam():load(state:drop "exp_avg") end, "lacks the slot")
    local fresh = sp.optim.adam():load(state:drop "^gain")
    fails(function() fresh:step(params, params) end, "lacks the slot", "gain.exp_avg")
    assert.is_true(opt:state() == state)

    opt = sp.optim.rmsprop()
    opt:step(params, params)
    fails(function() opt:load(sp.State.empty()) end, "empty")
  end)
end)

describe("CenteredState", function()
  local CenteredState = sp.optim.CenteredState
  local function full() return CenteredState.new(sp.vector { 1, 2 }, sp.vector { 3, 4 }) end
  local function plain() return CenteredState.new(nil, sp.vector { 5, 6 }) end

  it("flattens and unflattens, with or without a mean gradient", function()
    assert.same({ "p.grad_avg", "p.avg" }, full():flatten("p"):names())
    assert.same({ "avg" }, plain():flatten(""):names())
    assert.is_true(CenteredState.unflatten("p", full():flatten "p", "cpu") == full())
    assert.is_nil(CenteredState.unflatten("p", plain():flatten "p").gradAvg)
    assert.same({ nil, "q.avg" }, { CenteredState.unflatten("q", full():flatten "p") })
  end)

  it("copies into memory of its own", function()
    local source = full()
    local copies = {
      source:clone(),
      plain():copy_(source),
      CenteredState.new(sp.zeros { 2 }, sp.zeros { 2 }):copy_(source),
    }
    source.avg:fill_(0)
    source.gradAvg:fill_(0)
    for _, copy in ipairs(copies) do
      assert.is_true(copy == full() and copy ~= source)
    end
    assert.is_true(full():copy_(plain()) == plain())
    assert.is_true(full():toDevice "cpu" == full())
  end)

  it("checks shapes and devices", function()
    local value = plain()
    fails(function() CenteredState.new(sp.ones { 2 }, sp.ones { 3 }) end, "[2]", "[3]")
    fails(function() CenteredState.new(sp.ones { 2 }) end, "avg")
    fails(function() value:copy_(CenteredState.new(sp.ones { 1 }, sp.ones { 1 })) end, "[2]", "[1]")
    fails(function() value:toDevice "moon" end, "moon")
    assert.is_true(value == plain())
  end)
end)

describe("tostring", function()
  it("shows an optimizer's rule and rate, and what a CenteredState holds", function()
    assert.equal("Optimizer(adamw, lr = 0.25)", tostring(sp.optim.adamw { lr = 0.25 }))
    local new, avg = sp.optim.CenteredState.new, sp.ones { 2, 3 }
    assert.equal("CenteredState(avg, f32 [2,3])", tostring(new(nil, avg)))
    assert.equal("CenteredState(gradAvg and avg, f32 [2,3])", tostring(new(avg, avg)))
  end)
end)

describe("an optimizer whose gradient stays 0", function()
  it("keeps its averages out of the slow, subnormal numbers", function()
    for name, options in pairs {
      sgd = { momentum = 0.75 },
      adam = { betas = { 0.75, 0.75 } },
      rmsprop = { alpha = 0.75, momentum = 0.75, centered = true },
    } do
      local optimizer, w, g = sp.optim[name](options), sp.zeros { 3 }, sp.tensor { 1, -1, 0 }
      for _ = 1, 400 do
        optimizer:step(w, g)
        g:fill_(0)
      end
      for key, slot in optimizer:state():filter("^1%."):entries() do
        assert.is_true(slot:abs():lt(1e-28):all(), key)
        assert.is_true(slot:eq(0):bor(slot:abs():ge(2 ^ -126)):all(), key)
      end
      assert.equal(0, w[3])
    end
  end)
end)
