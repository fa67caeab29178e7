local expect = require "spec.support.expect"
local sp = require "statepack"
local support = require "spec.support.file_support"

local describeWithJson = sp.config().features.jansson and describe or pending

describeWithJson("an adapter in a folder, as PEFT saves it", function()
  local folder

  before_each(function() folder = support.newFolder() end)
  after_each(function() support.removeFolder(folder) end)

  local function square()
    return sp.State { ["h.fc.weight"] = sp.zeros { 2, 2 }, ["h.fc.bias"] = sp.ones { 2 } }
  end

  --- An adapter of rank 1 for `h.fc`, whose product is {{3, 4}, {6, 8}}.
  local function adapter(settings, more)
    local entries =
      { ["h.fc.lora_A.weight"] = sp.matrix { { 3, 4 } }, ["h.fc.lora_B.weight"] = sp.matrix { { 1 }, { 2 } } }
    for name, tensor in pairs(more or {}) do
      entries[name] = tensor
    end
    sp.State(entries):rename("^", "base_model.model."):save(folder .. "/adapter_model.safetensors")
    local usual = '"peft_type": "LORA", "revision": null, "lora_dropout": 0.1, "lora_alpha": 2'
    support.write(
      folder .. "/adapter_config.json",
      "{" .. usual .. (settings and ", " .. settings or "") .. "}"
    )
    return folder
  end

  local function weightWith(...) return sp.merge.lora(square(), adapter(...)):get("h.fc.weight"):toTable() end

  local function refuses(text, base, ...)
    local path = adapter(...)
    expect.error(text, function() sp.merge.lora(base, path) end)
  end

  it("supplies alpha and fan_in_fan_out", function()
    assert.same({ { 6, 8 }, { 12, 16 } }, weightWith())
    assert.same({ { 6, 12 }, { 8, 16 } }, weightWith '"fan_in_fan_out": true')
  end)

  it("takes a module's alpha from the first pattern that matches the end of its name", function()
    for patterns, alpha in pairs {
      ['"fc": 5'] = 5,
      ['"c": 5'] = 2,
      ['"^fc": 5'] = 2,
      ['"^h\\\\.f[a-d]$": 5'] = 5,
      ['"h.fc": 5, "fc": 7'] = 7,
    } do
      assert.equal(3 * alpha, weightWith('"alpha_pattern": {' .. patterns .. "}")[1][1], patterns)
    end
    refuses("has a group or a choice", square(), '"alpha_pattern": {"(q|v)": 5}')
  end)

  it("lets shapes tell which way round a weight is, and asks where they cannot", function()
    local wide = { ["h.up.lora_A.weight"] = sp.ones { 1, 3 }, ["h.up.lora_B.weight"] = sp.ones { 2, 1 } }
    local base = square():push(sp.zeros { 3, 2 }, "h.up.weight")
    assert.equal(
      sp.full({ 3, 2 }, 2),
      sp.merge.lora(base, adapter('"fan_in_fan_out": true', wide)):get "h.up.weight"
    )
    refuses("give fanInFanOut", base, nil, wide)
  end)

  it("adds a scaled bias", function()
    local bias = { ["h.fc.lora_B.bias"] = sp.vector { 1, -2 } }
    assert.same({ 3, -3 }, sp.merge.lora(square(), adapter(nil, bias)):get("h.fc.bias"):toTable())
    refuses("h.fc.bias", square():drop "bias", nil, bias)
  end)

  it("gives each output the length that DoRA learnt", function()
    assert.same(
      { { 3, 4 }, { 1.5, 2 } },
      weightWith(nil, { ["h.fc.lora_magnitude_vector"] = sp.vector { 5, 2.5 } })
    )
    refuses("expected 2 magnitudes", square(), nil, { ["h.fc.lora_magnitude_vector"] = sp.ones { 3 } })
  end)

  it("appends a module that was saved in full, in memory and in a file", function()
    local head = { ["score.weight"] = sp.arange(2) }
    local merged = sp.merge.lora(square(), adapter('"modules_to_save": ["score"]', head))
    assert.same({ "h.fc.bias", "h.fc.weight", "score.weight" }, merged:names())
    sp.merge.lora(square(), folder, { out = folder .. "/merged.safetensors" })
    assert.equal(merged, (sp.load(folder .. "/merged.safetensors")))
    refuses("score.weight", square(), '"modules_to_save": ["core"]', head)
  end)

  it("drops the copy of an output layer that is tied to a saved embedding", function()
    local tied = { ["wte.weight"] = sp.ones { 2, 2 }, ["lm_head.weight"] = sp.ones { 2, 2 } }
    local merged = sp.merge.lora(square():push(sp.zeros { 2, 2 }, "wte.weight"), adapter(nil, tied))
    assert.equal(tied["wte.weight"], merged:get "wte.weight")
    assert.is_false(merged:has "lm_head.weight")
  end)

  it("is refused where adding the product would be wrong", function()
    refuses("layer_replication cannot be merged", square(), '"layer_replication": [[0, 1]]')
    refuses("convert it to a plain LoRA", square(), '"init_lora_weights": "pissa_niter_4"')
    refuses("a collection or null as modules_to_save", square(), '"modules_to_save": "score"')
    refuses("its module has one already", square(), nil, { ["h.fc.lora_A.other.weight"] = sp.ones { 1, 2 } })
    refuses("expected a floating type, got i8", square():to "i8")
  end)
end)
