-- spec/interop/test_recipes.py holds the results to mergekit's. These are values that can be worked out by hand.
local command = require "spec.support.command"
local sp = require "statepack"
local support = require "spec.support.file_support"

local describeWithRocks = command.available and describe or pending

describeWithRocks("statepack merge #once", function()
  local folder

  -- Every entry has `values`, with `step` times its number added in a layer.
  local function newModel(values, step, layers)
    local function entry(name, offset) return { name, sp.matrix { values } + offset } end
    local entries = { entry("net.embed_tokens.weight", 0), entry("net.norm.weight", 0) }
    for layer = 0, (layers or 3) - 1 do
      entries[#entries + 1] = entry(("net.floors.%d.attn.weight"):format(layer), layer * step)
      entries[#entries + 1] = entry(("net.floors.%d.mlp.weight"):format(layer), layer * step)
    end
    return sp.State(entries)
  end

  local function save(name, model, config)
    config = config or { tie_word_embeddings = true }
    config.n_layer, config.layer_types, config.name = 3, { name .. 0, name .. 1, name .. 2 }, name
    model:save(folder .. "/" .. name .. "/", { config = config })
  end

  local function merge(recipe, flags)
    support.write(folder .. "/recipe.yml", recipe)
    command.succeeds(folder, "rm -rf out && statepack merge recipe.yml out " .. (flags or ""))
    return (sp.load(folder .. "/out")), sp.readJson(folder .. "/out/config.json")
  end

  local function refuses(recipe, ...)
    support.write(folder .. "/recipe.yml", recipe)
    command.fails(folder, "statepack merge recipe.yml refused", ...)
    assert.equal("", support.shell("find %s -name refused", folder))
  end

  -- The first value of each entry: the embedding, attn and mlp of each layer, the norm, and any head.
  local function firsts(model)
    local values = {}
    for _, tensor in model:entries() do
      values[#values + 1] = tensor[1][1]
    end
    return values
  end

  setup(function()
    folder = support.newFolder()
    save("zero", newModel({ 0, 0, 0, 0 }, 0))
    save("one", newModel({ 1, 1, 1, 1 }, 0))
    save("rising", newModel({ 10, 10, 10, 10 }, 1))
    save("x", newModel({ 1, -2, 3, 8 }, 0))
    save("y", newModel({ -1, 1, 5, -4 }, 0))
    local headed = newModel({ 3, 3, 3, 3 }, 0):push(sp.full({ 1, 4 }, 7), "lm_head.weight")
    save("untied", headed, { tie_word_embeddings = false })
  end)
  teardown(function() support.removeFolder(folder) end)

  it("mixes task vectors with each method's defaults", function()
    for method, expected in pairs {
      ["task_arithmetic"] = { 0, -1, 8, 4 },
      ["task_arithmetic, normalize: true, lambda: 3"] = { 0, -1.5, 12, 6 },
      ["ties"] = { 1, -2, 4, 8 },
      ["ties, density: 0.5"] = { 0, 0, 4, 8 },
      ["ties, density: 0"] = { 0, 0, 0, 0 },
      ["dare_linear"] = { 0, -1, 8, 4 },
      ["dare_ties, int8_mask: true"] = { 1, -2, 8, 8 },
    } do
      local recipe =
        "merge_method: %s\nparameters: {weight: 1%s}\nbase_model: zero\nmodels: [{model: x}, {model: y}]"
      assert.same({ expected }, merge(recipe:format(method:match "([^,]*)(.*)")):get(1):toTable(), method)
    end
  end)

  it("draws DARE's choices from the seed, and restores the sum of magnitudes", function()
    local recipe =
      "{merge_method: dare_linear, base_model: zero, models: [{model: x}], parameters: {weight: 1, density: 0.7}}"
    local merged = merge(recipe)
    assert.equal(merged, (merge(recipe, "--seed 0")))
    assert.are_not.equal(merged, (merge(recipe, "--seed 1")))
    assert.is_true(merged:toVector():eq(0):any())
    for _, tensor in merged:entries() do
      assert.is_near(tensor:any() and 14 or 0, tensor:abs():sum(), 1e-5)
    end
  end)

  it("takes a parameter from the nearest level whose filter fits, along its gradient", function()
    local merged = merge [[
      merge_method: linear
      parameters: {weight: 9, normalize: no}
      slices:
        - sources:
            - model: one
              layer_range: [0, 3]
              parameters: {weight: [{filter: attn, value: [1, 2]}]}
          parameters: {weight: [{filter: floors.1., value: 5}, {filter: embed, value: [6, 7]}]}
    ]]
    assert.same({ 6, 1, 9, 1.5, 5, 2, 9, 9 }, firsts(merged))
  end)

  it("stacks slices, and describes them in config.json", function()
    local merged, config = merge [[
      merge_method: passthrough
      out_dtype: bfloat16
      slices:
        - sources: [{model: rising, layer_range: [1, 3]}]
        - sources: [{model: rising, layer_range: [0, 1], parameters: {scale: 2}}]
        - sources: [{model: one, layer_range: [2, 3]}]
    ]]
    assert.same({ 10, 11, 11, 12, 12, 20, 20, 1, 1, 1 }, firsts(merged))
    assert.same({ "bf16", "net.floors.3.mlp.weight" }, { merged:dtype(), merged:names()[9] })
    assert.same({
      name = "rising",
      n_layer = 4,
      layer_types = { "rising1", "rising2", "rising0", "one2" },
      tie_word_embeddings = true,
    }, config)
  end)

  it("refuses to stack layers of another architecture", function()
    save("biased", newModel({ 1, 1, 1, 1 }, 0):push(sp.ones { 1 }, "net.floors.2.attn.bias"))
    local slice = "{sources: [{model: %s, layer_range: [0, 3]}]}"
    local recipe = "{merge_method: passthrough, slices: [%s, %s]}"
    refuses(recipe:format(slice:format "one", slice:format "biased"), "layer 2", "no layer of")
    sp.load(folder .. "/biased"):save(folder .. "/mixed/", { config = { n_layer = 3 } })
    refuses(recipe:format(slice:format "mixed", slice:format "mixed"), "another kind than layer")
  end)

  it("lets a tied model's embedding stand for its head, and unties the result", function()
    local merged, config =
      merge "{merge_method: slerp, base_model: one, models: [{model: untied}], parameters: {t: 0.5}}"
    assert.same({ 2, 2, 2, 2, 2, 2, 2, 2, 4 }, firsts(merged))
    assert.same({ "one", false }, { config.name, config.tie_word_embeddings })
  end)

  it("matches a model that was saved without the prefix, or with old buffers", function()
    local bare = newModel({ 3, 3, 3, 3 }, 0):rename("^net%.", "")
    save("007", bare:push(sp.ones { 2 }, "floors.1.attn.rotary_emb.inv_freq"))
    local merged =
      merge "{merge_method: linear, models: [{model: one}, {model: 007}], parameters: {weight: 1e-1}}"
    assert.is_true(merged:allClose(newModel({ 2, 2, 2, 2 }, 0)))
  end)

  it("refuses by name what it does not do", function()
    local pair = "merge_method: linear\nmodels: [{model: x, parameters: {weight: 1}}, {model: y%s}]\n%s"
    local function refusesWith(inModel, atTop, ...) refuses(pair:format(inModel, atTop), ...) end
    refuses("merge_method: frankenstein\nmodels: [{model: x}]", '"frankenstein"', "dare_ties")
    refuses("merge_method: dare-ties\nmodels: [{model: x}]", 'did you mean "dare_ties"?')
    refusesWith("", "tokeniser_source: union", '"tokeniser_source"', 'did you mean "tokenizer_source"?')
    refusesWith(", parameters: {wieght: 1}", "", "models[2].parameters", 'did you mean "weight"?')
    refusesWith("", "modules: {}", "modules beside models")
    refuses("{merge_method: linear, modules: {vision_tower: {}}}", "only default, got vision_tower")
    refusesWith("", "base_modle: &base x", 'did you mean "base_model"?')
    refusesWith("", "tokenizer_source: model:nobody", 'a model\'s folder, got "nobody"')
    refusesWith("", "tokenizer_source: union", '"x" has no vocabulary')
    refusesWith("", "chat_template: vicuna", '"vicuna"', "chatml")
    refuses("{merge_method: model_stock, base_model: x, models: [{model: y}]}", "at least two models")
    refusesWith("", "dtype: int8", "dtype", '"int8"')
    refusesWith("", "", '"y" needs the parameter `weight`, for "net.embed_tokens.weight"')
    refusesWith("", "parameters: {weight: -1}", "sum to zero")
    refusesWith("", "parameters: {weight: [1, much]}", "parameters.weight[2]", '"much"')
    refusesWith("", "slices: []", "either models or slices")
    refusesWith("", "---\nmerge_method: ties", "one YAML document")
    refusesWith("", "parameters: {", "not valid YAML")
    refuses("{merge_method: ties, models: [{model: x}]}", "needs a base_model")
    refuses("{merge_method: slerp, base_model: x, models: [{model: y}, {model: one}]}", "two models")
    refuses("{merge_method: linear, models: [{model: x}, {model: x}]}", "twice")
  end)

  local HALVES = "merge_method: linear\nmodels: [{model: zero}, {model: one}]\nparameters: {weight: 1}\n"

  it("takes the module of mergekit's own cards, and keys that only hold an anchor", function()
    local recipe = [[
      const_tag: &ONE one
      shares: {half: &half 0.5}
      merge_method: task_arithmetic
      base_model: zero
      modules:
        default:
          models: [{model: *ONE}]
          parameters: {weight: [{filter: mlp, value: *half}]}
      parameters: {weight: 2}
    ]]
    assert.same({ 2, 2, 0.5, 2, 0.5, 2, 0.5, 2 }, firsts(merge(recipe, "2>/dev/null")))
  end)

  it("reads the standard input, and says once of each idle key that it is ignored", function()
    support.write(
      folder .. "/recipe.yml",
      [[
      name: blend
      merge_method: slerp
      base_model: {model: {path: zero}}
      models: [{model: zero, parameters: {density: 1}}, {model: one, parameters: {density: 0.5}}]
      parameters: {t: 1}
    ]]
    )
    local _, errors, status = command.shell(folder, "statepack merge - piped < recipe.yml")
    assert.equal(0, status, errors)
    assert.matches('^[^\n]*"name" changes nothing[^\n]*\n[^\n]*"density" changes nothing[^\n]*\n$', errors)
    assert.is_true(sp.load(folder .. "/piped"):toVector():eq(1):all())
  end)

  it("writes a card of its own, in which the recipe stays text", function()
    support.write(folder .. "/zero/README.md", "The best model.")
    merge(HALVES .. "# ```` <script>\n")
    local card = support.read(folder .. "/out/README.md")
    assert.is_nil(card:find "best")
    assert.is_truthy(card:find("\n`````yaml\n" .. HALVES .. "# ```` <script>\n`````\n", 1, true))
  end)

  it("folds in the adapter of MODEL+ADAPTER, and refuses one alone", function()
    local lora = {
      ["net.floors.0.mlp.lora_A.weight"] = sp.ones { 1, 4 },
      ["net.floors.0.mlp.lora_B.weight"] = sp.ones { 1, 1 },
    }
    support.shell("mkdir %s", folder .. "/lora")
    sp.State(lora):save(folder .. "/lora/adapter_model.safetensors")
    support.write(folder .. "/lora/adapter_config.json", '{"peft_type": "LORA", "r": 1, "lora_alpha": 4}')
    assert.same({ 1, 1, 3, 1, 1, 1, 1, 1 }, firsts(merge(HALVES:gsub("zero", "one+lora") .. "")))
    refuses(HALVES:gsub("zero", "lora") .. "", '"lora" is an adapter')
  end)

  it("merges each part of a pipeline", function()
    for name, value in pairs { ["p0"] = 0, ["p1"] = 1 } do
      for _, part in ipairs { "unet", "vae" } do
        sp.State({ w = sp.scalar(value) })
          :save(("%s/%s/%s/"):format(folder, name, part), { config = { part = part } })
      end
      support.write(("%s/%s/model_index.json"):format(folder, name), "{}")
    end
    support.write(folder .. "/recipe.yml", (HALVES:gsub("zero", "p0"):gsub("one", "p1")))
    command.succeeds(folder, "statepack merge recipe.yml pipe && grep -q linear pipe/README.md")
    for _, part in ipairs { "unet", "vae" } do
      assert.equal(0.5, sp.load(folder .. "/pipe/" .. part):get("w"):item())
    end
  end)

  it(
    "matches rows by token in the files of older tokenizers, and refuses a token that no model has",
    function()
      local function saveWords(name, rows, file, text)
        sp.State({ ["wte.weight"] = sp.vector(rows):unsqueeze(2) })
          :save(folder .. "/" .. name .. "/", { config = { vocab_size = #rows } })
        support.write(folder .. "/" .. name .. "/" .. file, text)
      end
      saveWords("lines", { 10, 20 }, "vocab.txt", "a\r\nb\r\n")
      saveWords("pieces", { 4, 2, 6 }, "tokenizer.model", "\10\3\10\1b\10\5\10\1a\24\1\18\0")
      support.write(folder .. "/pieces/added_tokens.json", '{"<end>": 2}')
      saveWords("other", { 0, 0 }, "vocab.json", '{"a": 0, "z": 1}')
      local recipe = HALVES:gsub("zero", "lines"):gsub("one", "pieces")
      local merged, config = merge(recipe .. "tokenizer_source: union")
      assert.same({ { 6, 12, 6 }, 3 }, { merged:toVector():toList(), config.vocab_size })
      assert.equal(
        "<end>",
        sp.readJson(folder .. "/out/tokenizer_config.json").added_tokens_decoder["2"].content
      )
      refuses(recipe, "tokenizer_source")
      refuses(recipe .. "tokenizer_source: other", 'the token "z"')
      refuses(recipe .. "tokenizer: {tokens: {q: {source: lines}}}", '"lines" has no embedding for "q"')
      support.write(folder .. "/lines/config.json", '{"vocab_size": 1}')
      refuses(recipe .. "tokenizer_source: union", "vocab_size of 1")
    end
  )

  it("refuses to move layers whose kind config.json ties to their place", function()
    local recipe = "{merge_method: passthrough, slices: [{sources: [{model: placed, layer_range: [1, 3]}]}]}"
    for key, value in pairs { scale_attn_by_inverse_layer_idx = true, attn_layer_period = 2 } do
      support.shell("rm -rf %s", folder .. "/placed")
      save("placed", newModel({ 1, 1, 1, 1 }, 0), { [key] = value })
      refuses(recipe, key)
    end
  end)

  it("refuses a value that float16 cannot hold", function()
    save("large", newModel({ 1e6, 1, 1, 1 }, 0))
    refuses(HALVES:gsub("zero", "large") .. "out_dtype: float16", "embed_tokens", "too large for f16")
  end)

  it("keeps to its limits on a recipe, and on open files", function()
    refuses(HALVES .. "name: " .. ("["):rep(33), "limit of 32 levels")
    refuses(HALVES .. "name: &a [*a]", "limit of 200000 values")
    refuses(
      HALVES .. "name: [&a [" .. ("1,"):rep(500) .. "]" .. (",*a"):rep(500) .. "]",
      "limit of 200000 values"
    )
    refuses(HALVES .. ("#"):rep(1000000), "limit of 1000000 bytes")
    local slice = "{sources: [{model: one, layer_range: [0, 9000]}]}"
    refuses(("{merge_method: passthrough, slices: [%s, %s]}"):format(slice, slice), "limit of 10000")

    newModel({ 1, 1, 1, 1 }, 0):save(folder .. "/shards/", { maxShardSize = 16 })
    local recipe = "merge_method: karcher\nmodels:\n"
    for i = 1, 20 do
      recipe = recipe .. "- model: " .. ("./"):rep(i) .. "shards\n"
    end
    support.write(folder .. "/recipe.yml", recipe)
    command.succeeds(folder, "ulimit -n 128 && statepack merge recipe.yml many")
  end)

  it("refuses models that do not fit together", function()
    local function refusesModel(model, ...)
      save("odd", model)
      refuses("{merge_method: linear, models: [{model: x}, {model: odd}], parameters: {weight: 1}}", ...)
    end
    local like = newModel({ 1, 1, 1, 1 }, 0)
    refusesModel(newModel({ 1, 1, 1, 1 }, 0, 2), '"odd" has 2 layers')
    refusesModel(newModel({ 1, 1 }, 0), "[1,2]", "[1,4]")
    refusesModel(like:drop "1.mlp", '"odd" has no "net.floors.1.mlp.weight"')
    refusesModel(like:push(sp.ones { 1 }, "net.extra"), '"x" has no "net.extra"')
    refusesModel(like:to("i8"):push(sp.ones { 1 }, "net.norm.scales"), "is quantized")
    refuses(
      "{merge_method: passthrough, slices: [{sources: [{model: x, layer_range: [1, 4]}]}]}",
      "ends at 4",
      "3 layers"
    )
  end)

  it("renumbers the layers in Whisper's alignment_heads", function()
    save("speech", newModel({ 1, 2 }, 1):rename("floors", "decoder.layers"))
    support.write(folder .. "/speech/generation_config.json", '{"alignment_heads": [[0, 3], [2, 4]]}')
    merge "{ merge_method: passthrough, slices: [{ sources: [{ model: speech, layer_range: [1, 3] }] }] }"
    assert.same({ { 1, 4 } }, sp.readJson(folder .. "/out/generation_config.json").alignment_heads)
  end)
end)
