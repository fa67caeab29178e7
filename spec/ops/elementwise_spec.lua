local dense = require "spec.support.dense"
local expect = require "spec.support.expect"
local formats = require "spec.support.formats"
local generate = require "spec.support.generate"
local oracle = require "spec.support.oracle"
local sp = require "statepack"

local unpack = table.unpack or unpack

local function method(name) return name == "where" and sp.where or sp.empty()[name] end

-- Runs an operation on tensors and numbers, and compares the outcome with the oracle's.
local function check(name, ...)
  local models, context = { ... }, name
  for i, operand in ipairs(models) do
    if type(operand) ~= "number" then models[i] = oracle.of(operand) end
    context = context
      .. " "
      .. (type(operand) == "number" and operand or operand:dtype() .. operand:sizeDesc())
  end
  local expected, ok, got = oracle.apply(name, unpack(models)), pcall(method(name), ...)
  assert(ok == (expected ~= nil), context .. ": " .. (ok and "accepted" or got))
  -- LuaJIT cannot hold the powers that 64 bits can.
  if ok and not (jit and (name == "pow" or name == "shl") and expected.dtype == "i64") then
    expect.model(expected, got, context)
  end
end

local function randomOperands(name, shape)
  local operands = {}
  for i = 1, oracle.operations[name].operands do
    local dtype = name == "where" and i == 1 and "bool" or generate.dtype()
    operands[i] = generate.tensor(i == 1 and shape or generate.narrower(shape), dtype)
  end
  return operands
end

describe("elementwise", function()
  for _, name in ipairs(oracle.names) do
    local count = oracle.operations[name].operands

    it(name .. " agrees with its definition in every type", function()
      math.randomseed(#name)
      for _, dtype in ipairs(formats.computing) do
        local edges = sp.vector(generate.edges(dtype), dtype)
        local crossed = { edges, edges:unsqueeze(2), generate.tensor({ 2, 1, 1 }, dtype) }
        local random = {}
        for i = 1, count do
          random[i] = generate.dense({ 67 }, dtype)
        end
        if name == "where" then
          crossed[1], random[1] = crossed[1]:to "bool", random[1]:gt(0)
        end
        check(name, unpack(crossed, 1, count))
        check(name, unpack(random))
      end
    end)
  end

  it(
    "operands of any types, strides and ranks broadcast together",
    expect.always(1200, function()
      local name = generate.pick(oracle.names)
      local operands = randomOperands(name, generate.shape())
      if name ~= "where" and #operands > 1 and math.random(2) == 1 then
        operands[1], operands[2] = operands[2], operands[1]
      end
      check(name, unpack(operands))
    end)
  )

  it("Lua numbers serve on either side", function()
    math.randomseed(2)
    local numbers = { 0, 2, 3, -7, 300, 70001, 0.5, 0.1, -2.5, 1e30, -0.5, -1, -2 }
    for _, name in ipairs(oracle.names) do
      local count = oracle.operations[name].operands
      for _ = 1, count > 1 and 60 or 0 do
        local operands, place = randomOperands(name, { 5 }), math.random(name == "where" and 2 or 1, count)
        operands[place] = generate.pick(numbers)
        check(name, unpack(operands))
      end
    end
  end)

  local SHAPES =
    { { 127 }, { 129 }, { 1025 }, { 4099 }, { 33, 257 }, { 9001, 3 }, { 3, 70001 }, { 61, 67, 71 } }

  it(
    "results do not depend on an element's place, or on threads",
    expect.always(64, function(round)
      local name, shape = generate.pick(oracle.names), SHAPES[round % #SHAPES + 1]
      local operands, flat = randomOperands(name, shape), {}
      local ok, got = pcall(dense.withThreads, 3, function() return method(name)(unpack(operands)) end)
      if not ok then return assert.matches("bool", got) end
      for i, operand in ipairs(operands) do
        flat[i] = operand:nDimension() == 0 and operand or operand:expand(shape):clone():flatten()
      end
      expect.same(dense.withThreads(1, function() return method(name)(unpack(flat)) end), got:flatten(), name)
      for _, first in ipairs { 1, math.random(got:nElement() - 9), -9 } do
        local window = {}
        for i, operand in ipairs(flat) do
          window[i] = operand:nDimension() == 0 and operand or operand:narrow(1, first, 9)
        end
        check(name, unpack(window))
        expect.same(method(name)(unpack(window)), got:flatten():narrow(1, first, 9), name)
      end
    end)
  )

  it("operators are the named methods", function()
    local a, b = sp.tensor({ 7, -7 }, "i32"), sp.tensor({ 2, 3 }, "i32")
    local operators = { ["a + b"] = "add", ["a - b"] = "sub", ["a * b"] = "mul", ["a / b"] = "div" }
    operators["a % b"], operators["a ^ b"], operators["-a"] = "mod", "pow", "neg"
    if formats.hasIntegers then
      operators["a // b"], operators["a & b"], operators["a | b"] = "idiv", "band", "bor"
      operators["a ~ b"], operators["~a"] = "bxor", "bnot"
      operators["a << b"], operators["a >> b"] = "shl", "shr"
    end
    for expression, name in pairs(operators) do
      local expected = a[name](unpack({ a, b }, 1, oracle.operations[name].operands))
      assert.equal(expected, load("local a, b = ... return " .. expression)(a, b))
    end
    assert.same({ 8, 7 }, (10 - b):toList())
  end)

  it("integers floor, wrap, and give 0 for a division by zero", function()
    local a, b = sp.tensor({ -7, 7, -128, 5 }, "i8"), sp.tensor({ 2, -2, -1, 0 }, "i8")
    assert.same({ -4, -4, -128, 0 }, a:idiv(b):toList())
    assert.same({ 1, -1, 0, 0 }, (a % b):toList())
    assert.same({ -3.5, -3.5, 128, math.huge }, (a / b):toList())
    assert.same({ -5, 5, 127, 5 }, (a + b):toList())
  end)

  it("shifts keep the sign, and lose every bit to a count that is out of range", function()
    local a, counts = sp.tensor({ -100, -100, 100, 100, 100 }, "i8"), sp.tensor({ 2, 8, 1, -1, 7 }, "i8")
    assert.same({ 112, 0, -56, 0, 0 }, a:shl(counts):toList())
    assert.same({ -25, -1, 50, 0, 0 }, a:shr(counts):toList())
    assert.same({ 15, 0 }, sp.tensor({ 255, 15 }, "u8"):shr(4):toList())
    expect.error("shl: expected integer values, got bool", function() a:gt(0):shl(a:gt(0)) end)
    expect.error("shr: expected bool or integer values, got f32", function() sp.ones { 1 }:shr(1) end)
  end)

  it("a remainder is exact on either side of the quotients that a float can hold", function()
    for dtype, bits in pairs { f32 = 24, f64 = 53 } do
      for scale = bits - 5, bits + 1 do
        local b = sp.rng(scale):uniform(sp.zeros({ 40 }, dtype)) + 1
        local whole = ((sp.rng(100 + scale):uniform(b) + 1) * 2 ^ (scale - 1)):floor()
        for _, a in ipairs { whole * b, whole * -b, (whole + 0.5) * b } do
          check("mod", a, b)
          check("idiv", a, b)
        end
      end
    end
  end)

  it("gelu has an approximation by tanh", function()
    local function approximate(x) return x / (1 + math.exp(-math.sqrt(8 / math.pi) * (x + 0.044715 * x ^ 3))) end
    for dtype, tolerance in pairs { f32 = 5e-7, f64 = 1e-13 } do
      local x = sp.arange(73, dtype) / 4 - 9
      local y = x:gelu { tanh = true }
      for i = 1, #x do
        assert.near(approximate(x[i]), y[i], tolerance * math.abs(y[i]))
      end
      assert.equal(x:gelu(), x:gelu { tanh = false })
    end
    expect.error("approximate", function() sp.ones { 1 }:gelu { approximate = "tanh" } end)
    expect.error("true or false for tanh", function() sp.ones { 1 }:gelu { tanh = 1 } end)
  end)

  it("a long cast to integers saturates as a short one does", function()
    local values = { 0 / 0, math.huge, -math.huge, 0.99, -0.99 }
    for _, bits in ipairs { 7, 8, 15, 16, 31, 32, 63, 64 } do
      for _, step in ipairs { -2 ^ (bits - 24), -1, -0.5, 0, 0.5, 1 } do
        values[#values + 1], values[#values + 2] = 2 ^ bits + step, -2 ^ bits - step
      end
    end
    for _, from in ipairs { "f64", "f32", "bf16" } do
      local edges = sp.vector(values, "f64"):to(from)
      for to in ("i64 i32 i16 i8 u64 u32 u16 u8"):gmatch "%S+" do
        local singly = {}
        for i, element in ipairs(edges:split(1)) do
          singly[i] = element:to(to)
        end
        expect.same(sp.cat(singly):rep "n -> (7 n)", edges:rep("n -> (7 n)"):to(to), from .. " to " .. to)
      end
    end
  end)

  it("clamp takes either bound alone", function()
    local t = sp.tensor { -2, 0, 2 }
    assert.same({ { -1, 0, 2 }, { -2, 0, 1 } }, { t:clamp(-1):toList(), t:clamp(nil, 1):toList() })
    expect.error("expected a lower bound", function() t:clamp() end)
  end)

  it("a Lua boolean cannot pass for a mask", function()
    local t = sp.tensor { 0, 1 }
    expect.error("where: expected a bool Tensor, got a Lua boolean", function() sp.where(t == 0, t, 1) end)
    expect.error("eq gives a mask", function() t:mul(t == 0) end)
    expect.error("expected a bool condition, got f32", function() sp.where(t, t, 1) end)
  end)

  it("a wrong operand is named", function()
    local t = sp.zeros { 2, 3 }
    expect.error("add: shapes [2,3] and [2] do not broadcast", function() assert(t + sp.zeros { 2 }) end)
    expect.error("mul: expected a Tensor or a number, got a table", function() assert(t * {}) end)
    expect.error("sub: expected a Tensor or a number, got nil", function() t:sub() end)
    expect.error("too many arguments", function() t:add(t, 2) end)
    expect.error("band: expected bool or integer values, got f32", function() t:band(1) end)
  end)
end)

describe("promotion", function()
  local function sumType(a, b) return (a + b):dtype() end
  local function of(dtype, shape) return sp.ones(shape or { 1 }, dtype) end

  it("follows PyTorch's table", function()
    local rows = {
      f64 = "f64 f64 f64 f64 f64 f64 f64 f64 f64 f64",
      f32 = "f64 f32 f32 f32 f32 f32 f32 f32 f32 f32",
      f16 = "f64 f32 f16 f32 f16 f16 f16 f16 f16 f16",
      bf16 = "f64 f32 f32 bf16 bf16 bf16 bf16 bf16 bf16 bf16",
      i64 = "f64 f32 f16 bf16 i64 i64 i64 i64 i64 i64",
      i32 = "f64 f32 f16 bf16 i64 i32 i32 i32 i32 i32",
      i16 = "f64 f32 f16 bf16 i64 i32 i16 i16 i16 i16",
      i8 = "f64 f32 f16 bf16 i64 i32 i16 i8 i16 i8",
      u8 = "f64 f32 f16 bf16 i64 i32 i16 i16 u8 u8",
      bool = "f64 f32 f16 bf16 i64 i32 i16 i8 u8 bool",
    }
    for dtype, row in pairs(rows) do
      local got = {}
      for i, other in ipairs(formats.computing) do
        got[i] = sumType(of(dtype), of(other))
      end
      assert.equal(row, table.concat(got, " "))
    end
  end)

  it("counts a Lua number, or rank 0, only if it is of a higher kind", function()
    assert.same(
      { "f16", "u8", "f32" },
      { sumType(of "f16", 0.1), sumType(of "u8", 300), sumType(of "i64", 0.5) }
    )
    assert.same({ "i64", "f16" }, { sumType(of "bool", 1), sumType(of "f16", of("f64", {})) })
    assert.same({ "f64", "f64" }, { sumType(of "i8", of("f64", {})), sumType(of("f16", {}), of("f64", {})) })
  end)

  it("keeps a Lua number in f32 beside a half, except in a comparison", function()
    assert.equal(formats.round(1e5 / 16, "f16"), (sp.scalar(1 / 16, "f16") * 1e5):item())
    assert.is_true(sp.scalar(0.1, "f16"):eq(0.1):item())
  end)

  it("compares with a Lua integer exactly, even one that the type cannot hold", function()
    local bytes = sp.tensor({ 44, 255 }, "u8")
    assert.same({ true, true }, bytes:lt(300):toList())
    assert.same({ false, false }, bytes:eq(-1):toList())
    assert.same({ 44, 255 }, bytes:clamp(-5, 300):toList())
  end)
end)

describe("a transcendental function", function()
  it("gives a value the same result whatever its neighbours are", function()
    for _, dtype in ipairs { "f32", "f64" } do
      local alone = (sp.arange(4000, dtype) * 0.0137):view { 2000, 2 }
      for _, neighbour in ipairs { 0, 1e3, 1e30, 0 / 0 } do
        local beside = alone:clone()
        beside:select(2, 2):fill_(neighbour)
        for name, operation in pairs(oracle.operations) do
          if operation.inexact and operation.operands == 1 then
            assert.is_true(alone[name](alone):select(2, 1) == alone[name](beside):select(2, 1), name)
          end
        end
      end
    end
  end)
end)
