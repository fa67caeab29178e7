local sp = require "statepack"
local support = require "spec.support.file_support"

local refuses, list, shell = support.refuses, support.list, support.shell

--- Entries of 16 bytes each, in an order that is not that of their names.
local function model(value, count)
  local entries = {}
  for i = 1, count or 6 do
    entries[i] = { "w" .. 1000 - i, sp.full({ 4 }, value + i) }
  end
  return sp.State(entries)
end

local function filesOf(count)
  if count == 1 then return { "model.safetensors" } end
  local names = {}
  for i = 1, count do
    names[i] = ("model-%05d-of-%05d.safetensors"):format(i, count)
  end
  names[count + 1] = "model.safetensors.index.json"
  return names
end

describe("shards", function()
  local folder, path, index
  before_each(function()
    folder = support.newFolder()
    path = folder .. "/model.safetensors"
    index = path .. ".index.json"
  end)
  after_each(function() support.removeFolder(folder) end)

  it("load from the index, the folder, or the path that they were saved to", function()
    model(0):save(path, { maxShardSize = 32, metadata = { run = "7" } })
    assert.same(filesOf(3), list(folder))
    assert.matches('"total_size": 96', support.read(index))
    for _, where in ipairs { index, folder, path } do
      assert.same({ model(0), { format = "pt", run = "7" } }, { sp.load(where) })
      assert.equal(model(0), (sp.load(where, { mmap = true })))
      assert.equal(model(0):layout(), (sp.inspect(where)))
    end
  end)

  it("give an entry that is too large a file of its own, and stay unnamed", function()
    local state =
      sp.State { sp.ones { 1 }, sp.zeros { 0 }, sp.ones { 1000 }, sp.ones { 200 }, sp.ones { 50 } }
    state:save(path, { maxShardSize = "1KB" })
    assert.same(filesOf(3), list(folder))
    assert.equal(state, (sp.load(path)))
    state:save(path, { maxShardSize = "0.005 MiB" })
    assert.same(filesOf(1), list(folder))
  end)

  it("refuse a size or a format that makes no sense", function()
    local state = model(0)
    for _, size in ipairs { 0, -1, 0 / 0, "5", "GB", "5 parsecs", true } do
      refuses("maxShardSize", state.save, state, path, { maxShardSize = size })
    end
    refuses("only safetensors", state.save, state, folder .. "/a.npz", { maxShardSize = 8 })
    refuses("maxShardSize", state.encode, state, { maxShardSize = 8 })
  end)

  it("replace whatever checkpoint was there, and leave none of its files", function()
    for value, count in ipairs { 1, 3, 3, 2, 6, 1 } do
      model(value):save(path, { maxShardSize = 96 / count })
      assert.same(filesOf(count), list(folder))
      assert.equal(model(value), (sp.load(folder)))
    end
  end)

  it("keep the permissions of the checkpoint that they replace", function()
    model(0):save(path)
    shell("chmod 600 %s", path)
    for _, count in ipairs { 2, 2, 3, 1 } do
      model(0):save(path, { maxShardSize = 96 / count })
      assert.equal(#filesOf(count), select(2, shell("ls -l %s", folder):gsub("%-rw%-%-%-%-%-%-%-", "")))
    end
  end)

  it("remove no file that is not the old checkpoint's own shard", function()
    model(0, 1):save(folder .. "/shared.safetensors")
    model(0, 1):save(folder .. "/model-00001-of-00009.safetensors")
    support.write(index, '{"weight_map": {"w999": "shared.safetensors"}}')
    model(1):save(path)
    assert.same(
      { "model-00001-of-00009.safetensors", "model.safetensors", "shared.safetensors" },
      list(folder)
    )
  end)

  it("may be links into a cache, which saving over them leaves as it was", function()
    shell("cd %s && mkdir blobs snapshot", folder)
    model(1):save(folder .. "/blobs/model.safetensors", { maxShardSize = 48 })
    shell("cd %s/snapshot && ln -s ../blobs/* .", folder)
    assert.equal(model(1), (sp.load(folder .. "/snapshot")))
    model(2):save(folder .. "/snapshot/model.safetensors", { maxShardSize = 48 })
    assert.equal(model(2), (sp.load(folder .. "/snapshot")))
    assert.equal(model(1), (sp.load(folder .. "/blobs")))
  end)

  it("leave the old checkpoint whole when one cannot take its name", function()
    model(1):save(path)
    shell("mkdir %s", folder .. "/model-00002-of-00002.safetensors")
    refuses("this is a folder", model(2).save, model(2), path, { maxShardSize = 48 })
    assert.same({ "model-00002-of-00002.safetensors", "model.safetensors" }, list(folder))
    assert.equal(model(1), (sp.load(path)))
  end)

  it("may be more than a process can hold open", function()
    model(0, 300):save(path, { maxShardSize = 16 })
    local code =
      "local path = %q; sp.stream({ path }, path, function(x) return -x end, { maxShardSize = 16 })"
    assert.equal("", support.lua("ulimit -n 100;", code:format(path)))
    assert.equal(model(0, 300):scale(-1), (sp.load(path)))
  end)

  it("are named when they are missing, cut, or lack an entry", function()
    local second = folder .. "/" .. filesOf(3)[2]
    model(0):save(path, { maxShardSize = 32 })
    support.write(second, support.read(second):sub(1, -4))
    refuses('shard "model-00002-of-00003.safetensors": cut short: 3 bytes are missing', sp.load, folder)
    model(0, 1):save(second)
    refuses('shard "model-00002-of-00003.safetensors" lacks the entry "w997"', sp.load, folder)
    os.remove(second)
    refuses('shard "model-00002-of-00003.safetensors": the file is missing', sp.load, folder)
  end)

  it("must lie in the index's folder, and not be indices", function()
    for _, name in ipairs {
      path,
      "../a",
      "a/../../b",
      "./../a",
      ".",
      "a//b",
      "",
      "..\\\\a",
      "C:a",
      "a\\u0000b",
    } do
      support.write(index, ('{"weight_map": {"w": "%s"}}'):format(name))
      refuses("is not a plain path inside the index's folder", sp.load, index)
    end
    refuses("expected a file's name", sp.load, support.write(index, '{"weight_map": {"w": 1}}'))
    support.write(index, '{"weight_map": {"w": "model.safetensors.index.json"}}')
    refuses("JSON, not a checkpoint", sp.load, index)
    refuses("only sp.load can follow", sp.decode, support.read(index))
  end)
end)
