local sp = require "statepack"

local merge = sp.merge

local fails = require("spec.support.expect").fails

local LAYOUT = { { "w", { 4, 5 } }, { "bn.running_mean", { 7 } }, { "gain", {} }, { "none", { 0, 3 } } }

local function model(seed, dtype)
  local floats = sp.State.zeros(LAYOUT):to(dtype or "f32"):normal_(sp.rng(seed))
  return floats:push(sp.tensor(seed, "i64"), "count")
end

local function models(count, dtype)
  local list = {}
  for i = 1, count do
    list[i] = model(i, dtype)
  end
  return list
end

local function values(state) return state:drop("count"):toVector():toList() end
local function one(list, dtype) return sp.State { w = sp.vector(list, dtype) } end

local function assertNear(want, state, tolerance)
  local got = values(state)
  assert.equal(#want, #got)
  for i = 1, #want do
    assert.is_near(want[i], got[i], tolerance or 1e-5)
  end
end

-- f(base value, list of changes), for each value.
local function combine(base, list, f)
  local result, columns = values(base), {}
  for m, state in ipairs(list) do
    columns[m] = values(state)
  end
  for i, b in ipairs(result) do
    local changes = {}
    for m, column in ipairs(columns) do
      changes[m] = column[i] - b
    end
    result[i] = f(b, changes)
  end
  return result
end

local function weightedSum(list, weights)
  local sum = 0
  for i, x in ipairs(list) do
    sum = sum + x * (weights and weights[i] or 1)
  end
  return sum
end

local paths = {}
local function tempPath()
  paths[#paths + 1] = os.tmpname()
  paths[#paths + 1] = paths[#paths] .. ".safetensors"
  return paths[#paths]
end
local function saved(state)
  local path = tempPath()
  state:save(path)
  return path
end
teardown(function()
  for _, path in ipairs(paths) do
    os.remove(path)
  end
end)

describe("merge.mean", function()
  it("averages any number of models, statistics too, and keeps the first one's counter", function()
    for _, count in ipairs { 1, 2, 9, 10, 18, 150 } do
      local list = models(count)
      local mean = merge.mean(list)
      assertNear(
        combine(list[1], list, function(b, changes) return b + weightedSum(changes) / count end),
        mean
      )
      assert.is_true(mean:get "count" == sp.tensor(1, "i64"))
    end
  end)

  it("divides the weights by their sum", function()
    assert.is_true(merge.mean({ one { 0, 8 }, one { 4, 0 } }, { weights = { 30, 10 } }) == one { 1, 6 })
    assert.is_true(merge.mean({ one { 1 }, one { 2 } }, { weights = { -1, 2 } }) == one { 3 })
  end)

  it("sums halves in f32 and doubles in f64", function()
    local list = {}
    for i = 1, 1024 do
      list[i] = one({ i % 2 == 0 and 60000 or 20000 }, "f16")
    end
    assert.is_true(merge.mean(list) == one({ 40000 }, "f16"))
    assert.is_true(
      merge.mean { one({ 1 }, "f64"), one({ 1 + 2 ^ -40 }, "f64") } == one({ 1 + 2 ^ -41 }, "f64")
    )
  end)

  it("matches by name, or else by position, and takes the first model's form", function()
    local a, b =
      sp.State { { "x", sp.scalar(0) }, { "y", sp.scalar(2) } },
      sp.State { { "y", sp.scalar(4) }, { "x", sp.scalar(8) } }
    assert.same({ 4, 3 }, merge.mean({ a, b }):toVector():toList())
    assert.is_true(merge.mean { a:toTensorPack(), b } == sp.TensorPack { sp.scalar(2), sp.scalar(5) })
    assert.equal("bf16", merge.mean({ a:to "bf16", b }):dtype())
    assert.equal(0, #merge.mean { sp.State.empty(), sp.State.empty() })
  end)

  it("writes the first file's metadata, and reports progress", function()
    local first, out, seen = tempPath(), tempPath(), {}
    model(1):save(first, { metadata = { origin = "first" } })
    merge.mean({ first, model(2) }, { out = out, progress = function(done) seen[#seen + 1] = done end })
    assert.equal("first", select(2, sp.inspect(out)).origin)
    assert.same({ 1, 2, 3, 4, 5 }, seen)
  end)

  it("takes more files than a process may hold open", function()
    local two, list = { saved(one { 1 }), saved(one { 3 }) }, {}
    for i = 1, 2048 do
      list[i] = two[i % 2 + 1]
    end
    assert.is_true(merge.mean(list) == one { 2 })
  end)
end)

describe("merge.slerp", function()
  it("follows each entry's own arc", function()
    local a, b =
      sp.State { p = sp.vector { 1, 0 }, q = sp.vector { 2, 0 } },
      sp.State { p = sp.vector { 0, 1 }, q = sp.vector { 1, math.sqrt(3) } }
    local p, q = math.pi / 8, math.pi / 12
    assertNear({ math.cos(p), math.sin(p), 2 * math.cos(q), 2 * math.sin(q) }, merge.slerp(a, b, 0.25))
    assert.is_true(merge.slerp(a, b, 0) == a and merge.slerp(a, b, 1) == b)
  end)

  it("is linear between parallel, opposite and zero entries", function()
    assertNear({ 1.5, 3 }, merge.slerp(one { 1, 2 }, one { 3, 6 }, 0.25))
    assertNear({ 0.5, 1 }, merge.slerp(one { 1, 2 }, one { -1, -2 }, 0.25))
    assertNear({ 1, 2 }, merge.slerp(one { 0, 0 }, one { 4, 8 }, 0.25))
  end)
end)

describe("merge.taskArithmetic", function()
  it("adds weighted task vectors, which may cancel", function()
    local base, list, weights = model(99), models(11), { 1, -1, 2, -2, 0.5, -0.5, 0, 3, -3, 1, -1 }
    local want = combine(base, list, function(b, changes) return b + 0.3 * weightedSum(changes, weights) end)
    assertNear(want, merge.taskArithmetic(base, list, { weights = weights, scale = 0.3 }))
  end)
end)

describe("merge.ties", function()
  local function ties(base, list, density, weights, scale)
    local thresholds = {}
    for m, state in ipairs(list) do
      local sizes = combine(base, { state }, function(_, changes) return math.abs(changes[1]) end)
      table.sort(sizes, function(a, b) return a > b end)
      thresholds[m] = sizes[math.floor(density * #sizes)]
    end
    return combine(base, list, function(b, changes)
      for m, change in ipairs(changes) do
        if math.abs(change) < thresholds[m] then changes[m] = 0 end
      end
      local vote, sum, total = weightedSum(changes, weights), 0, 0
      for m, change in ipairs(changes) do
        if change * vote > 0 then
          sum, total = sum + weights[m] * change, total + weights[m]
        end
      end
      return total > 0 and b + scale * sum / total or b
    end)
  end

  it("trims whole task vectors, elects signs, and averages the changes that agree", function()
    local base, list, weights = model(99), models(10), { 1, 2, 3, 4, 5, 0, 1, 2, 3, 4 }
    for _, density in ipairs { 0.05, 0.3, 1 } do
      assertNear(
        ties(base, list, density, weights, 0.7),
        merge.ties(base, list, { density = density, weights = weights, scale = 0.7 })
      )
    end
  end)

  it("trims each entry on its own when asked", function()
    local tuned = sp.State { p = sp.vector { 1, 2 }, q = sp.vector { 3, 4 } }
    local base = sp.State.zeros(tuned)
    assertNear({ 0, 0, 3, 4 }, merge.ties(base, { tuned }, { density = 0.5 }))
    assertNear({ 0, 2, 0, 4 }, merge.ties(base, { tuned }, { density = 0.5, perEntry = true }))
  end)

  it("keeps the base where the vote is even, and lets NaN show", function()
    assertNear({ 1, 4 }, merge.ties(one { 1, 1 }, { one { 3, 3 }, one { -1, 5 } }, { density = 1 }))
    assert.is_true(merge.ties(one { 0, 0 }, { one { 0 / 0, 1 } }, { density = 0.5 }):get("w"):isNan():any())
  end)

  it("finds the exact threshold of a model too large to sample whole", function()
    local normal = sp.rng(1):normal { 1100001 }
    -- The sample takes every second value, and so sees only the small ones, or only the large.
    local odd = sp.arange(#normal, "i32") % 2
    local cases = { normal, (normal * 2):round(), normal * (odd * 100 + 1), normal * (101 - odd * 100) }
    for i, changes in ipairs(cases) do
      local tuned = sp.State(changes:split({ 1001, #changes - 1001 }, 1))
      local density = ({ 0.2, 0.3, 0.1, 0.6 })[i]
      local threshold = changes:abs():kthValue(#changes - math.floor(density * #changes) + 1)
      local merged = merge.ties(sp.State.zeros(tuned), { tuned }, { density = density }):toVector()
      assert.is_true(merged:eq(sp.where(changes:abs():ge(threshold), changes, 0)):all())
    end
  end)
end)

describe("merge.dare", function()
  local base = sp.State { w = sp.ones { 20000 } }

  it("drops each model's changes on their own, and rescales the rest", function()
    local options = { density = 0.25, weights = { 1, 2 }, scale = 0.5, rng = sp.rng(1) }
    local merged = merge.dare(base, { base * 2, base * 2 }, options):get "w"
    local seen = 0
    for value, chance in pairs { [1] = 9 / 16, [3] = 3 / 16, [5] = 3 / 16, [7] = 1 / 16 } do
      assert.is_near(chance, merged:eq(value):sum() / 20000, 0.015)
      seen = seen + merged:eq(value):sum()
    end
    assert.equal(20000, seen)
  end)

  it(
    "is task arithmetic at a density of 1",
    function()
      assert.is_true(
        merge.dare(model(9), models(3), { density = 1 }) == merge.taskArithmetic(model(9), models(3))
      )
    end
  )

  it("advances the generator, unless it fails", function()
    local rng = sp.rng(5)
    fails(
      function() merge.dare(base, { base * 2 }, { rng = rng, out = tempPath() .. "/no/folder.safetensors" }) end
    )
    local first = merge.dare(base, { base * 2 }, { rng = rng })
    assert.is_true(first == merge.dare(base, { base * 2 }, { rng = sp.rng(5) }))
    assert.is_true(first ~= merge.dare(base, { base * 2 }, { rng = rng }))
  end)
end)

for name, call in pairs {
  mean = function(base, list, options) return merge.mean({ base, list[1], list[2], list[3] }, options) end,
  slerp = function(base, list, options) return merge.slerp(base, list[1], 0.3, options) end,
  taskArithmetic = merge.taskArithmetic,
  ties = merge.ties,
  dare = merge.dare,
  della = merge.della,
  dellaLinear = merge.dellaLinear,
  breadcrumbs = merge.breadcrumbs,
  breadcrumbsTies = merge.breadcrumbsTies,
  modelStock = merge.modelStock,
  sce = function(base, list, options)
    options = options or {}
    options.density = 0.5
    return merge.sce(base, list, options)
  end,
  karcher = function(base, list, options) return merge.karcher({ base, list[1], list[2] }, options) end,
  multislerp = function(base, list, options) return merge.multislerp({ base, list[1], list[2] }, options) end,
  nuslerp = function(base, list, options) return merge.nuslerp(base, list[1], 0.3, options) end,
  nearswap = function(base, list, options) return merge.nearswap(base, list[1], 0.3, options) end,
  arceeFusion = function(base, list, options) return merge.arceeFusion(base, list[1], options) end,
} do
  describe("merge." .. name .. ", like every merge,", function()
    it("gives the same bits from States, from files and into a file", function()
      for _, dtype in ipairs { "f32", "bf16" } do
        local list = models(3, dtype)
        local want, out = call(model(9, dtype), list), tempPath()
        local base, files = saved(model(9, dtype)), { saved(list[1]), saved(list[2]), saved(list[3]) }
        assert.is_true(want:layout() == list[1]:layout())
        assert.is_true(call(base, files) == want)
        assert.is_nil(call(base, { files[1], list[2], files[3] }, { out = out, metadata = { made = name } }))
        local got, metadata = sp.load(out)
        assert.is_true(got == want)
        assert.equal(name, metadata.made)
        call(base, files, { out = base })
        assert.is_true(sp.load(base) == want)
      end
    end)

    it("neither changes its inputs nor shares memory with them", function()
      local base, list = model(9), models(3)
      for _, tensor in call(base, list):entries() do
        tensor:fill_(0)
      end
      assert.is_true(base == model(9) and list[1] == model(1) and list[3] == model(3))
    end)

    it("keeps an entry that is equal in all the models, an infinite mask too", function()
      local same = model(1):push(sp.vector { 0, -math.huge }, "mask"):push(sp.zeros { 3 }, "zeros")
      assert.is_true(call(same, { same, same, same }) == same)
    end)

    it("refuses other layouts, and writes nothing", function()
      local base, longer =
        sp.State { embed = sp.zeros { 32000, 2 } }, sp.State { embed = sp.zeros { 32007, 2 } }
      local out = saved(model(1))
      local function refuses(other, ...)
        fails(
          function() call(base, { other, base, base }, { out = out }) end,
          "merge_spec.lua:",
          name .. ":",
          ...
        )
      end
      refuses(longer, '"embed"', "[32000,2]", "[32007,2]")
      refuses(saved(longer), '"embed"', "[32000,2]", "[32007,2]")
      refuses(base:rename("embed", "other"), '"embed"', "missing")
      refuses(base:push(sp.ones { 1 }, "extra"), '"extra"', "unexpected")
      refuses(sp.TensorPack.empty(), "1 entry", "0")
      refuses(42, "a State or a path", "42")
      refuses("no-such-model.safetensors", "no-such-model.safetensors")
      assert.is_true(sp.load(out) == model(1))
    end)
  end)
end

describe("a merge refuses", function()
  local base, list = model(9), models(3)

  it("weights that sum to zero, or do not fit", function()
    fails(function() merge.mean(list, { weights = { 0.1, 0.2, -0.3 } }) end, "weights", "sum to zero")
    fails(function() merge.ties(base, list, { weights = { 0, 0, 0 } }) end, "weights", "sum to zero")
    fails(function() merge.ties(base, list, { weights = { 1, -1, 1 } }) end, "weights[2]", "non-negative")
    fails(function() merge.mean(list, { weights = { 1, 2 } }) end, "3 weights", "got 2")
    fails(function() merge.dare(base, list, { weights = { 1, 0 / 0, 1 } }) end, "weights[2]")
  end)

  it("a density outside (0, 1]", function()
    for _, density in ipairs { 0, -0.1, 1.5, 0 / 0 } do
      fails(function() merge.ties(base, list, { density = density }) end, "density", "(0, 1]")
      fails(function() merge.dare(base, list, { density = density }) end, "density", "(0, 1]")
    end
  end)

  it("other bad arguments", function()
    fails(function() merge.mean {} end, "at least one model")
    fails(function() merge.mean(base) end, "list of models")
    fails(function() merge.mean(list, { density = 1 }) end, "density")
    fails(function() merge.mean(list, { metadata = {} }) end, "metadata", "out")
    fails(function() merge.slerp(base, base) end, "t:")
    fails(function() merge.slerp(base, nil, 0.5) end, "model 2", "nil")
    fails(function() merge.dare(base, list, { rng = 1 }) end, "sp.rng")
  end)
end)

describe("merge.lora", function()
  local base =
    sp.State { ["fc.weight"] = sp.ones { 2, 3 }, ["fc.bias"] = sp.ones { 2 }, count = sp.tensor(3, "i64") }
  local product = sp.matrix { { 1, 2, 3 }, { 2, 4, 6 } }

  -- Of rank 4, with B A = `product`.
  local function adapter(module)
    local down, up = sp.zeros { 4, 3 }, sp.zeros { 2, 4 }
    down[4]:copy_ { 1, 2, 3 }
    up:select(2, 4):copy_ { 1, 2 }
    return sp.State { [module .. ".lora_A.weight"] = down, [module .. ".lora_B.weight"] = up }
  end
  local function scaledBy(scale) return base:set("fc.weight", 1 + scale * product) end

  it("adds B A, times alpha over the rank or its root", function()
    assert.is_true(merge.lora(base, adapter "fc") == scaledBy(1))
    assert.is_true(merge.lora(base, adapter "fc", { alpha = 2 }) == scaledBy(0.5))
    assert.is_true(merge.lora(base, adapter "fc", { alpha = 6, rslora = true }) == scaledBy(3))
    assert.is_true(merge.lora(base:to "bf16", adapter("fc"):to "f16") == scaledBy(1):to "bf16")
  end)

  it("transposes with fanInFanOut, and suggests it", function()
    local turned = sp.State { ["fc.weight"] = sp.zeros { 3, 2 } }
    assert.is_true(merge.lora(turned, adapter "fc", { fanInFanOut = true }):get(1) == product:transpose(1, 2))
    fails(function() merge.lora(turned, adapter "fc") end, '"fc.weight"', "[3,2]", "[2,3]", "fanInFanOut")
  end)

  it("finds modules under PEFT's prefixes", function()
    for _, named in ipairs {
      adapter "base_model.model.fc",
      adapter "base_model.model.transformer.fc",
      adapter "module._orig_mod.base_model.model._fsdp_wrapped_module.fc",
      adapter("fc"):rename("%.weight", ".default.weight"),
    } do
      assert.is_true(merge.lora(base, named, { alpha = 4 }) == scaledBy(1))
      fails(function() merge.lora(base, named) end, "adapter_config.json", "give alpha")
    end
    assert.is_true(merge.lora(base:rename("^", "bert."), adapter "fc") == scaledBy(1):rename("^", "bert."))
  end)

  it("reads kohya's and Diffusers' names, and their alphas", function()
    local function spelt(down, up, alpha)
      local lora = adapter "fc"
      return sp.State { [down] = lora:get(1), [up] = lora:get(2), [alpha] = sp.tensor(2, "f16") }
    end
    local function check(target, module, infix)
      local lora = spelt(module .. infix .. "down.weight", module .. infix .. "up.weight", module .. ".alpha")
      assert.equal(scaledBy(0.5):rename("^fc", target), merge.lora(base:rename("^fc", target), lora))
    end
    check("mid_block.0.to_q", "lora_unet_mid_block_0_to_q", ".lora_")
    check("model.diffusion_model.mid_block.to_q", "lora_unet_mid_block_to_q", ".lora_")
    check("text_model.fc", "lora_te2_text_model_fc", ".lora_")
    check("mid.fc", "diffusion_model.mid.fc", ".lora_")
    check("mid.fc", "unet.mid.fc", ".lora.")
    check("mid.fc", "text_encoder.mid.fc", ".lora_linear_layer.")
    local stem = "unet.attn.processor.to_out_lora."
    local old = spelt(stem .. "down.weight", stem .. "up.weight", stem .. "down.weight.alpha")
    assert.equal(
      1 + product / 2,
      merge.lora(base:rename("^fc", "attn.to_out.0"), old):get "attn.to_out.0.weight"
    )

    local twins = sp.State { ["a_b.c.weight"] = product, ["a.b_c.weight"] = product }
    fails(function() merge.lora(twins, adapter "lora_unet_a_b_c") end, "fits several")
  end)

  it("streams, and leaves its inputs alone", function()
    local out, lora = tempPath(), adapter("fc"):push(sp.zeros { 2 }, "fc.base_layer.bias")
    merge.lora(saved(base), saved(lora), { out = out })
    assert.is_true(sp.load(out) == scaledBy(1):set("fc.bias", sp.zeros { 2 }))
    for _, tensor in merge.lora(base, lora):entries() do
      tensor:fill_(9)
    end
    assert.same(
      { 1, 1, 3, 0 },
      { base:get("fc.weight"):max(), base:get("fc.bias"):max(), base:get("count"):item(), lora:get(3):max() }
    )
  end)

  it("refuses an adapter entry that it would not use", function()
    local function refuses(lora, ...)
      fails(function() merge.lora(base, lora) end, "merge_spec.lua:", "lora:", ...)
    end
    refuses(adapter("fc"):append(adapter "head"), "head.lora_A.weight", "unused")
    refuses(adapter("fc"):push(sp.scalar(8), "fc.dora_scale"), "fc.dora_scale", "unused")
    refuses(adapter("fc"):drop "lora_B", "fc.lora_A.weight", "lacks lora_B")
    refuses(adapter("fc"):append(adapter "model.fc"), "model.fc.lora_A.weight", "unused")
    refuses(adapter("fc"):drop("lora_B"):push(sp.ones { 2, 3 }, "fc.lora_B.weight"), "[2,3]", "[4,3]")
    refuses(sp.State.empty(), "no lora_A")
  end)
end)
