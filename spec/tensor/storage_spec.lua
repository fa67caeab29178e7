local expect = require "spec.support.expect"
local sp = require "statepack"

describe("a storage", function()
  it("is a list of zeros of one type", function()
    local storage = sp.Storage(3, "i16")
    storage[-1] = 7
    assert.same({ 3, 3, "i16" }, { #storage, storage:size(), storage:dtype() })
    assert.same({ 0, 0, 7 }, { storage[1], storage[2], storage[3], storage[4] })
    assert.equal("Storage i16 [3]", tostring(storage))
    expect.error("from 1 to 3", function() storage[4] = 1 end)
    expect.error("negative size", function() sp.Storage(-1) end)
  end)

  it("is seen by tensors through an offset, a shape and strides", function()
    local storage = sp.arange(10):storage()
    local t = sp.fromStorage(storage, 2, { 2, 3 }, { 1, 3 })
    assert.same({ { 1, 4, 7 }, { 2, 5, 8 } }, t:toTable())
    assert.same({ 2, 3, false }, { t:storageOffset(), t[2]:storageOffset(), t:isContiguous() })
    storage[2] = 50
    assert.equal(50, t:get(1, 1))
    assert.same({ 8, 9 }, sp.fromStorage(storage, 9, { 2 }):toList())
    expect.error("outside a storage of 10 elements", function() sp.fromStorage(storage, 10, { 2 }) end)
    expect.error("an offset of at least 1", function() sp.fromStorage(storage, 0, { 2 }) end)
    expect.error("strides must be from 0", function() sp.fromStorage(storage, 5, { 2 }, { -1 }) end)
    expect.error("expected 1 strides", function() sp.fromStorage(storage, 1, { 2 }, { 1, 1 }) end)
  end)

  it("lasts as long as anything uses it", function()
    collectgarbage()
    local before, t = sp.memory().live, sp.ones { 1000 }
    local view, storage = t:narrow(1, 1, 2), t:storage()
    t:free()
    storage:free()
    assert.same({ 1, 1 }, view:toList())
    assert.equal(before + 4000, sp.memory().live)
    view:free()
    assert.equal(before, sp.memory().live)
  end)
end)

describe("a handle", function()
  it("is resized within its storage while that is large enough", function()
    local t = sp.arange(6)
    local other = t:alias()
    assert.same({ { 0, 1 }, { 2, 3 } }, t:resize_({ 2, 2 }):toTable())
    assert.same({ 0, 2, 4 }, t:resize_({ 3 }, { 2 }):toList())
    assert.same({ { 0, 1, 2, 3, 4, 5 } }, t:resizeAs_(sp.zeros { 1, 6 }):toTable())
    assert.is_true(t:storage() == other:storage())
    assert.same({ 6 }, other:shape())
  end)

  it("moves alone when it grows, with its values and then zeros", function()
    local base = sp.arange(4)
    local t = base:narrow(1, 3, 2):resize_ { 4 }
    assert.same({ 2, 3, 0, 0 }, t:toList())
    t:fill_(9)
    assert.same({ 0, 1, 2, 3 }, base:toList())
  end)

  it("is pointed at another tensor or storage", function()
    local t, other = sp.empty(), sp.arange(4)
    assert.is_true(t:setTo_(other):isSetTo(other))
    assert.is_false(t:isSetTo(other:clone()) or t:isSetTo(other:view { 2, 2 }))
    assert.same({ 1, 3 }, t:setStorage_(other:storage(), 2, { 2 }, { 2 }):toList())
    assert.same({ 1, 2, 1 }, t:unsqueeze_(1):unsqueeze_(-1):shape())
    assert.same({ 2, 1 }, t:squeeze_(1):shape())
    assert.same({ { 2 }, { 4 } }, { t:squeeze_():shape(), other:shape() })
  end)

  it("refuses every write while it is flagged read-only, as do its views", function()
    local t = sp.ones({ 2, 2 }):setFlag_ "readonly"
    local over = sp.fromStorage(t:storage(), 1, { 2 })
    for _, view in ipairs { t[1], t:alias():flatten(), over, sp.empty():setTo_(t[2]), sp.State({ t })[1][1] } do
      expect.error("read-only", function() view:set_(1, 0) end)
      expect.error("read-only", function() view[1] = 0 end)
      expect.error("read-only", function() view:storage()[1] = 0 end)
      expect.error("read-only", function() view:fill_(0) end)
      expect.error("read-only", function() view:copy_(view * 0) end)
      expect.error("read-only", function() view:mul_(0) end)
    end
    assert.equal(sp.ones { 2, 2 }, t)
    assert.equal(2, t:clone():add_(1):get(1, 1))
    assert.equal(3, t:clearFlag_("readonly"):fill_(3):get(1, 1))
    expect.error('expected the flag "readonly"', function() t:setFlag_ "resizable" end)
  end)

  it("may be freed twice, and raises for any other use", function()
    local t, live = sp.ones { 2 }, sp.ones { 2 }
    t:free()
    t:free()
    for _, name in ipairs { "shape", "dtype", "clone", "toList", "neg", "storage", "item", "get", "flatten" } do
      expect.error(name .. ": this Tensor has been freed", function() t[name](t) end)
    end
    expect.error("has been freed", function() live:add_(t) end)
    expect.error("has been freed", function() t:setTo_(live) end)
    expect.error("has been freed", function() assert(t[1]) end)
    expect.error("has been freed", function() sp.State { t } end)
  end)

  it("hides its finalizer", function() assert.equal("Tensor", getmetatable(sp.empty())) end)

  it("is freed by <close>, as storages and containers are", function()
    if jit then return pending "LuaJIT has no <close>" end
    for _, value in ipairs { sp.ones { 1 }, sp.Storage(1), sp.State.empty(), sp.TensorPack.empty() } do
      load "local closing <close> = ..."(value)
      expect.error("has been freed", function() assert(#value) end)
    end
  end)
end)
