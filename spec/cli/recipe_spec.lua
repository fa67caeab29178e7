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
    refuses("merge_method: della\nmodels: [{model: x}]", '"della"', "dare_ties")
    refusesWith("", "tokenizer_source: union", '"tokenizer_source"')
    refusesWith("", "parameters: {weight: 1, density: 0.5}", '"density"')
    refusesWith(", parameters: {normalize: true}", "", "models[2].parameters", '"normalize"')
    refusesWith(", layer_range: [0, 1]", "", "models[2]", '"layer_range"')
    refusesWith("", "dtype: int8", "dtype", '"int8"')
    refusesWith("", "", '"y" gives no weight for "net.embed_tokens.weight"')
    refusesWith("", "parameters: {weight: -1}", "sum to zero")
    refusesWith("", "parameters: {weight: [1, much]}", "parameters.weight[2]", '"much"')
    refusesWith("", "slices: []", "either models or slices")
    refusesWith("", "---\nmerge_method: ties", "one YAML document")
    refusesWith("", "parameters: {", "not valid YAML")
    refuses("{merge_method: ties, models: [{model: x}]}", "needs a base_model")
    refuses("{merge_method: slerp, base_model: x, models: [{model: y}, {model: one}]}", "two models")
    refuses("{merge_method: linear, models: [{model: x}, {model: x}]}", "twice")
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
end)
