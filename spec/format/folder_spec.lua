local sp = require "statepack"
local support = require "spec.support.file_support"

local refuses, list, read, write, shell =
  support.refuses, support.list, support.read, support.write, support.shell

local CONFIG = '{\n  "layers": 2,\n  "rope": null,\n  "extra": {},\n  "eps": 1e-05\n}\n'

local function model(value) return sp.State { a = sp.full({ 4 }, value), b = sp.full({ 4 }, value) } end

describe("a model's folder", function()
  local root, source, out
  before_each(function()
    root = support.newFolder()
    source, out = root .. "/source", root .. "/out/"
    model(1):save(source .. "/", { maxShardSize = 16 })
    write(source .. "/config.json", CONFIG)
    write(source .. "/tokenizer.model", "\0tokens")
  end)
  after_each(function() support.removeFolder(root) end)

  it("is made for a path that ends in a slash, and used if it is there", function()
    model(2):save(out .. "deeper/")
    assert.same({ "model.safetensors" }, list(out .. "deeper"))
    model(3):save(out .. "deeper", { maxShardSize = 16 })
    local shards = {
      "model-00001-of-00002.safetensors",
      "model-00002-of-00002.safetensors",
      "model.safetensors.index.json",
    }
    assert.same(shards, list(out .. "deeper"))
    assert.equal(model(3), (sp.load(out .. "deeper")))
  end)

  it("names a variant as transformers does, while a file's path keeps its index's name", function()
    model(2):save(out, { variant = "fp16", maxShardSize = 16 })
    local first, second = "model.fp16-00001-of-00002.safetensors", "model.fp16-00002-of-00002.safetensors"
    assert.same({ first, second, "model.safetensors.index.fp16.json" }, list(out))
    assert.equal(model(2), (sp.load(out)))
    model(3):save(out, { variant = "fp16" })
    assert.same({ "model.fp16.safetensors" }, list(out))
    model(4):save(out .. "model.fp16.safetensors", { maxShardSize = 16 })
    assert.same({ first, second, "model.fp16.safetensors.index.json" }, list(out))
  end)

  it("gets another's files with like, but never its weights", function()
    shell(
      "cd %s && mkdir onnx 1_Pooling .git && touch onnx/model.onnx onnx/config.json .git/HEAD .hidden",
      source
    )
    shell(
      "cd %s && touch pytorch_model.BIN m.gguf adapter_config.json model.safetensors.index.fp16.json",
      source
    )
    write(source .. "/1_Pooling/config.json", "{}")
    model(2):save(out, { like = source })
    assert.same({ "1_Pooling", "config.json", "model.safetensors", "tokenizer.model" }, list(out))
    assert.same(
      { CONFIG, "\0tokens", "{}" },
      { read(out .. "config.json"), read(out .. "tokenizer.model"), read(out .. "1_Pooling/config.json") }
    )
    assert.equal(model(2), (sp.load(out)))
  end)

  it("copies no weights in archives or pickles", function()
    for _, name in ipairs { "best.pth.tar", "model.pkl", "policy.zip", "model.ckpt.data-00000-of-00001" } do
      write(source .. "/" .. name, "weights")
    end
    model(2):save(out, { like = source })
    assert.same({ "config.json", "model.safetensors", "tokenizer.model" }, list(out))
  end)

  it("keeps the names that diffusers and PEFT look for", function()
    for _, stem in ipairs { "diffusion_pytorch_model", "adapter_model" } do
      local own = root .. "/" .. stem
      shell("mkdir %s", own)
      model(1):save(own .. "/" .. stem .. ".safetensors")
      model(2):save(own)
      assert.same({ stem .. ".safetensors" }, list(own))
      assert.equal(model(2), (sp.load(own)))
    end
    model(3):save(out, { like = root .. "/diffusion_pytorch_model" })
    assert.same({ "diffusion_pytorch_model.safetensors" }, list(out))
  end)

  it("copies the files behind a cache's links", function()
    local cache = root .. "/models--a--b"
    shell("mkdir %s && cd %s && mkdir -p refs snapshots/0a1b && echo 0a1b >refs/main", cache, cache)
    shell("ln -s %s/* %s", source, cache .. "/snapshots/0a1b")
    model(2):save(out, { like = cache })
    assert.same({ "config.json", "model.safetensors", "tokenizer.model" }, list(out))
    assert.equal("", shell("find %s -type l", out))
  end)

  it("overrides keys of config.json, and keeps the others as they are", function()
    model(2):save(out, { like = source, config = { layers = 1, kinds = { "a" } } })
    assert.same({ layers = 1, kinds = { "a" }, extra = {}, eps = 1e-5 }, sp.readJson(out .. "config.json"))
    assert.matches('"rope": null,\n  "extra": {},', read(out .. "config.json"), 1, true)
    assert.equal(CONFIG, read(source .. "/config.json"))
    model(3):save(out, { config = { eps = 0.5 } })
    assert.same({ layers = 1, kinds = { "a" }, extra = {}, eps = 0.5 }, sp.readJson(out .. "config.json"))
    model(3):save(root .. "/bare/", { config = { a = { b = true } } })
    assert.same({ a = { b = true } }, sp.readJson(root .. "/bare/config.json"))
  end)

  it("is written by streams, transforms and merges too, also over their input", function()
    sp.stream({ source }, out, function(x) return x * 3 end, { like = source })
    sp.transform(out, out, function(x) return x + 2 end, { like = out, config = { layers = 7 } })
    sp.merge.mean({ source, out }, { out = out, like = out })
    assert.same({ "config.json", "model.safetensors", "tokenizer.model" }, list(out))
    assert.equal(model(3), (sp.load(out)))
    assert.equal(7, sp.readJson(out .. "config.json").layers)
  end)

  it("stays as it was, or is not made, when a save fails", function()
    local before = list(source)
    for _, target in ipairs { out .. "deeper/", source } do
      refuses(
        "mine",
        sp.stream,
        { source },
        target,
        function(x, name) return name == "a" and x or error "mine" end,
        { like = source, config = { layers = 9 } }
      )
      local save = ("sp.State { sp.ones { 99999 } }:save(%q, { like = %q, config = { layers = 9 } })"):format(
        target,
        source
      )
      assert.matches("File too large", support.lua("trap '' XFSZ; ulimit -f 16;", save))
    end
    assert.same({ "source" }, list(root))
    assert.same(before, list(source))
    assert.equal(CONFIG, read(source .. "/config.json"))
  end)

  it("says what is wrong with its options", function()
    local state = model(2)
    for text, options in pairs {
      ["does not exist"] = { like = root .. "/absent" },
      ["is a file, not a model's folder"] = { like = source .. "/config.json" },
      ["a table for config"] = { config = "a" },
      ["for JSON"] = { config = { a = print } },
      ['a name such as "fp16"'] = { variant = "../a" },
      ["a model's folder holds safetensors"] = { format = "gguf" },
    } do
      refuses(text, state.save, state, out, options)
    end
    refuses("like is for a model's folder", state.save, state, root .. "/out", { like = source })
    refuses("a file is in the place of its folder", state.save, state, source .. "/config.json/")
    assert.same({ "source" }, list(root))
  end)
end)
