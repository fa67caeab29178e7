local expect = require "spec.support.expect"
local sp = require "statepack"

local nn, refuses = sp.nn, expect.refuses

local function signal(...) return sp.tensor({ { { ... } } }, "f64") end

local function expectClose(expected, tensor)
  assert(tensor:flatten():allClose(sp.tensor(expected, "f64"), { atol = 1e-4 }), tostring(tensor))
end

describe("nn", function()
  it("interpolate takes the nearest value, or goes straight between two", function()
    local x = signal(0, 4, 8)
    expectClose({ 0, 0, 4, 4, 8 }, nn.interpolate(x, { size = 5 }))
    expectClose({ 0, 1, 3, 5, 7, 8 }, nn.interpolate(x, { scaleFactor = 2, mode = "linear" }))
    expectClose({ 0, 2, 4, 6, 8 }, nn.interpolate(x, { size = 5, mode = "linear", alignCorners = true }))
    assert.is_false(nn.interpolate(x, { size = 3 }):isSetTo(x))
    refuses("either size or scaleFactor", nn.interpolate, x, { size = 2, scaleFactor = 2 })
    refuses('for shape [1,1,3], got "bilinear"', nn.interpolate, x, { size = 2, mode = "bilinear" })
    refuses("alignCorners: needs", nn.interpolate, x, { size = 2, alignCorners = true })
    refuses("the size that scaleFactor gives", nn.interpolate, x, { scaleFactor = 0.1 })
    refuses("nothing to interpolate", nn.interpolate, x:narrow(3, 1, 0), { size = 2 })
  end)

  it("pools over the end with ceilMode, unless the window would start in the padding", function()
    local x = signal(1, 2, 3, 4, 9)
    expectClose({ 2, 4, 9 }, nn.maxPool2d(x, { 1, 2 }, { ceilMode = true }))
    expectClose({ 1.5, 3.5, 9 }, nn.avgPool2d(x, { 1, 2 }, { ceilMode = true }))
    expectClose({ 0.5, 2.5, 6.5 }, nn.avgPool2d(x, { 1, 2 }, { padding = { 0, 1 }, ceilMode = true }))
  end)

  it("adaptiveAvgPool2d lets windows overlap where the size does not divide", function()
    local x = signal(1, 2, 3, 4, math.huge)
    expectClose({ 1.5, 3, math.huge }, nn.adaptiveAvgPool2d(x, { 1, 3 }))
    expectClose({ 2.5 }, nn.adaptiveAvgPool2d(x:narrow(3, 1, 4), 1))
    refuses("nothing to average", nn.adaptiveAvgPool2d, x:narrow(3, 1, 0), 2)
  end)

  it("groupNorm and layerNorm take several dimensions as a row", function()
    local x = sp.tensor({ { { 1, 3 }, { 1, 3 }, { 0, 0 }, { 8, 8 } } }, "f64")
    expectClose({ -1, 1, -2, 2, -3, -3, 4, 4 }, nn.groupNorm(x, 2, sp.tensor { 1, 2, 3, 4 }))
    expect.same(nn.groupNorm(x, 1) * x[1], nn.layerNorm(x, x[1], { dims = 2 }))
    refuses("groups: 3 does not divide 4 channels", nn.groupNorm, x, 3)
    refuses("w: expected shape [4,2], got [2,4]", nn.layerNorm, x, x[1]:transpose(), { dims = 2 })
  end)

  it("has activations that bend at fixed points", function()
    local x = signal(-4, -1.5, 0, 1.5, 4)
    expectClose({ -2, -0.75, 0, 1.5, 4 }, nn.leakyRelu(x, 0.5))
    expectClose({ math.exp(-4) - 1, math.exp(-1.5) - 1, 0, 1.5, 4 }, nn.elu(x))
    expectClose({ 0, 0.25, 0.5, 0.75, 1 }, nn.hardsigmoid(x))
    expectClose({ 0, -0.375, 0, 1.125, 4 }, nn.hardswish(x))
    refuses("slope: expected a finite number", nn.leakyRelu, x, "steep")
  end)
end)
