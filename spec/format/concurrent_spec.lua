local sp = require "statepack"
local support = require "spec.support.file_support"

local list = support.list

--- Entries of 4 bytes each.
local MODEL = [[
  local function model(value, count)
    local entries = {}
    for i = 1, count do entries[i] = { "w" .. i, sp.tensor(value, "f32") } end
    return sp.State(entries)
  end
]]
local model = assert(load("local sp = ... " .. MODEL .. " return model"))(sp)

local function hiddenFiles(folder)
  local hidden = {}
  for _, name in ipairs(list(folder)) do
    hidden[#hidden + 1] = name:find "^%.statepack" and name or nil
  end
  return hidden
end

describe("saves of shards", function()
  local folder, path
  before_each(function()
    folder = support.newFolder()
    path = folder .. "/model.safetensors"
  end)
  after_each(function() support.removeFolder(folder) end)

  --- Streams 40 shards in another process, which runs `command` in a shell at the last. By then it has hidden
  --- files, since only 32 can be without names.
  local function streamUntil(command)
    local code = [[sp.stream({ model(2, 40) }, %q, function(x, name)
      if name == "w40" then os.execute(%q) end
      return x
    end, { maxShardSize = 4 })]]
    return support.lua("exec", MODEL .. code:format(path, command))
  end

  it("make a load start again if they replace files that it could not hold open", function()
    model(1, 40):save(path, { maxShardSize = 4 })
    local saves = 0
    local function saveOnce()
      if saves == 0 then model(2, 40):save(path, { maxShardSize = 4 }) end
      saves = 1
      return true
    end
    assert.equal(model(2, 40), (sp.load(path, { only = saveOnce })))
  end)

  it("leave hidden files when killed, which the next save removes", function()
    for _, size in ipairs { 4, 1000 } do
      streamUntil "kill -9 $PPID"
      assert.is_true(#hiddenFiles(folder) > 0)
      model(3, 2):save(path, { maxShardSize = size })
      assert.same({}, hiddenFiles(folder))
    end
  end)

  it("keep their hidden files while they run, whether in another process or in this one", function()
    support.write(folder .. "/save.lua", ('require("statepack").State.empty():save(%q)'):format(path))
    assert.equal("", streamUntil(os.getenv "LUA" .. " " .. folder .. "/save.lua"))
    assert.equal(model(2, 40), (sp.load(path)))

    sp.stream({ model(3, 40) }, path, function(x, name)
      if name == "w40" then model(4, 2):save(path, { maxShardSize = 4 }) end
      return x
    end, { maxShardSize = 4 })
    assert.equal(model(3, 40), (sp.load(path)))
  end)

  it("keep the hidden files that any index needs", function()
    local needed = ".statepack-7fffffff-0000000000000001.safetensors"
    support.write(folder .. "/" .. needed, model(1, 1):encode())
    support.write(folder .. "/.statepack-7fffffff-0000000000000002.safetensors", "")
    support.write(folder .. "/best.safetensors.index.json", ('{"weight_map": {"w1": %q}}'):format(needed))
    model(2, 2):save(path, { maxShardSize = 4 })
    assert.same({ needed }, hiddenFiles(folder))
    assert.equal(model(1, 1), (sp.load(folder .. "/best.safetensors")))
  end)
end)
