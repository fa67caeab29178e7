--- Places where a trace could easily part from the direct call: Lua's arithmetic, narrow types and views.
local expect = require "spec.support.expect"
local sp = require "statepack"

local function agreesOn(wrap, f, x, numbers)
  local traced = wrap(f)
  for _, n in ipairs(numbers) do
    expect.same(f(x, n), traced(x, n), "with " .. n)
  end
end

for name, wrap in pairs { ["a compiled function"] = sp.compile, ["a kernel"] = sp.kernel } do
  describe(name, function()
    it("rounds a quotient of run-time floats down as Lua does", function()
      local scaled = wrap(function(y, t) return y * t:idiv(0.1) end)
      assert.equal(sp.full({ 2 }, 20), scaled(sp.ones { 2 }, 2))
      local ticks = load "local y, t = ...; return y * (t // 0.1) + 7 // t + t // math.huge"
      if not ticks then return end -- LuaJIT has no //
      agreesOn(wrap, ticks, sp.ones({ 2 }, "f64"), { 2, 0.5, 0.7, -0.3, 1.4, -3 })
    end)

    it("does not wrap a number that it has worked out into a narrow type", function()
      local bytes = sp.tensor({ 3, 44, 255 }, "u8")
      for _, method in ipairs { "lt", "eq", "minimum", "idiv", "mod", "pow", "shr" } do
        agreesOn(wrap, function(y, n) return y[method](y, n * 2) end, bytes, { 150, 2, -2, 128 })
      end
    end)

    it("compares a half with the half nearest a number", function()
      for _, dtype in ipairs { "f16", "bf16" } do
        local values = sp.tensor { 0.1, 2048, 3 }
        for _, method in ipairs { "eq", "lt", "ge" } do
          agreesOn(wrap, function(y, n) return y[method](y, n) end, values:to(dtype), { 0.1, 2049 })
          agreesOn(wrap, function(y, n) return y[method](y:to(dtype), n) end, values, { 0.1, 2049 })
        end
      end
    end)

    it("does not take an upvalue that it sets to a constant for a count of its traces", function()
      local gain, x, seen = 2, sp.ones { 1 }, {}
      local f = wrap(function(y, mode)
        if mode == 1 then gain = 5 end
        if mode == 0 then gain = 6 end
        return y * gain
      end)
      for i, mode in ipairs { 7, 1, 7, 0, 7, 1, 7 } do
        seen[i] = f(x, mode)[1]
      end
      assert.same({ 2, 5, 5, 6, 6, 5, 5 }, seen)
    end)
  end)
end

describe("a write through a traced view", function()
  it("reaches the argument where its strides allow the view, and otherwise raises", function()
    local f = sp.compile(function(m) m:transpose():view(-1):fill_(7) end)
    local dense, transposed = sp.zeros { 2, 3 }, sp.zeros({ 3, 2 }):transpose()
    f(transposed)
    assert.equal(7, transposed:min())
    expect.error("writes through a view", function() f(dense) end)
    local g = sp.compile(function(m) m:view(-1)[2] = 7 end)
    g(dense)
    assert.equal(7, dense:get(1, 2))
    expect.error("writes through a view", function() g(transposed) end)
  end)

  it("raises for a temporary too, but not for the result of another compiled function", function()
    local function flat(m) return (m + 1):transpose():view(-1) end
    local m, inner = sp.zeros { 2, 3 }, sp.compile(flat)
    expect.error("writes through a view", function()
      sp.compile(function(y) return flat(y):add_(1) end)(m)
    end)
    assert.equal(sp.full({ 6 }, 2), sp.compile(function(y) return inner(y):add_(1) end)(m))
  end)
end)
