local sp = require "statepack"

describe("container:digest", function()
  local weight, bytes = sp.arange(2103, "f32"):view { 3, 701 }, sp.arange(7, "u8")
  local state = sp.State { { "weight", weight }, { "b", bytes } }

  it("is what the xxHash library gives for the same chain", function()
    assert.equal("80f27f25df329167", state:digest())
    assert.equal("ca79458584fe59ac", state:toTensorPack():digest())
  end)

  it("does not depend on strides, or on the order of names", function()
    local turned = weight:transpose(1, 2):clone():transpose(1, 2)
    local spread = sp.stack({ bytes, bytes }, 2):select(2, 2)
    assert.equal(state:digest(), sp.State({ { "b", spread }, { "weight", turned } }):digest())
  end)

  it("changes with any name, type, shape, bit or position", function()
    local nudged = weight:clone():set_(1, 1, 1e-45)
    local seen = { [state:digest()] = true }
    for i, other in ipairs {
      state:rename("^b$", "c"),
      state:drop "^b$",
      sp.State { weight = weight:bitcast "i32", b = bytes },
      sp.State { weight = weight:view { 701, 3 }, b = bytes },
      sp.State { weight = nudged, b = bytes },
      sp.State { weight = bytes, b = weight },
      sp.TensorPack { weight, bytes },
      sp.TensorPack { bytes, weight },
      sp.TensorPack { sp.zeros { 0, 2 } },
      sp.TensorPack { sp.zeros { 2, 0 } },
    } do
      assert.is_nil(seen[other:digest()], i)
      seen[other:digest()] = true
    end
  end)
end)
