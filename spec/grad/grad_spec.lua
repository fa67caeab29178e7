local expect = require "spec.support.expect"
local sp = require "statepack"

local fails, nn = expect.fails, sp.nn

local function squares(x) return (x * x):sum() end

describe("sp.grad", function()
  it("gives the gradient, and then what the function returns, with numbers as numbers", function()
    local x = sp.tensor { 1, 2 }
    local g, loss, count, doubled = sp.grad(function(w, k) return k * squares(w), w:gt(0):sum(), w * 2 end)(
      x,
      3
    )
    assert.same({ { 6, 12 }, 15, 2, { 2, 4 } }, { g:toList(), loss, count, doubled:toList() })
    g, loss = sp.grad(function(w) return (w * w):sum(1, { keepDim = true }) end)(x)
    assert.is_true(g == x * 2 and loss == sp.tensor { 5 })
  end)

  it("has the argument's kind, names and shapes, f32 for halves, and zeros where there is none", function()
    local w = sp.State {
      { "half", sp.full({ 2 }, 3, "bf16") },
      { "unused", sp.ones({ 1, 2 }, "f64") },
      { "count", sp.tensor(7, "i64") },
      { "none", sp.zeros { 0, 2 } },
    }
    local gradient = sp.grad(function(v) return v[1]:sum() * (1 + 2 ^ -12) + v[3]:sum() + v[4]:sum() end)
    local want = sp.State.zeros(w:to "f32"):drop("^half"):drop "^unused"
    want = sp.State({ { "half", sp.full({ 2 }, 1 + 2 ^ -12) }, { "unused", sp.zeros({ 1, 2 }, "f64") } })
      :append(want)
    assert.equal(want, (gradient(w)))
    assert.equal(want:toTensorPack(), (gradient(w:toTensorPack())))
    assert.equal(sp.State(want:toTensorPack()), (gradient(sp.State(w:toTensorPack()))))
  end)

  it("gives tied entries the whole gradient, tied, and no others one memory", function()
    local x = sp.tensor { 1, 2 }
    local gradient = sp.grad(function(w) return (w:get "a" * 2 + w:get "b" * 3):sum() end)
    local tied = gradient(sp.State { a = x, b = x })
    assert.is_true(tied[1]:isSetTo(tied[2]) and tied[1] == sp.tensor { 5, 5 })

    local sum = sp.grad(function(w) return ((w[1] + w[2]) * x):sum() end)
    local scaled = sp.compile(function(w) return sum(w)[1]:mul_(0), (sum(w):scale_(2)) end)
    local _, apart = scaled(sp.TensorPack { x, x:clone() })
    assert.is_true(not apart[1]:isSetTo(apart[2]) and apart[1] == x * 2 and apart[2] == x * 2)
  end)

  it("follows the first argument alone, however else the function reaches its memory", function()
    local x = sp.tensor { 2, 3 }
    local gradient = sp.grad(function(w, same) return (w * same * x * w:detach()):sum() end)
    assert.equal(x ^ 3, (gradient(x, x)))
    assert.equal(x ^ 3, (sp.compile(gradient)(x, x)))
    assert.equal(x ^ 3, (sp.compile(function() return gradient(x, x) end)()))
  end)

  it("treats entries that overlap, or repeat their elements, as values of their own", function()
    local base = sp.tensor { 1, 2, 3 }
    local function entries(x)
      return sp.TensorPack { x, x:narrow(1, 2, 2), x:expand { 2, 3 }, x:unfold(1, 2, 1) }
    end
    local gradient = sp.grad(function(w) return w:dot(w) end)
    assert.equal(entries(base) * 2, (gradient(entries(base))))
    assert.equal(entries(base) * 2, (sp.compile(function(x) return gradient(entries(x)) end)(base)))
  end)

  it("lets a detached view share memory, and take a gradient of its own", function()
    local x = sp.tensor { 1, 2 }
    assert.is_true(x:detach():isSetTo(x))
    local gradient = sp.grad(function(w)
      local h = w * 3
      return h:detach():mul_(w):sum(), h
    end)
    local g, _, h = gradient(x)
    assert.same({ { 3, 6 }, { 3, 12 } }, { g:toList(), h:toList() })
  end)

  it("keeps an entry apart from its detached view in a container's copy", function()
    local gradient = sp.grad(function(w)
      local copy = sp.TensorPack({ w:detach(), w, w:detach() }):clone()
      return copy[1]:sum() + 10 * copy[2]:sum() + 100 * copy[3]:sum()
    end)
    assert.equal(sp.full({ 2 }, 10), (gradient(sp.ones { 2 })))
  end)

  it("takes a compiled function or a kernel", function()
    for _, wrap in ipairs { sp.compile, sp.kernel } do
      assert.equal(sp.tensor { 6 }, (sp.grad(wrap(function(w) return w * w end))(sp.tensor { 3 })))
    end
  end)

  it("makes the function's writes, and differentiates by the values from before them", function()
    local w = sp.State { scale = sp.ones { 1 }, mean = sp.zeros { 1 }, var = sp.ones { 1 } }
    local g = sp.grad(function(v, x)
      local y = nn.batchNorm(
        x,
        v:get "mean",
        v:get "var",
        v:get "scale",
        { training = true, momentum = 0.5, eps = 0 }
      )
      return squares(y)
    end)(w, sp.tensor { { 1 }, { 3 } })
    assert.same({ { 0, 4, 0 }, { 1, 1, 1.5 } }, { g:toVector():toList(), w:toVector():toList() })

    local x = sp.tensor { 3 }
    assert.equal(sp.tensor { 4 * 27 }, (sp.grad(function(v) return squares(v:mul_(v)) end)(x)))
    assert.equal(9, x[1])
  end)

  it("passes through dropout's own mask", function()
    local g, _, y = sp.grad(function(x, rng)
      local kept = nn.dropout(x, 0.5, rng)
      return kept:sum(), kept
    end)(sp.ones { 64 }, sp.rng(1))
    assert.is_true(g == y and g:min() == 0 and g:max() == 2)
  end)

  it("reaches every model of a merge, also where they agree", function()
    local model = sp.State { w = sp.ones { 2 } }
    local mean = sp.grad(function(a, b) return sp.merge.mean({ b, a }):toVector():sum() end)
    local tuned = sp.grad(function(a, base) return sp.merge.taskArithmetic(base, { a }):toVector():sum() end)
    assert.is_true(mean(model, model) == model * 0.5 and tuned(model, model) == model)
  end)

  it("follows an upvalue that has been assigned", function()
    local scale = 2
    local gradient = sp.grad(function(x) return x:sum() * scale end)
    local compiled = sp.compile(function(x) return (gradient(x)) end)
    for _, value in ipairs { 2, 5 } do
      scale = value
      assert.same({ value, value }, { gradient(sp.ones { 1 })[1], compiled(sp.ones { 1 })[1] })
    end
  end)

  it("says why there is no gradient", function()
    local x = sp.ones { 2 }
    local function refuses(f, ...)
      fails(function() sp.grad(f)(x) end, "grad_spec.lua:", ...)
    end
    refuses(function(w) return w * 2 end, "one floating value", "f32 [2]", "mean or sum")
    refuses(function(w) return w:argmax() end, "one floating value", "i64")
    refuses(function() return 1.5 end, "one floating value", "1.5")
    refuses(function() end, "one floating value", "nil")
    refuses(function(w) return w:bitcast("bf16"):sum() end, "bitcast has no gradient")
    refuses(function(w) return (w:bitcast "i32" + 1):bitcast("f32"):sum() end, "bitcast has no gradient")
    refuses(function(w) return sp.grad(squares)(w):sum() end, "gradient of a gradient")
    fails(function() sp.grad(squares)(2.5) end, "first argument", "2.5")
    fails(function() sp.grad(squares)(x:to "i32") end, "floating", "i32")
    fails(function() sp.grad(x) end, "grad:", "a function")
    assert.equal(x, (sp.grad(function(w) return (w * w:detach():bitcast("i32"):gt(0)):sum() end)(x)))
  end)
end)

describe("a compiled training step", function()
  local LAYOUT = { ["a.weight"] = { 7, 3 }, ["a.bias"] = { 7 }, ["b.weight"] = { 4, 7 }, ["b.bias"] = { 4 } }
  local x, y = sp.rng(2):normal { 9, 3 }, sp.arange(9, "i64") % 4 + 1
  local gradient = sp.grad(function(w, inputs, labels)
    local net = sp.unflatten(w)
    local hidden = nn.linear(inputs, net.a.weight, net.a.bias):tanh()
    return nn.crossEntropy(nn.linear(hidden, net.b.weight, net.b.bias), labels)
  end)

  local function trainer(name, options, dtype)
    local opt, w = sp.optim[name](options), nn.init(LAYOUT, sp.rng(1)):to(dtype or "f32")
    local function step(v, ...)
      local grads, loss = gradient(v, ...)
      opt:step(v, grads:clipNorm_(0.25))
      return loss
    end
    return opt, w, step
  end

  it("has the bits of the direct one, with each optimizer, as the rate changes", function()
    for name, options in pairs {
      sgd = { momentum = 0.9 },
      rmsprop = { centered = true },
      adam = {},
      adamw = {},
    } do
      for _, dtype in ipairs { "f32", "bf16", "f64" } do
        local opt, w, step = trainer(name, options, dtype)
        local otherOpt, other, otherStep = trainer(name, options, dtype)
        local compiled = sp.compile(otherStep)
        for i, lr in ipairs { 0.01, 1, 0, 0.03, 0.02, 0.01 } do
          opt.lr, otherOpt.lr = lr, lr
          assert.equal(step(w, x, y), i == 4 and otherStep(other, x, y) or compiled(other, x, y):item())
        end
        assert.is_true(w == other and opt:state() == otherOpt:state())
      end
    end
  end)

  it("learns, runs no Lua and makes no garbage", function()
    local opt, w, step = trainer("adam", { lr = 0.05 })
    local runs, loss = { count = 0 }, sp.zeros({}, "f64")
    local learn = sp.compile(function(...)
      runs.count = runs.count + 1
      return step(...)
    end)
    local first, traced = learn(w, x, y):item(), runs.count
    expect.noGarbage(function()
      opt.lr = opt.lr * 0.9999
      learn:into(loss, w, x, y)
    end)
    for _ = 1, 100 do
      learn:into(loss, w, x, y)
    end
    assert.is_true(loss:item() < first / 10 and runs.count == traced)
  end)

  it("goes on from a state that is loaded after it was traced", function()
    local opt, w, step = trainer("adam", {})
    local learn = sp.compile(step)
    for _, steps in ipairs { 0, 3 } do
      for _ = 1, steps do
        learn(w, x, y)
      end
      local saved = sp.unflatten(sp.flatten({ w = w, opt = opt:state() }):clone())
      learn(w, x, y)
      local want = sp.flatten({ w = w, opt = opt:state() }):clone()
      w:copy_(saved.w)
      opt:load(saved.opt)
      learn(w, x, y)
      assert.equal(want, sp.flatten { w = w, opt = opt:state() })
    end
    fails(function() step(w:to "f64", x, y) end, "must keep their types")
    fails(sp.compile(function() opt:load(sp.State.empty()) end), "cannot load")
  end)

  it("may set the rate, or make an optimizer for each run", function()
    local opt, w = sp.optim.sgd(), sp.zeros { 1 }
    local descend = sp.compile(function(v, lr)
      opt.lr = lr
      opt:step(v, sp.ones { 1 })
      opt.lr = opt.lr / 2
    end)
    descend(w, 0.5)
    descend(w, 0.25)
    assert.same({ -0.75, 0.125 }, { w[1], opt.lr })

    local function twice(v)
      local own, copy = sp.optim.adam { lr = 0.1 }, v:clone()
      own:step(copy, v)
      own:step(copy, copy)
      return copy
    end
    local compiled = sp.compile(twice)
    assert.is_true(compiled(w) == twice(w) and compiled(w) == twice(w))
  end)

  it("leaves no memory behind once it is collected", function()
    local function usedAfterTracing()
      sp.grad(function(w) return w:sum() + w:mean() end)(sp.ones { 3 })
      for _ = 1, 4 do
        collectgarbage()
      end
      return sp.memory().used
    end
    assert.equal(usedAfterTracing(), usedAfterTracing())
  end)

  it("computes no gradient that nothing needs, and reuses an activation's memory", function()
    local function plan(layers)
      return sp.compile(sp.grad(function(w, h)
        for _ = 1, layers do
          h = h:matmul(w):tanh()
        end
        return h:sum()
      end)):explain(sp.ones { 8, 8 }, sp.ones { 4096, 8 })
    end
    assert.equal(2, select(2, plan(1):gsub("matmul", "")))
    assert.is_true(tonumber(plan(20):match "(%d+) scratch") < 24 * 4096 * 8 * 4)
  end)
end)
