local sp = require "statepack"
local support = require "spec.support.file_support"

local refuses, shell = support.refuses, support.shell

describe("a folder", function()
  local wanted = sp.State { a = sp.ones { 4 }, b = sp.zeros { 4 } }
  local other = sp.State { c = sp.ones { 1 } }
  local folder
  before_each(function() folder = support.newFolder() end)
  after_each(function() support.removeFolder(folder) end)

  local function save(state, name, options)
    shell('mkdir -p "$(dirname %s)"', folder .. "/" .. name)
    state:save(folder .. "/" .. name, options)
  end

  it("gives its only variant, but the plain weights before any", function()
    save(wanted, "diffusion_pytorch_model.fp16.safetensors")
    save(other, "diffusion_pytorch_model.fp16.bin")
    save(other, "ema.pt")
    assert.equal(wanted, (sp.load(folder)))
    save(other, "diffusion_pytorch_model.safetensors")
    assert.equal(other, (sp.load(folder)))
  end)

  it("gives a variant's shards, under either name of their index", function()
    save(wanted, "model.fp16.safetensors", { maxShardSize = 16 })
    assert.equal(wanted, (sp.load(folder)))
    assert(
      os.rename(
        folder .. "/model.fp16.safetensors.index.json",
        folder .. "/model.safetensors.index.fp16.json"
      )
    )
    assert.equal(wanted, (sp.load(folder)))
    assert.equal(wanted, (sp.load(folder .. "/model.fp16.safetensors")))
  end)

  it("gives its only checkpoint, under any name", function()
    for _, name in ipairs { "v2.safetensors", "last.CKPT", "weights.npz", "q.gguf" } do
      save(wanted, name .. ".d/" .. name)
      save(other, name .. ".d/training_args.bin")
      save(other, name .. ".d/.hidden.safetensors")
      support.write(folder .. "/" .. name .. ".d/config.json", "{}")
      assert.equal(wanted, (sp.load(folder .. "/" .. name .. ".d")))
    end
  end)

  it("gives the checkpoint of its only index, whose names may start with ./", function()
    save(wanted:filter "a", "first.pt")
    save(wanted:filter "b", "second.pt")
    support.write(folder .. "/x.index.json", '{"weight_map": {"a": "./first.pt", "b": "second.pt"}}')
    assert.equal(wanted, (sp.load(folder)))
  end)

  it("gives a zip or an optimizer's file if it has nothing else", function()
    save(wanted, "optimizer.pt")
    assert.equal(wanted, (sp.load(folder)))
    assert(os.rename(folder .. "/optimizer.pt", folder .. "/agent.zip"))
    assert.equal(wanted, (sp.load(folder)))
  end)

  it("gives a file rather than the index that a killed save has left beside it", function()
    save(wanted, "model.fp16.safetensors")
    for _, index in ipairs { "/model.fp16.safetensors.index.json", "/model.safetensors.index.fp16.json" } do
      support.write(folder .. index, "{}")
      assert.equal(wanted, (sp.load(folder)))
      os.remove(folder .. index)
    end
  end)

  it("keeps one checkpoint of a variant that is saved now by its path and now by its folder", function()
    local path = folder .. "/model.fp16.safetensors"
    for value, size in ipairs { 16, 16, 32, 16, 100 } do
      local state = sp.State.full({ { "a", { 4 } }, { "b", { 4 } }, { "c", { 4 } } }, value)
      local byPath = value % 2 == 1
      state:save(byPath and path or folder, { maxShardSize = size, variant = not byPath and "fp16" or nil })
      assert.equal(size == 100 and 1 or size == 32 and 3 or 4, #support.list(folder))
      assert.same({ state, state }, { sp.load(path), (sp.load(folder)) })
    end
  end)

  it("never gives one shard for the whole", function()
    save(wanted, "model-00001-of-00002.safetensors")
    refuses("this folder has no model.safetensors", sp.load, folder)
  end)

  it("lists the candidates if there are several", function()
    save(wanted, "b.pt")
    save(wanted, "a.safetensors")
    refuses('several checkpoints; give the path of one: "a.safetensors", "b.pt"', sp.load, folder)
    save(wanted, "model.fp16.safetensors")
    save(wanted, "model.bf16.safetensors")
    refuses('"model.bf16.safetensors", "model.fp16.safetensors"', sp.load, folder)
  end)

  it("in a Hugging Face cache gives the snapshot of refs/main, or else the only one", function()
    save(wanted, "snapshots/0a/model.fp16.safetensors")
    assert.equal(wanted, (sp.load(folder)))
    save(other, "snapshots/1b/model.safetensors")
    refuses('several snapshots and no refs/main; give the path of one: "0a", "1b"', sp.load, folder)
    shell("cd %s && mkdir refs && echo 1b >refs/main", folder)
    assert.equal(other, (sp.load(folder)))
  end)
end)
