-- The methods that weigh by angles or pick by importance, on values that can be worked out by hand.
local fails = require("spec.support.expect").fails
local sp = require "statepack"
local support = require "spec.support.file_support"

local merge = sp.merge
local describeWithJson = sp.config().features.jansson and describe or pending

local function one(values) return sp.State { w = sp.tensor(values) } end

local function assertNear(values, state)
  assert.is_true(state:get("w"):allClose(sp.tensor(values), { atol = 1e-5 }), tostring(state:get "w"))
end

local ORIGIN, EAST, NORTH = one { 0, 0 }, one { 1, 0 }, one { 0, 1 }
local function at(degrees, length)
  return { (length or 1) * math.cos(math.rad(degrees)), (length or 1) * math.sin(math.rad(degrees)) }
end

describe("merge.nuslerp", function()
  it("follows the arc of the task vectors", function()
    assertNear(at(30), merge.nuslerp(EAST, NORTH, 1 / 3))
    local base = one { 5, -3 }
    assertNear(at(30), merge.nuslerp(EAST + base, NORTH + base, 1 / 3, { base = base }) - base)
  end)

  it("follows that of each row or column", function()
    local a, b = one { at(0), at(10, 2) }, one { at(90), at(50, 2) }
    local want = merge.nuslerp(a, b, 0.5, { dim = -1 })
    assertNear({ at(45), at(30, 2) }, want)
    local function turned(state)
      return state:map(function(x) return x:transpose(1, 2) end)
    end
    assert.is_true(turned(merge.nuslerp(turned(a), turned(b), 0.5, { dim = 1 })):allClose(want))
  end)
end)

describe("the spherical means", function()
  local models = { one(at(0, 1)), one(at(0, 2)), one(at(90, 6)) }

  it("have the mean length, in the direction of the unit vectors' sum or at the mean angle", function()
    assertNear(at(math.deg(math.atan(0.5)), 3), merge.multislerp(models))
    assertNear(at(30, 3), merge.karcher(models))
    assertNear(at(45, 3.75), merge.karcher(models, { weights = { 1, 1, 2 } }))
    assert.is_true(merge.karcher(models, { maxIter = 0 }) == merge.multislerp(models))
  end)

  it("pass over zeros, and are linear where the directions cancel", function()
    assertNear(at(45, 2 / 3), merge.karcher { EAST, ORIGIN, NORTH })
    assertNear({ -1, 0 }, merge.multislerp { EAST, EAST * -3 })
  end)
end)

describe("merge.modelStock", function()
  it("goes 2 cos / (1 + cos) of the way to the mean of two", function()
    assertNear(at(30, 2 / 3 * math.cos(math.rad(30))), merge.modelStock(ORIGIN, { EAST, one(at(60)) }))
    assertNear({ 0, 0 }, merge.modelStock(ORIGIN, { EAST, NORTH }))
    assertNear({ 0, 0 }, merge.modelStock(ORIGIN, { EAST, EAST * -2 }))
  end)

  it("can do so for each row", function()
    local models = { one { { 1, 0 }, { 1, 0 } }, one { { 3, 0 }, { 0, 1 } } }
    assertNear({ { 2, 0 }, { 0, 0 } }, merge.modelStock(models[1] * 0, models, { dim = -1 }))
  end)
end)

describe("merge.nearswap", function()
  it(
    "moves each value by at most t",
    function() assertNear({ 1.25, 1.5, 0.5 }, merge.nearswap(one { 1, 1, 1 }, one { 1.25, 9, -9 }, 0.5)) end
  )
end)

describe("merge.arceeFusion", function()
  it("takes the changes that stand out", function()
    -- The quartiles of the magnitudes are 2, 3 and 4, so the threshold is 6.
    local tuned = one { 1, -2, 2, 3, -3, 4, 4, -5.9, -6.1 }
    assertNear({ 0, 0, 0, 0, 0, 0, 0, 0, -6.1 }, merge.arceeFusion(tuned * 0, tuned))
  end)

  it("gives no weight to a row whose softmax has not moved", function()
    local tuned = one { { 9, 9 }, { 0.1, -0.1 }, { 0.1, -0.1 }, { 1, -1 } }
    assertNear({ { 0, 0 }, { 0, 0 }, { 0, 0 }, { 1, -1 } }, merge.arceeFusion(tuned * 0, tuned))
  end)
end)

describe("merge.sce", function()
  local base, models = one { 0, 0, 0, 0 }, { one { 1, 2, -2, 1 }, one { 5, -1, -1, 1 } }

  it(
    "weighs the agreeing changes by each model's mean square",
    function() assertNear({ (10 + 5 * 28) / 38, 2, (-20 - 28) / 38, 1 }, merge.sce(base, models)) end
  )

  it(
    "first selects the places that vary most, of those that vary",
    function() assertNear({ (5 + 5 * 26) / 31, 2, 0, 0 }, merge.sce(base, models, { density = 0.7 })) end
  )
end)

describe("merge.breadcrumbs", function()
  local tuned = one { 1, -2, 3, -4, 5, -6, 7, -8 }

  it("drops the outliers, and keeps the next largest changes", function()
    assertNear(
      { 0, 0, 3, -4, 5, -6, 0, 0 },
      merge.breadcrumbs(tuned * 0, { tuned }, { density = 0.5, gamma = 0.25 })
    )
    assertNear(
      { 1, -2, 3, -4, 5, -6, 7, 0 },
      merge.breadcrumbs(tuned * 0, { tuned }, { density = 0.875, gamma = 0.5 })
    )
  end)

  it("can elect signs and average", function()
    local models = { tuned, tuned * 3, tuned * -1 }
    assertNear(
      { 0, 0, 0, 0, 0, -12, 14, 0 },
      merge.breadcrumbsTies(tuned * 0, models, { density = 0.25, gamma = 0.125 })
    )
  end)
end)

describe("merge.della", function()
  local tuned = sp.State { w = sp.vector({ 3, -1, 2, 5, -4 }):expand({ 20000, 5 }) }

  it(
    "keeps a change with a chance that rises with its rank in the row, and restores the magnitudes",
    function()
      local merged = merge.dellaLinear(tuned * 0, { tuned }, { density = 0.5, epsilon = 0.4 }):get "w"
      assert.is_true(merged:ne(0):mean(1):allClose(sp.vector { 0.5, 0.1, 0.3, 0.9, 0.7 }, { atol = 0.015 }))
      assert.is_near(15, merged:abs():sum() / 20000, 1e-4)
    end
  )

  it("is TIES at a density of 1", function()
    local models, options = { tuned, tuned * -2, tuned * 4 }, { density = 1 }
    assert.is_true(merge.della(tuned * 0, models, options) == merge.ties(tuned * 0, models, options))
  end)

  it("refuses chances outside 0 to 1", function()
    fails(function() merge.della(tuned, { tuned }, { density = 0.9 }) end, '"w"', "0.75 to 1.05")
  end)
end)

describe('missing = "keep"', function()
  local function model(body, head)
    local state = sp.State { ["enc.a"] = sp.scalar(body), ["enc.b"] = sp.scalar(body) }
    return head and state:push(sp.scalar(head), "head") or state
  end

  it("merges an entry over the models that have it", function()
    local options = { missing = "keep", weights = { 4, 1, 3 } }
    assert.equal(model(2, 7), merge.mean({ model(1), model(0, 4), model(4, 8) }, options))
    options.weights = { 0.25, 0.75 }
    assert.equal(model(3, 7), merge.taskArithmetic(model(0), { model(0, 4), model(4, 8) }, options))
    assert.equal(model(3, 3), merge.taskArithmetic(model(0, 2), { model(0, 6), model(4) }, options))
    assert.equal(model(2, 5), merge.slerp(model(1), model(3, 5), 0.5, { missing = "keep" }))
  end)

  it("matches across a prefix, and refuses strangers and other shapes", function()
    local keep = { missing = "keep" }
    assert.equal(model(2, 5), merge.mean({ model(1), model(3, 5):rename("^enc", "bert.enc") }, keep))
    fails(function() merge.mean({ model(1), EAST }, keep) end, "no entry in common")
    fails(function() merge.mean({ one { 1 }, EAST }, keep) end, '"w"', "[1]", "[2]")
    fails(function() merge.mean({ EAST:toTensorPack(), EAST }, keep) end, "needs names")
    fails(function() merge.mean({ EAST }, { missing = "drop" }) end, '"keep"', '"drop"')
  end)
end)

describeWithJson("a merge of files and folders", function()
  local folder
  before_each(function() folder = support.newFolder() .. "/" end)
  after_each(function() support.removeFolder(folder) end)

  local function model(value) return sp.State { ["model.embed_tokens.weight"] = sp.full({ 40, 2 }, value) } end
  local function twice(value) return model(value):push(sp.full({ 40, 2 }, value), "lm_head.weight") end
  local function saved(state, name, config)
    state:save(folder .. name, { config = config })
    return folder .. name
  end

  it("takes a tied weight that is stored once for one that is stored twice, and draws for it once", function()
    local once, both = saved(model(1), "once.safetensors"), saved(twice(3), "both.safetensors")
    assert.equal(model(2), merge.mean { once, both })
    assert.equal(twice(2), merge.mean { both, once })
    local merged = merge.dare(both, { once }, { density = 0.5 })
    assert.is_true(merged:get(1):eq(3):any() and merged:get(1) == merged:get(2))
  end)

  it("takes gamma and beta for a norm's weight and bias", function()
    local old = sp.State { ["LayerNorm.gamma"] = sp.scalar(1), ["LayerNorm.beta"] = sp.scalar(2) }
    local new = sp.State { ["LayerNorm.weight"] = sp.scalar(3), ["LayerNorm.bias"] = sp.scalar(6) }
    assert.equal(old * 2, merge.mean { old, new })
  end)

  it("merges every part", function()
    for name, value in pairs { a = 1, b = 3 } do
      saved(model(value), name .. "/", { model_type = "bert" })
      saved(one { value }, name .. "/2_Dense/", { in_features = 1 })
    end
    merge.mean({ folder .. "a", folder .. "b" }, { out = folder .. "out/", like = folder .. "a" })
    assert.equal(model(2), (sp.load(folder .. "out")))
    assert.equal(one { 2 }, (sp.load(folder .. "out/2_Dense")))
  end)

  it("refuses an adapter, and tables of indices that differ", function()
    local adapter = saved(sp.State { ["fc.lora_A.weight"] = sp.ones { 1, 2 } }, "lora.safetensors")
    fails(function() merge.mean { adapter, adapter } end, "model 1 is an adapter")
    local function coded(name, index)
      return saved(model(1):push(sp.full({ 2, 2 }, index, "i32"), "fc.table"), name, { model_type = "llama" })
    end
    fails(function() merge.mean { coded("a/", 1), coded("b/", 2) } end, '"fc.table"', "other integers")
  end)
end)
