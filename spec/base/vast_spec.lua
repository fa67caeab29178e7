local expect = require("spec.support.expect")
local sp = require("statepack")

describe("a view with vastly more elements than its storage", function()
  local function vast() return sp.arange(2):expand({ 2 ^ 40, 2 }) end
  local function model() return sp.State({ w = vast() }) end
  local path

  before_each(function() path = os.tmpname() end)
  after_each(function() os.remove(path) end)

  local readers = {
    sum = function() vast():sum() end,
    ["max along a dimension"] = function() vast():max(1) end,
    argmax_ = function() sp.zeros({ 2 }, "i64"):argmax_(vast(), 1) end,
    kthValue = function() vast():kthValue(1) end,
    reduce = function() vast():reduce("a b -> b", "mean") end,
    dot = function() vast():dot(vast()) end,
    matmul = function() vast():transpose(1, 2):matmul(vast()) end,
    ["allClose, after broadcasting"] = function() sp.ones({ 2 ^ 19, 1 }):allClose(sp.ones({ 2 ^ 19 })) end,
    ["=="] = function() assert(vast() == vast()) end,
    ["== of States"] = function() assert(model() == model()) end,
    ["== of Partitions"] = function() assert(model():split(1) == model():split(1)) end,
    ["a container's norm"] = function() model():norm() end,
    summary = function() model():summary() end,
    diff = function() sp.diff(model(), model()) end,
    slerp = function() sp.merge.slerp(model(), model(), 0.5) end,
    save = function() model():save(path) end,
  }
  for name, read in pairs(readers) do
    it("is refused by " .. name, function() expect.error("the limit is 2^36", read) end)
  end

  it("can still be viewed, printed and told from another shape", function()
    assert.equal(3, vast():narrow(1, 2 ^ 39, 3):sum())
    assert.matches("%.%.%.", tostring(vast()))
    assert.is_false(vast() == sp.ones({ 2 }))
  end)
end)
