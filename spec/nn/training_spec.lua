local expect = require "spec.support.expect"
local sp = require "statepack"

local fails, nn = expect.fails, sp.nn

local function near(want, got) assert.is_near(want, got, 1e-12) end

describe("a loss", function()
  local xs, ys = { -3, -0.5, 0, 0.25, 2, 40 }, { 0, 1, 0.5, 0.25, 0, 1 }
  local x, y = sp.fromList({ 2, 3 }, xs, "f64"), sp.fromList({ 2, 3 }, ys, "f64")
  local definitions = {
    mseLoss = function(a, b) return (a - b) ^ 2 end,
    huberLoss = function(a, b) return math.abs(a - b) < 1 and (a - b) ^ 2 / 2 or math.abs(a - b) - 0.5 end,
    bceWithLogits = function(a, b)
      return b * math.log(1 + math.exp(-a)) + (1 - b) * math.log(1 + math.exp(a))
    end,
  }

  it("has its definition's values, and their mean or sum as a number", function()
    for name, definition in pairs(definitions) do
      local values, total = nn[name](x, y, { reduction = "none" }):toList(), 0
      for i, value in ipairs(values) do
        near(definition(xs[i], ys[i]), value)
        total = total + value
      end
      near(total, nn[name](x, y, { reduction = "sum" }))
      near(total / 6, nn[name](x, y))
      near(nn[name](x, sp.ones({ 2, 3 }, "f64")), nn[name](x, 1))
      assert.equal("bf16", nn[name](x:to "bf16", y[1], { reduction = "none" }):dtype())
    end
    near(2 * (5 - 1), nn.huberLoss(sp.scalar(5), 0, { delta = 2 }))
  end)

  it("refuses targets that would broadcast the input, and bad options", function()
    for name in pairs(definitions) do
      fails(function() nn[name](sp.ones { 4, 1 }, sp.ones { 4 }) end, name .. ": targets", "[4,1]", "[4]")
      fails(function() nn[name](sp.ones { 4 }, sp.ones { 4, 1 }) end, "targets")
      fails(function() nn[name](x, y, { reduction = "avg" }) end, "reduction", '"avg"')
    end
    fails(function() nn.huberLoss(x, y, { delta = 0 }) end, "delta")
  end)
end)

describe("crossEntropy", function()
  local odds = { { 0.5, 0.25, 0.25 }, { 0.125, 0.125, 0.75 } }
  local logits, log = sp.tensor(odds, "f64"):log() + 7, math.log

  it("takes classes from 1, or probabilities", function()
    near(-(log(0.25) + log(0.75)) / 2, nn.crossEntropy(logits, sp.tensor({ 2, 3 }, "u8")))
    near(-log(0.25) - log(0.75), nn.crossEntropy(logits, { 2, 3 }, { reduction = "sum" }))
    near(-log(0.5), nn.crossEntropy(logits[1], 1))
    near(-(log(0.5) + log(0.25)) / 2, nn.crossEntropy(logits[1], sp.tensor { 0.5, 0.5, 0 }))
    assert.same({ 1, 2 }, nn.crossEntropy(logits:unsqueeze(1), { { 2, 3 } }, { reduction = "none" }):shape())
  end)

  it("smooths labels, and leaves out ignored examples", function()
    local smoothed = sp.tensor({ 0.1, 0.1, 0.8 }, "f64")
    near(
      nn.crossEntropy(logits[2], smoothed),
      nn.crossEntropy(logits, { -100, 3 }, { ignore = -100, labelSmoothing = 0.3 })
    )
    assert.equal(0, nn.crossEntropy(logits, { 0, 3 }, { ignore = 0, reduction = "none" })[1])
  end)

  it("refuses a class that there is not, and targets of another shape or type", function()
    for _, class in ipairs { 0, -1, 4 } do
      fails(function() nn.crossEntropy(logits, { 1, class }) end, "crossEntropy:", "out of range")
    end
    fails(function() nn.crossEntropy(logits, { 1 }) end, "[2]", "[1]")
    fails(function() nn.crossEntropy(logits, sp.tensor { 1, 2 }) end, "integers", "f32")
    fails(function() nn.crossEntropy(logits, logits, { ignore = 0 }) end, "ignore")
  end)
end)

describe("dropout", function()
  it("leaves the generator as it was when it fails", function()
    local generator = sp.rng(1)
    assert.is_false(pcall(sp.nn.dropout, sp.ones({ 4 }):to "f8_e5m2", 0.5, generator))
    assert.equal(sp.rng(1):state(), generator:state())
  end)

  it("zeroes a share of the values, and keeps the mean", function()
    local x = sp.ones({ 100, 100 }, "bf16")
    local y = nn.dropout(x, 0.75, sp.rng(1))
    assert.is_true(y:dtype() == "bf16" and y:eq(0):bor(y:eq(4)):all())
    assert.is_near(1, y:mean(), 0.05)
    assert.equal(y, sp.compile(nn.dropout)(x, 0.75, sp.rng(1)))
    assert.is_true(nn.dropout(x, 0) == x and nn.dropout(x, 1, sp.rng(1)) == x * 0)
    fails(function() nn.dropout(x, 1.5, sp.rng(1)) end, "p:")
    fails(function() nn.dropout(x, 0.5) end, "Rng")
  end)
end)

describe("batchNorm in training", function()
  it("uses the batch's statistics, and moves the running ones", function()
    local x, mean, var = sp.tensor { { 1, 10 }, { 3, 2 } }, sp.zeros { 2 }, sp.ones { 2 }
    local y = nn.batchNorm(
      x,
      mean,
      var,
      sp.tensor { 2, 3 },
      sp.ones { 2 },
      { training = true, momentum = 0.5, eps = 0 }
    )
    assert.same({ { -1, 4 }, { 3, -2 } }, y:toTable())
    assert.same({ { 1, 3 }, { 1.5, 16.5 } }, { mean:toList(), var:toList() })
    fails(
      function() nn.batchNorm(x:narrow(1, 1, 1), mean, var, { training = true }) end,
      "more than one value"
    )
    fails(function() nn.batchNorm(x, mean, var:setFlag_ "readonly", { training = true }) end, "read-only")
    assert.same({ 1, 3 }, mean:toList())
  end)
end)

describe("batchNorm's running statistics", function()
  it("get no gradient", function()
    local w = sp.State { mean = sp.ones { 2 }, var = sp.ones { 2 }, bias = sp.ones { 2 } }
    local grads = sp.grad(
      function(v)
        return sp.nn.batchNorm(sp.full({ 3, 2 }, 5), v:get "mean", v:get "var", nil, v:get "bias"):sum()
      end
    )(w)
    assert.equal(sp.State { mean = sp.zeros { 2 }, var = sp.zeros { 2 }, bias = sp.full({ 2 }, 3) }, grads)
  end)
end)

describe("nn.init", function()
  it("starts each entry as PyTorch's module would", function()
    local bounds = {
      ["fc.weight"] = { { 400, 16 }, 1 / 4 },
      ["fc.bias"] = { { 400 }, 1 / 4 },
      ["conv.weight"] = { { 20, 4, 5, 5 }, 1 / 10 },
      ["gru.weight_ih_l0"] = { { 192, 4 }, 1 / 8 },
      ["gru.weight_hh_l0"] = { { 192, 64 }, 1 / 8 },
      ["gru.bias_ih_l0"] = { { 192 }, 1 / 8 },
      ["attn.in_proj_weight"] = { { 72, 24 }, 1 / 4 },
      ["attn.out_proj.weight"] = { { 25, 25 }, 1 / 5 },
      ["attn.out_proj.bias"] = { { 25 }, 0 },
      ["norm.bias"] = { { 9 }, 0 },
      ["norm.running_mean"] = { { 9 }, 0 },
    }
    local layout = {
      { "norm.weight", { 9 } },
      { "norm.running_var", { 9 } },
      { "embed_tokens.weight", { 100, 30 }, "bf16" },
      { "count", {}, "i64" },
    }
    for name, entry in pairs(bounds) do
      layout[#layout + 1] = { name, entry[1] }
    end
    local state = nn.init(layout, sp.rng(1))
    for name, entry in pairs(bounds) do
      local greatest = state:get(name):abs():max()
      assert.is_true(greatest <= entry[2] + 1e-8 and greatest >= 0.9 * entry[2], name)
    end
    assert.is_true(state:filter("^norm%.[wr].*[tr]$"):toVector() == sp.ones { 18 })
    assert.is_near(1, state:get("embed_tokens.weight"):std(), 0.05)
    assert.is_true(state:layout() == sp.State.zeros(layout):layout() and state == nn.init(layout, sp.rng(1)))
  end)

  it("refuses a type that has no draws, and leaves the generator as it was", function()
    local rng, weights = sp.rng(1), sp.State { a = sp.zeros { 2, 2 }, b = sp.zeros({ 2, 2 }, "f8_e5m2") }
    expect.error("f8_e5m2 values do not compute", function() nn.init(weights:layout(), rng) end)
    assert.equal(sp.rng(1):state(), rng:state())
  end)
end)

describe("clipNorm_", function()
  it("scales floating entries down to the norm, counts tied ones once, and makes no garbage", function()
    local tied = sp.tensor({ 3 }, "f64")
    local grads = sp.State { a = tied, b = tied, c = sp.tensor({ 4 }, "f64"), n = sp.tensor(7, "i64") }
    assert.same({ 3, 3, 4 }, grads:clipNorm_(5.5):toVector():toList())
    assert.is_true(grads:clipNorm_(1):toVector():allClose(sp.tensor { 0.6, 0.6, 0.8 }))
    assert.equal(7, grads:get("n"):item())
    expect.noGarbage(function() grads:clipNorm_(1) end)
    fails(function() grads:clipNorm_(-1) end, "training_spec.lua:", "clipNorm_: max")
  end)

  it("has the same bits in a compiled function", function()
    local clip = sp.compile(function(grads, max) return grads:clone():clipNorm_(max) end)
    local grads = sp.rng(1):normal(sp.State.zeros { { "w", { 5, 7 } }, { "b", { 3 }, "bf16" } })
    for _, max in ipairs { 0.5, 2.5, 100.5 } do
      assert.equal(grads:clone():clipNorm_(max), clip(grads, max))
    end
  end)
end)
