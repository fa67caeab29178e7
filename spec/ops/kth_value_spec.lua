local expect = require "spec.support.expect"
local formats = require "spec.support.formats"
local sp = require "statepack"
local support = require "spec.support.reduction_support"

local NAN, INF = 0 / 0, math.huge
local randomTensor, number, numbers = support.randomTensor, support.number, support.numbers
local linesAlong, assertNan = support.linesAlong, support.assertNan

describe("kthValue", function()
  local function sorted(list)
    table.sort(list)
    return list
  end

  for _, dtype in ipairs(formats.computing) do
    it("of " .. dtype .. " agrees with sorting", function()
      local t = randomTensor({ 7, 300 }, dtype)
      local before, all = t:clone(), sorted(numbers(t))
      for _, k in ipairs { 1, 2, 1000, 2099, 2100 } do
        assert.equal(all[k], number(t:kthValue(k)))
        -- A hundred of each value are too many to be copied.
        assert.equal(all[k], number(t:expand({ 100, 7, 300 }):kthValue(100 * k)))
        assert.equal(all[k], number(t:expand({ 100, 7, 300 }):kthValue(100 * k - 99)))
      end
      for d = 1, 2 do
        local got = numbers(t:kthValue(5, d))
        for i, line in ipairs(linesAlong(t, d)) do
          assert.equal(sorted(line)[5], got[i])
        end
      end
      assert.equal(dtype, t:kthValue(1, 1):dtype())
      assert.is_true(before == t)
    end)
  end

  it("takes long lines that are sorted, reversed or all equal", function()
    local rising = sp.arange(300000, "f32")
    local t = sp.zeros { 300000, 3 }
    t:select(2, 1):copy_(rising)
    t:select(2, 2):copy_(-rising)
    assert.same({ 99999, -200000, 0 }, t:kthValue(100000, 1):toTable())
  end)

  it("takes keys that crowd together at every scale", function()
    local powers = {}
    for i = 1, 2000 do
      powers[i] = 2 ^ (1000 - i)
    end
    assert.equal(2 ^ -998, sp.tensor(powers, "f64"):kthValue(3))
  end)

  it("puts NaN last", function()
    local t = sp.tensor { NAN, INF, -NAN, -INF, 1 }
    assert.same({ -INF, 1, INF }, { t:kthValue(1), t:kthValue(2), t:kthValue(3) })
    assertNan(t:kthValue(4))
    assertNan(t:expand({ 50000, 5 }):kthValue(150001))
  end)

  it("refuses a k that is not there", function()
    expect.refuses("kthValue: expected k from 1 to 3, got 4", function() sp.ones({ 2, 3 }):kthValue(4, 2) end)
    expect.refuses("expected k from 1 to 6, got 0", function() sp.ones({ 2, 3 }):kthValue(0) end)
    expect.refuses("expected at least one value", function() sp.zeros({ 0 }):kthValue(1) end)
  end)
end)
