local expect = require "spec.support.expect"
local sp = require "statepack"

describe("the metadata that a load returns", function()
  if not sp.config().features.jansson then return pending "needs jansson" end

  local function state(value) return sp.State { ["fc.w"] = sp.full({ 3 }, value) } end

  --- What a format without metadata returns. An empty table could also pass for options, or for a container.
  local function emptied(loaded, metadata)
    for key in pairs(metadata) do
      metadata[key] = nil
    end
    return loaded, metadata
  end

  local a, b
  setup(function()
    a, b = os.tmpname(), os.tmpname()
    state(1):save(a, { format = "safetensors", metadata = { step = "7" } })
    state(3):save(b, { format = "safetensors", metadata = { step = "7" } })
  end)
  teardown(function()
    os.remove(a)
    os.remove(b)
  end)

  for name, load in pairs {
    [""] = sp.load,
    [", when empty,"] = function(path) return emptied(sp.load(path)) end,
  } do
    it(name .. " is passed over as a last argument", function()
      assert.equal(tostring(sp.diff(state(1), state(3))), tostring(sp.diff(load(a), load(b))))
      assert.equal(state(3), state(0):copy_(load(b)))
      assert.equal(sp.full({ 3 }, 1), sp.unflatten(load(a)).fc.w)
      assert.equal(state(3), sp.kernel(function(x, y) return x * y end)(load(a), load(b)))
    end)

    it(name .. " is passed over as a last item, and the list stays as it was", function()
      local list = { load(a), load(b) }
      assert.equal(state(2), sp.merge.mean(list))
      assert.equal(3, #list)
      assert.equal(state(2.5), sp.merge.mean({ load(a), load(b) }, { weights = { 0.25, 0.75 } }))
      assert.equal(state(4), sp.zipWith({ load(a), load(b) }, function(x, y) return x + y end))
    end)
  end

  it("is passed over after decode and inspect too", function()
    assert.equal(state(4), state(1):add(sp.decode(state(3):encode())))
    assert.equal(state(0), sp.State.zeros(sp.inspect(a)))
  end)

  it("is still a plain table", function()
    local _, metadata = sp.load(a)
    assert.equal("7", metadata.step)
    assert.is_nil(getmetatable(metadata))
  end)

  it("does not hide the real fault", function()
    local live = sp.State { ["fc.w"] = sp.zeros { 2 } }
    expect.error('entry 1 "fc.w": expected [2], got [3]', function() live:copy_(sp.load(a)) end)
  end)

  it("is known by identity, so a table like it still raises", function()
    for _, stray in ipairs { {}, { step = "7", format = "pt" } } do
      expect.error("too many arguments", function() state(0):copy_(sp.load(a), stray) end)
      expect.error("got a table", function() sp.merge.mean { sp.load(a), sp.load(b), stray } end)
    end
  end)

  it("is not dropped where it was meant to be saved", function()
    local loaded, metadata = sp.load(a)
    expect.error("unknown option", function() loaded:save(b, metadata) end)
  end)

  it("is never taken for a call's options, whatever keys it has", function()
    local loaded, metadata = emptied(sp.load(a))
    metadata.atol = 5
    assert.is_false(state(3):allClose(loaded, metadata))
    assert.is_true(state(3):allClose(loaded, { atol = 5 }))
    assert.equal(tostring(sp.diff(state(3), state(1))), tostring(sp.diff(state(3), loaded, metadata)))
    metadata.atol, metadata.separator = nil, "c"
    assert.equal(sp.full({ 3 }, 1), sp.unflatten(loaded, metadata).fc.w)
  end)

  it("is not kept alive", function()
    local weak = setmetatable({ select(2, sp.load(a)) }, { __mode = "v" })
    collectgarbage()
    assert.is_nil(weak[1])
  end)
end)
