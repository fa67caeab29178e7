local sp = require "statepack"
local support = require "spec.support.file_support"

local refuses, list, shell = support.refuses, support.list, support.shell

local function model(value)
  return sp.State {
    { "fc.weight", sp.full({ 2, 3 }, value) },
    { "fc.bias", sp.full({ 2 }, value) },
    { "n", sp.tensor(4, "i64") },
  }
end

describe("files", function()
  local folder, path
  before_each(function()
    folder = support.newFolder()
    path = folder .. "/model.safetensors"
  end)
  after_each(function() support.removeFolder(folder) end)

  describe("load", function()
    it("goes by content, not by extension", function()
      for _, format in ipairs { "safetensors", "npz" } do
        model(1):save(folder .. "/weights.PT", { format = format })
        assert.equal(model(1), (sp.load(folder .. "/weights.PT")))
      end
    end)

    it("reads only the entries that a pattern or a function wants", function()
      model(1):save(path)
      assert.same({ "fc.weight", "fc.bias" }, sp.load(path, { only = "^fc%." }):names())
      assert.same(
        { "n" },
        sp.decode(model(1):encode(), { only = function(name) return #name == 1 end }):names()
      )
      assert.equal(0, #sp.load(path, { only = "none" }))
      refuses("only: malformed pattern", sp.load, path, { only = "[" })
      refuses("a pattern or a function", sp.load, path, { only = 3 })
      refuses("mine", sp.load, path, { only = function() error "mine" end })
      refuses("nope", sp.load, path, { nope = true })

      local unnamed = sp.State({ sp.ones { 1 }, sp.ones { 2 } }):encode()
      assert.equal(sp.State { sp.ones { 2 } }, (sp.decode(unnamed, { only = function(i) return i == 2 end })))
      refuses("no names", sp.decode, unnamed, { only = "1" })
    end)

    it("gives writable memory, mapped or not, that neither changes the file nor depends on it", function()
      for _, mmap in ipairs { false, true } do
        model(1):save(path)
        local loaded = sp.load(path, { mmap = mmap })
        loaded:get("fc.bias"):fill_(9)
        assert.equal(model(1), (sp.load(path)))
        loaded:save(path)
        assert.equal(loaded, (sp.load(path)))
        model(2):save(path)
        os.remove(path)
        assert.equal(model(1):set("fc.bias", sp.full({ 2 }, 9)), loaded)
      end
    end)

    it("keeps to the memory limit, which inspect, only and mmap stay under", function()
      sp.State({ large = sp.ones({ 1 }):expand { 2 ^ 24 }, small = sp.ones { 1 } }):save(path)
      local limit = sp.memory().limit
      finally(function() sp.setMemoryLimit(limit) end)
      collectgarbage()
      sp.setMemoryLimit(sp.memory().used + 2 ^ 25)
      refuses("memory limit", sp.load, path)
      assert.equal(2, #sp.inspect(path))
      assert.equal(1, #sp.load(path, { only = "small" }))
      assert.equal(1, sp.load(path, { mmap = true }):get("large"):get(-1))
    end)

    it("says what a wrong file is", function()
      for text, bytes in pairs {
        ["a Git LFS pointer"] = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n",
        ["an HTML or XML page"] = "\n <!DOCTYPE html><title>404</title>",
        ["the file is empty"] = "",
        ["an HDF5 file"] = "\137HDF\r\n\26\n\0\0\0\0",
        ["a gzip file"] = "\31\139\8\0\0\0\0\0\0\3",
        ['text, not a checkpoint: it starts "Entry not found"'] = "Entry not found",
        ["JSON, but not a shard index"] = '{"model_type": "gpt2"}',
        ["not a safetensors, "] = ("\0"):rep(64),
      } do
        refuses(text, sp.load, support.write(path, bytes))
        refuses(text, sp.decode, bytes)
      end
    end)

    it("says what is wrong with a path", function()
      refuses(('load: "%s": cannot open: No such file'):format(path), sp.load, path)
      refuses("this folder has no model.safetensors", sp.load, folder)
      refuses("zero byte", sp.load, path .. "\0.txt")
      refuses("the path is empty", sp.load, "")
      refuses("expected a path", sp.load, 3)
      shell("mkfifo %s", path)
      refuses("not a regular file", sp.load, path)
    end)

    it("finds the weights in a model's, an adapter's or a cache's folder", function()
      for i, name in ipairs {
        "adapter_model.bin",
        "adapter_model.safetensors",
        "pytorch_model.bin",
        "model.safetensors",
      } do
        model(i):save(folder .. "/" .. name, { format = "safetensors" })
        assert.equal(model(i), (sp.load(folder .. "/")))
      end
      local cache = folder .. "/models--a--b"
      shell("mkdir %s && cd %s && mkdir -p refs snapshots/0a1b && echo 0a1b >refs/main", cache, cache)
      shell("ln -s %s %s", path, cache .. "/snapshots/0a1b")
      assert.equal(model(4), (sp.load(cache)))
    end)
  end)

  describe("save", function()
    it("takes its format from the extension, in either case", function()
      local one = sp.State { sp.ones { 1 } }
      for name, format in pairs {
        ["a.NPY"] = "npy",
        ["a.npz"] = "npz",
        ["a.gguf"] = "gguf",
        ["a.pth"] = "pytorch",
        ["a.b"] = "safetensors",
        a = "safetensors",
      } do
        one:save(folder .. "/" .. name)
        assert.equal(one:encode { format = format }, support.read(folder .. "/" .. name))
      end
      refuses('cannot write the extension ".onnx"', one.save, one, folder .. "/a.onnx")
      refuses(
        'format "hdf5" (the formats are safetensors, gguf, npy, npz',
        one.encode,
        one,
        { format = "hdf5" }
      )
    end)

    it("says what is wrong with a path", function()
      local state = model(1)
      refuses("cannot create a file in its folder: No such file", state.save, state, folder .. "/absent/a")
      refuses("zero byte", state.save, state, path .. "\0")
      refuses("File name too long", state.save, state, folder .. "/" .. ("x"):rep(300))
      shell("mkfifo %s", path)
      refuses("not a regular file", state.save, state, path)
      assert.same({ "model.safetensors" }, list(folder))
    end)

    it("gives a new file ordinary permissions, and keeps an old one's", function()
      local save = ("sp.State { sp.ones { 1 } }:save %q"):format(path)
      support.lua("umask 027;", save)
      assert.matches("^%-rw%-r%-%-%-%-%-", shell("ls -l %s", path))
      shell("chmod 604 %s", path)
      support.lua("umask 027;", save)
      assert.matches("^%-rw%-%-%-%-r%-%-", shell("ls -l %s", path))
    end)

    it("replaces a symbolic link, and leaves the file behind it alone", function()
      model(1):save(folder .. "/blob")
      shell("ln -s blob %s", path)
      model(2):save(path)
      assert.equal(model(1), (sp.load(folder .. "/blob")))
      assert.equal(model(2), (sp.load(path)))
    end)

    it("leaves the old checkpoint, and nothing else, when there is no room to write", function()
      for _, options in ipairs { "{}", "{ format = 'npz' }", "{ maxShardSize = 8 }" } do
        model(1):save(path)
        local save = ("sp.State { sp.ones { 2 }, sp.ones { 99999 } }:save(%q, %s)"):format(path, options)
        assert.matches("cannot write: File too large", support.lua("trap '' XFSZ; ulimit -f 16;", save))
        assert.same({ "model.safetensors" }, list(folder))
        assert.equal(model(1), (sp.load(path)))
      end
    end)
  end)

  it("still reads, and still writes, each kind of file that it has written before", function()
    for name, fixture in pairs(require "spec.fixtures.written") do
      assert.equal(fixture.state, (sp.load("spec/fixtures/" .. name)))
      fixture.state:save(folder .. "/" .. name, fixture.options)
    end
    for _, name in ipairs(list(folder)) do
      -- These archives were written by minizip, whose headers differ from ours, so they need only load.
      if not (name:find "%.npz$" or name:find "%.pt$") then
        assert.equal(support.read("spec/fixtures/" .. name), support.read(folder .. "/" .. name), name)
      end
    end
  end)

  it("goes on from a generator's state of format version 1 with the numbers that it gave then", function()
    local rng = sp.rng(0):load((sp.load "spec/fixtures/generator-1.safetensors"))
    assert.same({ 9651406, 826966, 13934452 }, (rng:uniform({ 3 }, "f32") * 2 ^ 24):toList())
  end)

  it("opens what format version 2 wrote", function()
    local written, old = require "spec.fixtures.written", "spec/fixtures/version-2/"
    for _, name in ipairs { "named.gguf", "quantized.gguf", "named.pt" } do
      assert.equal(written[name].state, (sp.load(old .. name)))
    end
    local header = { step = 10, rate = 0.5, tokens = { "a", "bc" }, grid = { { 1 }, { 2, 3 } } }
    assert.same(header, (select(2, sp.load(old .. "named.gguf"))))
    assert.same({ written["named.pt"].state, { format = "pt", step = "10" } }, { sp.load(old .. "folder") })
    sp.load(old .. "folder"):save(folder, { like = old .. "folder" })
    assert.same({ name = "tiny", sizes = { 2, 2 } }, sp.readJson(folder .. "/config.json"))
  end)

  it("misreads no cut file, loads or refuses every altered one, and keeps no memory", function()
    collectgarbage()
    local live = sp.memory().live
    for _, name in ipairs {
      "named.safetensors",
      "named.gguf",
      "quantized.gguf",
      "lone.npy",
      "named.npz",
      "unnamed.npz",
      "deflated.npz",
      "zip64.npz",
      "zipped.pt",
      "legacy.pt",
    } do
      local bytes = support.read("spec/fixtures/" .. name)
      for i = 1, #bytes do
        local loaded, result = pcall(sp.decode, bytes:sub(1, i - 1))
        assert(loaded and result == sp.decode(bytes) or result:find "decode: ", name .. " cut to " .. i - 1)
        local byte = string.char((bytes:byte(i) + i * 37 % 255 + 1) % 256)
        loaded, result = pcall(sp.decode, bytes:sub(1, i - 1) .. byte .. bytes:sub(i + 1))
        assert(loaded or result:find "decode: ", result)
      end
    end
    collectgarbage()
    assert.equal(live, sp.memory().live)
  end)
end)
