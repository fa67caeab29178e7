local fails = require("spec.support.expect").fails
local sp = require "statepack"
local support = require "spec.support.file_support"

local describeWithJson = sp.config().features.jansson and describe or pending

describeWithJson("merge.extractLora", function()
  local rng, extract = sp.rng(1), sp.merge.extractLora
  local base = sp.State {
    { "wte.weight", rng:normal { 9, 4 } },
    { "h.0.c_attn.weight", rng:normal { 4, 12 } },
    { "h.0.c_attn.bias", rng:normal { 12 } },
    { "h.0.c_proj.weight", rng:normal { 4, 4 } },
    { "h.0.same.weight", rng:normal { 4, 4 } },
    { "steps", sp.tensor(1, "i64") },
  }
  local tuned = base:map(function(x) return x + 1 end)
  for _, name in ipairs { "h.0.c_attn.weight", "h.0.c_proj.weight" } do
    local x = base:get(name)
    tuned = tuned:set(name, x + rng:normal({ 4, 2 }):matmul(rng:normal { 2, x:size(2) }))
  end
  tuned = tuned:set("h.0.same.weight", base:get "h.0.same.weight")

  local function restores(adapter)
    assert.is_true(sp.merge.lora(base, adapter):allClose(tuned, { atol = 1e-5 }))
  end

  it("restores a change of its rank, or of less, and leaves out what is the same", function()
    local adapter = extract(base, tuned, { rank = 2 })
    restores(adapter)
    restores(extract(base, tuned, { rank = 7 }))
    assert.same({ 2, 4 }, adapter:get("base_model.model.h.0.c_attn.lora_A.weight"):shape())
    assert.is_nil(table.concat(adapter:names()):find "same")
    assert.is_false(sp.merge.lora(base, extract(base, tuned, { rank = 1 })):allClose(tuned, { atol = 1e-2 }))
  end)

  it("writes a folder as PEFT does, or a file with its settings, but not over a model", function()
    local folder = support.newFolder()
    finally(function() support.removeFolder(folder) end)
    for _, out in ipairs { "/adapter/", "/adapter/", "/adapter.safetensors", "/adapter.safetensors" } do
      extract(base, tuned, { rank = 2, out = folder .. out })
      restores(folder .. out)
    end
    assert.same({ "adapter_config.json", "adapter_model.safetensors" }, support.list(folder .. "/adapter"))
    assert.same(
      { "h.0.c_attn", "h.0.c_proj" },
      sp.readJson(folder .. "/adapter/adapter_config.json").target_modules
    )
    base:save(folder .. "/base/")
    for _, out in ipairs { "/base", "/base/model.safetensors" } do
      fails(function() extract(base, tuned, { rank = 2, out = folder .. out }) end, "holds a model")
    end
  end)

  it("refuses models that are not a base and its fine-tune", function()
    fails(function() extract(base, base, { rank = 2 }) end, "no linear layer differs")
    fails(function() extract(base, tuned:drop "c_proj", { rank = 2 }) end, "the fine-tune has no", "c_proj")
    fails(function() extract(base:drop "c_proj", tuned, { rank = 2 }) end, "the base has no", "c_proj")
    fails(
      function() extract(base, tuned:set("h.0.c_proj.weight", sp.full({ 4, 4 }, 0 / 0)), { rank = 2 }) end,
      "is not finite"
    )
    fails(function() extract(base, tuned) end, "a rank")
  end)
end)
