local expect = require "spec.support.expect"
local sp = require "statepack"

describe("the metadata that a load returns", function()
  if not sp.config().features.jansson then return pending "needs jansson" end

  local function state(value) return sp.State { ["fc.w"] = sp.full({ 3 }, value) } end

  for name, metadata in pairs { ["when it is empty"] = {}, ["when it is not"] = { step = "7" } } do
    describe(name, function()
      local a, b
      setup(function()
        a, b = os.tmpname(), os.tmpname()
        state(1):save(a, { format = "safetensors", metadata = metadata })
        state(3):save(b, { format = "safetensors", metadata = metadata })
      end)
      teardown(function()
        os.remove(a)
        os.remove(b)
      end)

      it("is still a plain table", function()
        local _, got = sp.load(a)
        assert.same(metadata, got)
        assert.is_nil(getmetatable(got))
      end)

      it("is passed over as a last argument", function()
        assert.equal(tostring(sp.diff(state(1), state(3))), tostring(sp.diff(sp.load(a), sp.load(b))))
        assert.equal(state(3), state(0):copy_(sp.load(b)))
        assert.equal(sp.full({ 3 }, 1), sp.unflatten(sp.load(a)).fc.w)
        assert.equal(state(4), state(1):add(sp.decode(state(3):encode { metadata = metadata })))
        assert.equal(state(0), sp.State.zeros(sp.inspect(a)))
        assert.equal(state(3), sp.kernel(function(x, y) return x * y end)(sp.load(a), sp.load(b)))
      end)

      it("is passed over as a last item, and the list stays as it was", function()
        local list = { sp.load(a), sp.load(b) }
        assert.equal(state(2), sp.merge.mean(list))
        assert.equal(3, #list)
        assert.equal(state(2.5), sp.merge.mean({ sp.load(a), sp.load(b) }, { weights = { 0.25, 0.75 } }))
        assert.equal(state(4), sp.zipWith({ sp.load(a), sp.load(b) }, function(x, y) return x + y end))
      end)

      it("does not hide the real fault", function()
        expect.error('entry 1 "fc.w": expected [2], got [3]', function()
          sp.State({ ["fc.w"] = sp.zeros { 2 } }):copy_(sp.load(a))
        end)
      end)

      it("is known by identity, so a table like it still raises", function()
        expect.error("too many arguments", function() state(0):copy_(state(1), metadata) end)
        assert.has_error(function() sp.merge.mean { state(1), state(3), metadata } end)
      end)
    end)
  end

  it("is not dropped where it was meant to be saved", function()
    local loaded, metadata = sp.decode(state(1):encode { metadata = { step = "7" } })
    expect.error('unknown option "step"', function() loaded:save("unused.safetensors", metadata) end)
  end)

  it("is used where the call can use it", function()
    local loaded, metadata = sp.decode(state(1):encode())
    metadata.atol = 5
    assert.is_true(state(3):allClose(loaded, metadata))
  end)

  it("never has a callback run twice", function()
    local calls, loaded, metadata = 0, sp.decode(state(1):encode())
    local function member()
      calls = calls + 1
    end
    assert.has_error(function() sp.State.stackLeading({ 1 }, member, loaded, metadata) end)
    assert.equal(1, calls)
  end)

  it("is not kept alive", function()
    local weak = setmetatable({ select(2, sp.decode(state(1):encode())) }, { __mode = "v" })
    collectgarbage()
    assert.is_nil(weak[1])
  end)
end)
