local cases = require "spec.grad.cases"
local sp = require "statepack"

local R, C, STEP = 3, 5, 1e-6

describe("a gradient agrees with finite differences in f64, and with that in f16", function()
  local rng = sp.rng(5)
  local w = sp.State.zeros(cases.layout(R, C), "f64"):normal_(rng)
  w:get("p"):uniform_(rng, 0.5, 1.5)
  local at = (rng:uniform { R, C } * R + 1):to "i64"

  for _, case in ipairs(cases) do
    it(case.lua, function()
      local loss = cases.loss(case)
      local grads, value = sp.grad(loss)(w, at)
      assert.equal(loss(w, at), value)
      assert.is_true(grads:norm() > 0)
      for name, x in w:entries() do
        local direction = rng:normal(x)
        local rise = loss(w:set(name, x + STEP * direction), at) - loss(w:set(name, x - STEP * direction), at)
        local slope = grads:get(name):dot(direction)
        assert.is_near(rise / (2 * STEP), slope, 2e-6 * (1 + math.abs(slope) + math.abs(value)), name)
      end

      local halves = w:to "f16"
      local want, got = sp.grad(loss)(halves:to "f64", at), sp.grad(loss)(halves, at)
      assert.is_true(got:dtype() == "f32" and (want - got):norm() < 0.01 * want:norm(), "in f16")
    end)
  end
end)

describe("every call on tensors and containers", function()
  local WITHOUT = {
    ["gives no floats"] = [[all allClose any argmax argmax_ argmin argsort band bnot bor bxor digest eq ge gt histogram isFinite
      isNan le lt ne shl shr]],
    ["overwrites with values of its own"] = "normal_ uniform_ init",
    ["stops or refuses a gradient, as grad_spec.lua shows"] = "detach bitcast",
    ["cannot be traced"] = [[encode isContiguous isSetTo item maskedSelect resizeAs_ resize_ save setStorage_
      storage storageOffset stride strides summary svd toBytes toList toTable digest]],
    ["only asks, or regroups tensors"] = [[append cast clearFlag_ device drop dtype entries filter flatMap free get has head
      isFloat isSize layout nDimension nElement names parseShape push rename set setFlag_ setTo_ shape shapes size sizeDesc
      snoc squeeze_ tail toTensorPack unsnoc unsqueeze_ update]],
  }

  it("has a case, or a reason to have none", function()
    local known, missing = {}, {}
    for _, names in pairs(WITHOUT) do
      for name in names:gmatch "%S+" do
        known[name] = true
      end
    end
    for _, case in ipairs(cases) do
      for name in case.lua:gmatch '[:.]([%w_]+) ?[({"]' do
        known[name] = true
      end
    end
    local methods = require("statepack.check").methods
    for _, owner in ipairs { methods.Tensor, methods.State, methods.TensorPack, sp.nn } do
      for name in pairs(owner) do
        if not known[name] and not name:find "^__" then missing[#missing + 1] = name end
      end
    end
    assert.same({}, missing)
  end)
end)
