local sp = require "statepack"
local support = require "spec.support.file_support"

local refuses, list, read, write, shell =
  support.refuses, support.list, support.read, support.write, support.shell

local EMBEDDING, HEAD = "model.embed_tokens.weight", "lm_head.weight"

local function decoder(layers, prefix)
  local entries = { { (prefix or "") .. EMBEDDING, sp.arange(12):view { 6, 2 } } }
  for i = 0, layers - 1 do
    entries[#entries + 1] = { ("%smodel.layers.%d.mlp.weight"):format(prefix or "", i), sp.full({ 2, 2 }, i) }
  end
  return sp.State(entries)
end

describe("a model that is saved like another", function()
  local root, like, out
  before_each(function()
    root = support.newFolder()
    like, out = root .. "/like/", root .. "/out/"
  end)
  after_each(function() support.removeFolder(root) end)

  local function make(folder, state, config)
    state:save(folder)
    write(folder .. "config.json", config)
  end

  local function saved(state, config)
    state:save(out, { like = like, config = config })
    return sp.readJson(out .. "config.json"), (sp.load(out))
  end

  it("states its type in every key that has one", function()
    make(like, decoder(1), '{"dtype": "float32", "text_config": {"torch_dtype": "float32", "rope": null}}')
    assert.same(
      { dtype = "bfloat16", text_config = { torch_dtype = "bfloat16" } },
      (saved(decoder(1):to "bf16"))
    )
    assert.matches('"rope": null', read(out .. "config.json"))
    assert.equal("float16", saved(decoder(1), { torch_dtype = "float16" }).dtype)
    sp.stream({ like }, out, function(x) return x:to "f64" end, { like = like })
    assert.equal("float64", sp.readJson(out .. "config.json").dtype)
    decoder(1):to("f16"):save(out, { variant = "fp16" })
    assert.equal("float64", sp.readJson(out .. "config.json").dtype)
  end)

  it("states its layers and its vocabulary, or is refused", function()
    local tower = sp.State { ["vision_tower.layers.0.fc.weight"] = sp.ones { 2, 2 } }
    local function model(layers) return decoder(layers, "language_model."):append(tower) end
    local text = '{"num_hidden_layers": 3, "vocab_size": 6, "layer_types": ["a", "a", "%s"]}'
    local config = '{"text_config": ' .. text .. ', "vision_config": {"num_hidden_layers": 1}}'
    make(like, model(3), config:format "a")
    assert.same({
      text_config = { num_hidden_layers = 2, vocab_size = 7, layer_types = { "a", "a" } },
      vision_config = { num_hidden_layers = 1 },
    }, (saved(model(2):drop("embed"):push(sp.ones { 7, 2 }, "language_model." .. EMBEDDING))))
    refuses("without a gap", saved, model(3):drop "layers%.1%.")
    write(like .. "config.json", config:format "b")
    sp.transform(like, out, function(x, name) return not name:find "layers%.2" and x end, { like = like })
    assert.same({ "a", "a" }, sp.readJson(out .. "config.json").text_config.layer_types)
    local ends = model(3):drop("layers%.1%."):rename("layers%.2", "layers.1")
    assert.same({ "a", "b" }, saved(ends:to "f16").text_config.layer_types)
    refuses("layer_types", saved, model(2):map(function(x) return x + 5 end))
    assert.equal(
      2,
      saved(model(2):map(function(x) return x + 5 end), { ["text_config.layer_types"] = { "a", "b" } }).text_config.num_hidden_layers
    )
  end)

  it("is no longer tied if its head differs from its embedding", function()
    make(like, decoder(1), '{"model_type": "llama", "tie_word_embeddings": true}')
    local embedding = decoder(1):get(EMBEDDING)
    assert.is_true(saved(decoder(1):push(embedding:clone(), HEAD)).tie_word_embeddings)
    assert.is_false(saved(decoder(1):push(embedding + 1, HEAD)).tie_word_embeddings)
    assert.equal(embedding, select(2, saved(decoder(1), { tie_word_embeddings = false })):get(HEAD))
    local function split(x, name) return name == EMBEDDING and { { HEAD, x * 2 }, { name, x } } or x end
    sp.transform(like, out, split, { like = like })
    assert.is_false(sp.readJson(out .. "config.json").tie_word_embeddings)
  end)

  it("stores every name of a broken tie, and keeps T5's scale", function()
    local shared, layer = sp.ones { 6, 2 }, sp.ones { 2, 2 }
    local state =
      sp.State { ["shared.weight"] = shared, ["encoder.fc.weight"] = layer, ["decoder.fc.weight"] = layer }
    make(like, state, '{"model_type": "bart", "is_encoder_decoder": true}')
    local config, weights = saved(state:push(shared * 2, HEAD))
    assert.is_false(config.tie_word_embeddings)
    assert.equal(shared, weights:get "encoder.embed_tokens.weight")
    assert.equal(shared, weights:get "decoder.embed_tokens.weight")
    write(like .. "config.json", '{"model_type": "t5", "is_encoder_decoder": true}')
    config = saved(state:push(shared * 2, HEAD))
    assert.is_nil(config.tie_word_embeddings)
    assert.is_false(config.decoder_tie_word_embeddings)
    state:save(out)
    assert.same(sp.readJson(like .. "config.json"), sp.readJson(out .. "config.json"))
    assert.same(sp.readJson(like .. "config.json"), (saved(state:push(shared, HEAD))))
    write(like .. "config.json", '{"model_type": "t5", "scale_decoder_outputs": false}')
    assert.is_false(saved(state:push(shared * 2, HEAD)).tie_word_embeddings)
  end)

  it("gives an untied decoder a bias only if its architecture has one there", function()
    for kind, count in pairs { roberta = 5, esm = 4 } do
      local state = sp.State {
        [kind .. ".embeddings.word_embeddings.weight"] = sp.ones { 6, 2 },
        ["lm_head.dense.weight"] = sp.ones { 2, 2 },
        ["lm_head.bias"] = sp.ones { 6 },
      }
      make(like, state, ('{"model_type": "%s"}'):format(kind))
      local config, weights = saved(state:push(sp.zeros { 6, 2 }, "lm_head.decoder.weight"))
      assert.same({ false, count }, { config.tie_word_embeddings, #weights })
    end
  end)

  it("has the heads that time Whisper's words follow their layers", function()
    local name = "generation_config.json"
    local function model(...)
      local entries = {}
      for i, value in ipairs { ... } do
        entries[i] = { ("model.decoder.layers.%d.fc.weight"):format(i - 1), sp.full({ 2, 2 }, value) }
      end
      return sp.State(entries)
    end
    local function after(...)
      saved(model(...))
      return sp.readJson(out .. name)
    end
    make(like, model(0, 1, 2), '{"model_type": "whisper", "decoder_layers": 3}')
    write(like .. name, '{"alignment_heads": [[1, 5], [2, 7]], "max_length": 9}')
    assert.same({ alignment_heads = { { 1, 7 } }, max_length = 9 }, after(0, 2))
    assert.same({ max_length = 9 }, after(0))
    assert.same({ max_length = 9 }, after(8, 9))
    after(7, 8, 9)
    assert.equal(read(like .. name), read(out .. name))
    model(9, 8):save(out)
    assert.same({ { 1, 5 }, { 0, 7 } }, sp.readJson(out .. name).alignment_heads)
  end)

  it("keeps an adapter's alpha, or is refused, in a format without metadata", function()
    local path, pair = root .. "/a.safetensors", { "fc.lora_down.weight", sp.ones { 1, 2 } }
    local function copy(target, options)
      sp.stream({ path }, root .. target, function(x) return x end, options)
      return (sp.load(root .. target))
    end
    sp.State({ pair }):save(path, { metadata = { ss_network_alpha = 4 } })
    refuses("alpha in its header", copy, "/b.pt")
    refuses("alpha in its header", copy, "/b", { format = "pytorch" })
    assert.equal(1, #copy("/b.pt", { metadata = {} }))
    sp.State({ pair, { "fc.alpha", sp.tensor(4) } }):save(path, { metadata = { ss_network_alpha = 4 } })
    assert.equal(2, #copy "/b.pt")
  end)

  it("is quantized only while its weights are", function()
    local state = sp.State { ["fc.weight"] = sp.ones({ 2, 2 }):to "f8_e4m3", ["fc.factor"] = sp.ones { 1 } }
    make(like, state, '{"dtype": "bfloat16", "quantization_config": {"quant_method": "fp8"}}')
    assert.same(sp.readJson(like .. "config.json"), (saved(state)))
    refuses("apply their scales", saved, state:to "f32")
    assert.same({ dtype = "float32" }, (saved(state:to("f32"):drop "factor")))
  end)

  it("gets the other's parts, but not its other forms", function()
    make(like, decoder(1), '{"model_type": "llama"}')
    make(like .. "2_Dense/", sp.State { w = sp.ones { 2 } }, "{}")
    make(like .. "checkpoint-500/", decoder(1), "{}")
    make(like .. "half/", decoder(1), '{"model_type": "llama"}')
    saved(decoder(1))
    assert.same({ "2_Dense", "config.json", "model.safetensors" }, list(out))
    assert.equal("no differences", tostring(sp.diff(like .. "2_Dense", out .. "2_Dense")))
  end)

  it("takes on no settings of the model that it replaces, and leaves other files alone", function()
    make(like, decoder(1), "{}")
    write(like .. "vocab.txt", "new")
    make(out, decoder(1), "{}")
    shell("cd %s && touch tokenizer.json generation_config.json notes.txt", out)
    saved(decoder(1))
    assert.same({ "config.json", "model.safetensors", "notes.txt", "vocab.txt" }, list(out))
    shell("cd %s && mkdir like/tok out/tok && touch like/tok/vocab.json out/tok/tokenizer.json", root)
    saved(decoder(1))
    assert.same({ "vocab.json" }, list(out .. "tok"))
    shell("cd %s && rm model.safetensors && touch tokenizer.json", out)
    refuses("tokenizer.json", saved, decoder(1))
    os.remove(like .. "vocab.txt")
    saved(decoder(1))
    assert.equal("", read(out .. "tokenizer.json"))
  end)

  it("does not meet an adapter in one folder", function()
    local adapter = sp.State { ["base_model.model.fc.lora_A.weight"] = sp.ones { 1, 2 } }
    shell("mkdir %s && echo {} >%sadapter_config.json", like, like)
    adapter:save(like)
    refuses("holds an adapter", decoder(1).save, decoder(1), like)
    assert.equal(adapter, (sp.load(like)))
    adapter:save(out, { like = like })
    assert.same({ "adapter_config.json", "adapter_model.safetensors" }, list(out))
    make(root .. "/whole/", decoder(1), "{}")
    refuses("holds a model", adapter.save, adapter, root .. "/whole/", { like = like })
  end)
end)

describe("a file that holds more than tensors", function()
  local root
  before_each(function() root = support.newFolder() end)
  after_each(function() support.removeFolder(root) end)

  it("is not replaced by its tensors alone, if it is a training checkpoint", function()
    local bytes = read "spec/fixtures/legacy.pt"
    local path = write(root .. "/last.pt", bytes)
    local state = sp.load(path)
    refuses("the rest would be lost", state.save, state, path)
    refuses("the rest would be lost", sp.transform, path, path, function(x) return x end)
    assert.equal(bytes, read(path))
  end)

  it("is replaced only along with a header, if it is a GGUF model", function()
    local path = root .. "/model.gguf"
    decoder(1):save(path):save(path, { metadata = { ["general.architecture"] = "x" } })
    local state, header = sp.load(path)
    refuses("save with its metadata", state.save, state, path)
    state:save(path, { metadata = header })
    sp.transform(path, path, function(x) return x * 2 end)
    assert.same({ state * 2, header }, { sp.load(path) })
  end)
end)
