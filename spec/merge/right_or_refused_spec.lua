local fails = require("spec.support.expect").fails
local sp = require "statepack"
local support = require "spec.support.file_support"

local merge = sp.merge
local itWithJson = sp.config().features.jansson and it or pending

local function adapterFor(module)
  return sp.State {
    [module .. ".lora_A.weight"] = sp.ones { 1, 2 },
    [module .. ".lora_B.weight"] = sp.ones { 2, 1 },
  }
end

local MERGES = {
  mean = function(a, b) return merge.mean({ a, b, b }, { weights = { 0.1, 0, 0.35 } }) end,
  slerp = function(a, b) return merge.slerp(a, b, 0.1) end,
  taskArithmetic = function(a, b) return merge.taskArithmetic(a, { b }, { scale = 0.3 }) end,
  ties = function(a, b) return merge.ties(a, { b, b }) end,
  dare = function(a, b) return merge.dare(a, { b }) end,
  lora = function(a) return merge.lora(a, adapterFor "plain") end,
}

-- "name:dtype" for matrices, beside a plain weight.
local function withEntries(description)
  local state = sp.State { ["plain.weight"] = sp.ones { 2, 2 } }
  for name, dtype in description:gmatch "(%S+):(%S+)" do
    state = state:push(sp.zeros({ 2, 2 }, dtype), name)
  end
  return state
end

describe("a quantized model", function()
  for kind, description in pairs {
    GPTQ = "fc.qweight:i32 fc.qzeros:i32 fc.scales:f16 fc.g_idx:i32",
    ["bitsandbytes in 8 bits"] = "fc.weight:i8 fc.SCB:f32",
    ["bitsandbytes in 4 bits"] = "fc.weight:u8 fc.weight.absmax:f32 fc.weight.quant_map:f32",
    ["FP8 in blocks"] = "fc.weight:f8_e4m3 fc.weight_scale_inv:f32",
    ["FP8 as ComfyUI has it"] = "fc.weight:f8_e5m2 fc.scale_weight:f32",
    ["compressed-tensors"] = "fc.weight_packed:i32 fc.weight_scale:bf16 fc.weight_shape:i64",
    ["a zero point alone"] = "fc.weight:u8 fc.zero_point:i64",
    MLX = "fc.weight:u32 fc.scales:f16 fc.biases:f16",
    HQQ = "fc.W_q:u8 fc.scale:f16 fc.zero:f16",
    Quanto = "fc.weight._data._data:u8 fc.weight._scale:f32",
    MXFP4 = "experts.up_blocks:u8 experts.up_scales:u8",
    ["names without dots"] = "layer_0_weight:i8 layer_0_weight_scale:f32",
    Marlin = "fc.B:i32 fc.s:f16",
    QQQ = "fc.B:i32 fc.s_channel:f32",
    Nunchaku = "fc.qweight:i8 fc.wscales:bf16",
    ["QuIP#"] = "fc.Qidxs:i16 fc.Wscale:f32",
    ["camel case"] = "fc.weight:i8 fc.weightScale:f32",
    ["a quantizer's scale"] = "fc.weight:f8_e4m3 fc.weight_quantizer._scale:f32",
    ["bitsandbytes packed in bf16"] = "fc.weight:bf16 fc.weight.absmax:f32 fc.weight.quant_state.bitsandbytes__nf4:u8",
    ONNX = "MatMul_7:i16 MatMul_7_scale:f32",
  } do
    it("is refused by every merge: " .. kind, function()
      local model = withEntries(description)
      for name, call in pairs(MERGES) do
        fails(function() call(model, model) end, name, '"' .. description:match "[^:]*" .. '" is quantized')
      end
    end)
  end

  it("is refused in any place, also beside an unquantized one", function()
    local plain, quantized = withEntries "fc.weight:f32", withEntries "fc.weight:i8 fc.weight_scale:f32"
    fails(function() merge.mean { plain, plain, quantized } end, "model 3", "is quantized")
  end)

  it("is not seen in integers or 8-bit floats that stand alone", function()
    for _, description in ipairs {
      "fc.weight:f8_e4m3 other.scale:f32",
      "fc.weight:i8 fc.bias:f32",
      "position_ids:i64 logit_scale:f32",
      "attn.relative_position_index:i32 attn.scale:f32 attn.mask:u8 attn.bias:u8",
      "bn.num_batches_tracked:i64 bn.scale:f32",
      "fc.weight:f32 fc.weight_scale:f32 fc.weight_zero_point:i8",
    } do
      local model = withEntries(description)
      assert.equal(model, merge.mean { model, model }, description)
    end
  end)
end)

describe("an entry that is equal in all the models", function()
  it("comes out of every merge unchanged", function()
    local values =
      sp.cat({ sp.rng(1):normal { 999 }, sp.vector { math.huge, -math.huge, 3e38, 1e-42, 0 } * -1 }, 1)
    for _, dtype in ipairs { "f64", "f32", "bf16", "f16" } do
      local model = sp.State { odd = values:to(dtype), ids = sp.arange(77):to(dtype) }
      for name, call in pairs(MERGES) do
        if name ~= "lora" then assert.is_true(call(model, model:clone()) == model, name .. " " .. dtype) end
      end
    end
  end)

  it("does so among many models too", function()
    local list, weights = {}, {}
    for i = 1, 19 do
      list[i], weights[i] = sp.State { ids = sp.arange(77), w = sp.vector { i == 12 and 1 or 0 } }, i - 1
    end
    local mean = merge.mean(list, { weights = weights })
    assert.equal(sp.arange(77), mean:get "ids")
    assert.is_near(11 / 171, mean:get("w")[1], 1e-7)
  end)
end)

describe("models whose names differ", function()
  local model = withEntries "wte.weight:f32 h.0.weight:f32"
  local headed = model:push(sp.ones { 2, 2 }, "lm_head.weight")
  local function refuses(a, b, ...)
    fails(function() merge.mean { a, b } end, ...)
  end

  it("by a prefix are told how to rename them", function()
    refuses(model, model:rename("^", "bert."), 'have the prefix "bert."', ':rename("^bert%.", "")')
    refuses(model:rename("^", "a.b."), model, 'lack the prefix "a.b."', ':rename("^", "a.b.")')
    refuses(
      model:rename("^", "module."),
      model:rename("^", "_orig_mod."),
      '"_orig_mod." in place of "module."'
    )
  end)

  it("by a tied head are told how to add it", function()
    refuses(headed, model, "it leaves out", "tied head", ':push(model:get "wte.weight", "lm_head.weight")')
    refuses(model, headed, 'model 1 leaves out "lm_head.weight"')
    refuses(
      model,
      model:rename("^", "transformer."):push(sp.ones { 2, 2 }, "lm_head.weight"),
      "prefix",
      "tied head"
    )
  end)

  it("in another way get no such advice", function()
    local _, message = pcall(merge.mean, { model, model:rename("^", "bert."):rename("h%.0", "h.1") })
    assert.matches("missing", message)
    assert.is_nil(message:find "prefix")
  end)
end)

describe("a parameter that is a function of the entry's name", function()
  local function model(p, q)
    return sp.State { { "p", sp.vector(p) }, { "n", sp.tensor(1, "i64") }, { "q", sp.vector(q) } }
  end
  local function by(p, q)
    return function(name) return ({ p = p, q = q })[name] end
  end
  local zero, tuned = model({ 0, 0 }, { 0, 0 }), model({ 1, 2 }, { 4, 8 })

  it("steers each entry on its own", function()
    assert.equal(model({ 1, 2 }, { 1, 2 }), merge.mean({ zero, tuned }, { weights = by({ 0, 1 }, { 3, 1 }) }))
    assert.equal(model({ 0.5, 1 }, { 4, 8 }), merge.slerp(zero, tuned, by(0.5, 1)))
    local options = { weights = by({ 2 }, { 1 }), scale = by(1, -1) }
    assert.equal(model({ 2, 4 }, { -4, -8 }), merge.taskArithmetic(zero, { tuned }, options))
    assert.equal(model({ 1, 2 }, { 0, 0 }), merge.dare(zero, { tuned }, { density = by(1, 1e-9) }))
  end)

  it("has TIES trim together the entries that share a density", function()
    assert.equal(model({ 0, 0 }, { 4, 8 }), merge.ties(zero, { tuned }, { density = by(0.5, 0.5) }))
    assert.equal(model({ 0, 2 }, { 4, 8 }), merge.ties(zero, { tuned }, { density = by(0.5, 1) }))
    assert.equal(
      model({ 1, 2 }, { 0, 8 }),
      merge.ties(zero, { tuned }, { density = by(1, 0.5), perEntry = true })
    )
  end)

  it("is called once for each floating entry, in order, with its position if it has no name", function()
    local seen = {}
    merge.slerp(zero:toTensorPack(), tuned, function(key)
      seen[#seen + 1] = key
      return 0
    end)
    assert.same({ 1, 3 }, seen)
  end)

  it("is checked like a number, and the error names the entry", function()
    fails(function() merge.ties(zero, { tuned }, { density = by(1, 2) }) end, '"q"', "density", "(0, 1]")
    fails(function() merge.mean({ zero, tuned }, { weights = by({ 1, 1 }, { 1 }) }) end, '"q"', "2 weights")
    fails(function() merge.dare(zero, { tuned }, { scale = by(1) }) end, '"q"', "returned nothing")
  end)
end)

describe("a merge of loaded models", function()
  itWithJson("passes over the metadata of the last one", function()
    local folder, model = support.newFolder(), withEntries ""
    finally(function() support.removeFolder(folder) end)
    local path, lora = folder .. "/model.safetensors", folder .. "/lora.safetensors"
    model:save(path)
    adapterFor("plain"):save(lora)
    assert.equal(model, merge.mean { sp.load(path), sp.load(path) })
    assert.equal(model, merge.ties(sp.load(path), { sp.load(path) }))
    assert.equal(model * 2, merge.lora(sp.load(path), sp.load(lora)))
    fails(function() merge.mean { model, { format = "pt" } } end, "model 2")
  end)
end)

describe("a merge in a compiled function", function()
  it("is refused by name if Lua works out its weights", function()
    local a, b = sp.State { w = sp.ones { 2 } }, sp.State { w = sp.arange(2) }
    local merges = {
      slerp = function(x, y) return sp.merge.slerp(x, y, 0.5) end,
      sce = function(x, y) return sp.merge.sce(x, { x, y }, { density = 0.5 }) end,
    }
    for name, f in pairs(merges) do
      fails(
        function() sp.compile(f)(a, b) end,
        "right_or_refused_spec.lua:",
        name .. ": ",
        "cannot be traced"
      )
    end
  end)
end)
