local expect = require "spec.support.expect"
local sp = require "statepack"
local support = require "spec.support.file_support"

local describeWithJson = sp.config().features.jansson and describe or pending
local itWithRegex = sp.config().features.pcre2 and it or pending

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

  it("is not given the result, which Transformers would adapt again", function()
    expect.fails(function() sp.merge.lora(square(), adapter(), { out = folder }) end, "holds an adapter")
  end)

  it("takes no alpha from a kohya header that outlived a conversion to other names", function()
    local path, metadata = folder .. "/converted.safetensors", { ss_network_alpha = "8" }
    local factors = { ["h.fc.lora_A.weight"] = sp.ones { 1, 2 }, ["h.fc.lora_B.weight"] = sp.ones { 2, 1 } }
    sp.State(factors):save(path, { metadata = metadata })
    assert.equal(1, sp.merge.lora(square(), path):get("h.fc.weight")[1][1])
  end)

  it("supplies alpha and fan_in_fan_out", function()
    assert.same({ { 6, 8 }, { 12, 16 } }, weightWith())
    assert.same({ { 6, 12 }, { 8, 16 } }, weightWith '"fan_in_fan_out": true')
  end)

  itWithRegex("takes a module's alpha from the first pattern that matches the end of its name", function()
    for patterns, alpha in pairs {
      ['"fc": 5'] = 5,
      ['"c": 5'] = 2,
      ['"^fc": 5'] = 2,
      ['"^h\\\\.f[a-d]$": 5'] = 5,
      ['"h.fc": 5, "fc": 7'] = 5,
      ['"fc": 7, "h.fc": 5'] = 7,
      ['"\\\\w+\\\\.(q|f)c{1,2}": 5'] = 5,
      ['"x|h": 5'] = 2,
      ['"fcc?": 5'] = 5,
      ['"(?:.c)*": 5'] = 5,
      ['"(?!h)fc": 5, "fc": 7'] = 5,
      ['"(?i:FC)": 5'] = 5,
      ['"h_fc": 5, ".*c": 7'] = 7,
      ['"fcx{,2}": 5'] = 5,
    } do
      assert.equal(3 * alpha, weightWith('"alpha_pattern": {' .. patterns .. "}")[1][1], patterns)
    end
    for _, pattern in ipairs { "[fc", "fc)", "[[:alpha:]]c", "(.?){90}(.?){90}[xy]" } do
      refuses("alpha_pattern", square(), '"alpha_pattern": {"' .. pattern .. '": 5}')
    end
  end)

  it(
    "needs no library for patterns that are plain names",
    function()
      assert.equal(21, weightWith('"alpha_pattern": {"c": 3, "^fc": 5, "^h\\\\.f.$": 7, "fc": 9}')[1][1])
    end
  )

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
    refuses("score.weight", square(), '"modules_to_save": ["head"]', head)
    assert.is_true(sp.merge.lora(square(), adapter('"modules_to_save": ["core"]', head)):has "score.weight")
  end)

  it("drops the copy of an output layer that is tied to a saved embedding", function()
    local tied = { ["wte.weight"] = sp.ones { 2, 2 }, ["lm_head.weight"] = sp.ones { 2, 2 } }
    local merged = sp.merge.lora(square():push(sp.zeros { 2, 2 }, "wte.weight"), adapter(nil, tied))
    assert.equal(tied["wte.weight"], merged:get "wte.weight")
    assert.is_false(merged:has "lm_head.weight")
  end)

  it("unties the head from an embedding that was saved in full, and config.json says so", function()
    local base, out = folder .. "/base/", folder .. "/out/"
    square()
      :push(sp.zeros { 3, 2 }, "embed_tokens.weight")
      :save(base, { config = { tie_word_embeddings = true } })
    local function merged(settings)
      adapter(
        '"modules_to_save": ["embed_tokens"], ' .. settings,
        { ["embed_tokens.weight"] = sp.ones { 3, 2 } }
      )
      sp.merge.lora(base, folder, { out = out, like = base })
      return (sp.load(out)), sp.readJson(out .. "config.json").tie_word_embeddings
    end

    local model, tied = merged '"task_type": "CAUSAL_LM"'
    assert.same(
      { 6, 0, false },
      { model:get("embed_tokens.weight"):sum(), model:get("lm_head.weight"):sum(), tied }
    )
    for _, settings in ipairs {
      '"task_type": "SEQ_CLS"',
      '"task_type": "CAUSAL_LM", "ensure_weight_tying": true',
    } do
      model, tied = merged(settings)
      assert.same({ false, true }, { model:has "lm_head.weight", tied })
    end
    adapter('"modules_to_save": ["wte"], "task_type": "SEQ_2_SEQ_LM"', { ["wte.weight"] = sp.ones { 3, 2 } })
    local state = square():push(sp.zeros { 3, 2 }, "wte.weight")
    expect.fails(function() sp.merge.lora(state, folder) end, "give the base as a folder")
  end)

  it("brings its tokenizer, in place of all the base's tokenizer files", function()
    local base, out = folder .. "/base/", folder .. "/out/"
    square():save(base, { config = { model_type = "toy" } })
    for _, name in ipairs {
      "base/vocab.txt",
      "base/added_tokens.json",
      "base/LICENSE",
      "tokenizer.json",
      "README.md",
    } do
      support.write(folder .. "/" .. name, "{}")
    end
    sp.merge.lora(base, adapter(), { out = out, like = base })
    assert.same({ "LICENSE", "config.json", "model.safetensors", "tokenizer.json" }, support.list(out))
  end)

  it("is refused with a larger embedding but no head for it, or another size of a layer", function()
    local base = square():push(sp.zeros { 3, 2 }, "wte.weight"):push(sp.ones { 3, 2 }, "lm_head.weight")
    local larger = { ["wte.weight"] = sp.ones { 4, 2 } }
    refuses('has 4 tokens, and no "lm_head.weight"', base, nil, larger)
    larger["lm_head.weight"] = sp.ones { 4, 2 }
    assert.same({ 4, 2 }, sp.merge.lora(base, adapter(nil, larger)):get("lm_head.weight"):shape())
    refuses("expected [2], got [3]", base, nil, { ["h.fc.bias"] = sp.ones { 3 } })
    refuses("too large for f16", base:to "f16", nil, { ["h.fc.bias"] = sp.full({ 2 }, 1e6) })
  end)

  it(
    "stores nothing in the model's body under a name that the base lacks",
    function()
      refuses(
        'the base has no "h.norm.weight"',
        square(),
        '"modules_to_save": ["norm"]',
        { ["h.norm.weight"] = sp.ones { 2 } }
      )
    end
  )

  it("writes trained tokens into their rows", function()
    local base = square():push(sp.zeros { 3, 2 }, "wte.weight")
    local rows = { ["wte.token_adapter.trainable_tokens_delta"] = sp.matrix { { 1, 2 }, { 3, 4 } } }
    local merged = sp.merge.lora(base, adapter('"trainable_token_indices": {"wte": [2, 0]}', rows))
    assert.same({ { 3, 4 }, { 0, 0 }, { 1, 2 } }, merged:get("wte.weight"):toTable())
    assert.equal(0, base:get("wte.weight"):sum())
    refuses("trainable_token_indices below 3", base, '"trainable_token_indices": [3, 0]', rows)
  end)

  it("divides a LoRA on a mixture's parameter among its experts, which way round its PEFT has it", function()
    local base =
      square():push(sp.zeros { 2, 2 }, "experts.0.w2.weight"):push(sp.zeros { 2, 2 }, "experts.1.w2.weight")
    local factors = {
      ["experts.lora_A.weight"] = sp.matrix { { 1, 0 }, { 0, 1 } },
      ["experts.lora_B.weight"] = sp.matrix { { 1, 2 }, { 3, 4 } },
    }
    local function second(version)
      local settings = '"target_parameters": ["experts.down_proj"], "peft_version": "' .. version .. '"'
      return sp.merge.lora(base, adapter(settings, factors)):get("experts.1.w2.weight"):toTable()
    end
    assert.same({ { 0, 4 }, { 0, 8 } }, second "0.19.0")
    assert.same({ { 0, 0 }, { 4, 8 } }, second "0.18.1")
  end)

  it("folds into the parts of a pipeline that its names start with", function()
    local base, out, path = folder .. "/base/", folder .. "/out/", folder .. "/style.safetensors"
    for _, part in ipairs { "unet/", "vae/" } do
      square():save(base .. part, { config = { _class_name = "Part" } })
    end
    support.write(base .. "model_index.json", "{}")
    local factors = sp.State {
      ["unet.h.fc.lora_A.weight"] = sp.ones { 1, 2 },
      ["unet.h.fc.lora_B.weight"] = sp.ones { 2, 1 },
    }
    factors:save(path)
    sp.merge.lora(base, path, { out = out })
    assert.same({ "model_index.json", "unet", "vae" }, support.list(out))
    assert.same(
      { 4, 0 },
      { sp.load(out .. "unet"):get("h.fc.weight"):sum(), sp.load(out .. "vae"):get("h.fc.weight"):sum() }
    )
    expect.fails(
      function() sp.merge.lora(base, factors:rename("^unet", "prior"), { out = out }) end,
      "none of the base's parts"
    )
  end)

  it("finds its configuration wherever the folder is, and whatever the file is called", function()
    local function corner(path) return sp.merge.lora(square(), folder .. path):get("h.fc.weight")[1][1] end
    adapter '"r": 1'
    square():save(folder .. "/model.safetensors")
    assert.equal(6, sp.merge.lora(folder, folder):get("h.fc.weight")[1][1])

    local snapshot = "models--me--lora/snapshots/abc"
    support.shell("cd %s && mkdir -p %s models--me--lora/refs && cp adapter_* %s", folder, snapshot, snapshot)
    support.write(folder .. "/models--me--lora/refs/main", "abc")
    assert.equal(6, corner "/models--me--lora")

    os.rename(folder .. "/adapter_model.safetensors", folder .. "/step-900.safetensors")
    assert.equal(6, corner "/step-900.safetensors")
    adapter '"r": 8'
    expect.fails(function() corner "/step-900.safetensors" end, "is for rank 8")
    assert.equal(
      9,
      sp.merge.lora(square(), folder .. "/step-900.safetensors", { alpha = 3 }):get("h.fc.weight")[1][1]
    )
  end)

  it("gives way to the settings in a file's own header", function()
    local path, factors =
      folder .. "/lora.safetensors", sp.load(adapter()):rename("^base_model%.model", "unet")
    local function corner(metadata)
      factors:save(path, { metadata = metadata })
      return sp.merge.lora(square(), path):get("h.fc.weight")[1][1]
    end
    local header = '{"text_encoder.lora_alpha": 9, "unet.lora_alpha": 4, "unet.alpha_pattern": {%s}}'
    assert.equal(12, corner { lora_adapter_metadata = header:format "" })
    assert.equal(15, corner { lora_adapter_metadata = header:format '"^h.fc": 5' })
    assert.equal(21, corner { lora_adapter_metadata = '{"lora_alpha": 7}' })
    factors = factors:rename("lora_A", "lora_down"):rename("lora_B", "lora_up")
    assert.equal(24, corner { ss_network_alpha = "8.0" })
    assert.equal(24, sp.merge.lora(square(), sp.load(path)):get("h.fc.weight")[1][1])
    expect.fails(function() corner { lora_adapter_metadata = '{"vae.lora_alpha": 7}' } end, "no settings for")
  end)

  it("passes with settings that are known to be safe, or are not in use", function()
    for _, settings in ipairs {
      '"new_a": null, "new_b": false, "new_c": {}, "new_d": [], "new_e": ""',
      '"init_lora_weights": "eva", "eva_config": {"rho": 2}',
      '"init_lora_weights": "Gaussian", "qalora_group_size": 16, "megatron_core": "megatron.core"',
      '"init_lora_weights": true, "corda_config": {"verbose": false}',
    } do
      assert.equal(6, weightWith(settings)[1][1], settings)
    end
  end)

  it("changes a module that its model does not call as PEFT does", function()
    local function corner(module, up, ...)
      local base, prefix =
        sp.State { [module:gsub("base_layer%.", "") .. ".weight"] = sp.zeros { 2, 2 } }, "base_model.model."
      for _, sibling in ipairs { ... } do
        base = base:push(sp.zeros { 2, 2 }, "h." .. sibling)
      end
      local lora = sp.State {
        [prefix .. module .. ".lora_A.weight"] = sp.ones { 1, 2 },
        [prefix .. module .. ".lora_B.weight"] = sp.full({ 2, 1 }, up),
      }
      return sp.merge.lora(base, lora, { alpha = 1 })[1]:max()
    end
    assert.equal(3, corner("h.decoder", 3, "dense.weight"))
    assert.equal(3, corner("h.decoder", 3, "transform.dense.weight"))
    assert.equal(0, corner("h.decoder", 3, "dense.weight", "transform.dense.weight"))
    assert.equal(0, corner("h.dense", 3, "transform.dense.weight"))
    assert.equal(0, corner("h.q_proj", 3, "gru_rel_pos_const"))
    assert.equal(0, corner("h.out_proj", 3, "in_proj_weight"))
    assert.equal(3, corner("h.out_proj", 3, "A_log"))
    assert.equal(0, corner("h.dt_proj", 0, "A_log"))
    support.refuses("only some releases", corner, "h.dt_proj", 3, "A_log")
    support.refuses("PEFT's version", corner, "h.base_layer.out_proj", 3, "in_proj_weight")
  end)

  it("changes a MultiheadAttention's output as the release that saved it does", function()
    local base =
      square():push(sp.zeros { 6, 2 }, "h.in_proj_weight"):push(sp.zeros { 2, 2 }, "h.out_proj.weight")
    local factors = {
      ["h.base_layer.out_proj.lora_A.weight"] = sp.ones { 1, 2 },
      ["h.base_layer.out_proj.lora_B.weight"] = sp.ones { 2, 1 },
    }
    for version, value in pairs { ["0.21.3"] = 4, ["0.22.0"] = 2 } do
      local path = adapter(('"peft_version": "%s"'):format(version), factors)
      assert.equal(value, sp.merge.lora(base, path):get("h.out_proj.weight"):max())
    end
  end)

  it("is refused where adding the product would be wrong", function()
    refuses("layer_replication cannot be merged", square(), '"layer_replication": [[0, 1]]')
    refuses("kasa_config cannot be merged", square(), '"kasa_config": {"beta": 1}')
    refuses("use_tomorrow cannot be merged", square(), '"use_tomorrow": true')
    refuses('"lora_ga"', square(), '"init_lora_weights": "lora_ga"')
    refuses("convert it to a plain LoRA", square(), '"init_lora_weights": "pissa_niter_4"')
    refuses("a collection or null as modules_to_save", square(), '"modules_to_save": "score"')
    refuses("its module has one already", square(), nil, { ["h.fc.lora_A.other.weight"] = sp.ones { 1, 2 } })
    refuses("expected a floating type, got i8", square():to "i8")
  end)
end)
