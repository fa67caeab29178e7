local expect = require "spec.support.expect"
local onnx = require "spec.support.onnx"
local sp = require "statepack"

local nn, rng = sp.nn, sp.rng(4)
local unpack = table.unpack or unpack

local NUMBERS = {
  half = 0.5,
  one = 1,
  two = 2,
  three = 3,
  root2 = 1.4142135,
  k = 0.7978846,
  c = 0.044715,
  eps = 2 ^ -10,
  low = -3e38,
}

--- Runs nodes, written as "y = Mul a b", on the inputs x, k, v and mask, compiled.
local function run(lines, ...)
  local graph, tensors = { inputs = {}, outputs = "y", opset = 13 }, { ... }
  for i, tensor in ipairs(tensors) do
    graph.inputs[i] = { ({ "x", "keys", "v", "mask" })[i], tensor:dtype() }
  end
  for name, number in pairs(NUMBERS) do
    graph[#graph + 1] = { "Constant", sp.tensor(number), name }
  end
  for output, operator, inputs, axis in lines:gmatch "(%w+) = (%w+) ([%w ]+)@?(%d?)" do
    local node = { operator, inputs, output }
    if operator == "ReduceMean" then node.axes = { tonumber(axis) or -1 } end
    if operator == "Softmax" then node.axis = tonumber(axis) end
    graph[#graph + 1] = node
  end
  local model = sp.onnx.decode(onnx.model(graph))
  return sp.compile(model.forward)(model.weights, unpack(tensors))
end

local function expectClose(expected, got) assert(got:allClose(expected, { atol = 1e-5 }), tostring(got)) end

-- The layers round otherwise than their parts do, so equal bits show that the layer ran.
describe("an exporter's spelling", function()
  local x = rng:normal { 3, 17, 19 }

  it("of GELU or SiLU runs as that function", function()
    local erf = "a = Div x root2; b = Erf a; s = Add b one;"
    expect.same(x:gelu(), run(erf .. "p = Mul x s; y = Mul p half", x))
    expect.same(x:gelu(), run(erf .. "p = Mul half s; y = Mul x p", x))
    local tanh = "a = Pow x three; b = Mul a c; d = Add x b; e = Mul d k; t = Tanh e; s = Add one t;"
    expect.same(x:gelu { tanh = true }, run(tanh .. "p = Mul x half; y = Mul p s", x))
    expect.same(x:silu(), run("s = Sigmoid x; y = Mul x s", x))
    expectClose(x:gelu() * 4, run(erf .. "p = Mul x s; y = Mul p two", x))
  end)

  it("of a norm runs as that layer", function()
    local options = { eps = NUMBERS.eps }
    local layerNorm =
      "m = ReduceMean x@%s; d = Sub x m; s = Pow d two; w = ReduceMean s@%s; e = Add w eps; r = Sqrt e; y = Div d r"
    expect.same(nn.layerNorm(x, options), run(layerNorm:format("", ""), x))
    expect.same(nn.layerNorm(x:transpose(2, 3), options):transpose(2, 3), run(layerNorm:format(1, 1), x))
    expectClose(nn.rmsNorm(x - x:mean(2, { keepDim = true }), options), run(layerNorm:format(1, ""), x))
    local rmsNorm = "s = Mul x x; w = ReduceMean s; e = Add w eps; r = Sqrt e; i = Div one r; y = Mul x i"
    expect.same(nn.rmsNorm(x, options), run(rmsNorm, x))
  end)

  describe("of attention", function()
    local keys, v, bias = rng:normal { 3, 19, 23 }, rng:normal { 3, 23, 5 }, rng:normal { 17, 23 }
    local function attention(scale, mask)
      return nn.attention(x, keys:transpose(2, 3), v, { scale = scale, mask = mask })
    end
    local ending = "p = Softmax m; y = MatMul p v"

    it("runs as that layer", function()
      expect.same(
        attention(1 / 3, bias),
        run("d = MatMul x keys; s = Div d three; m = Add s mask;" .. ending, x, keys, v, bias)
      )
      expect.same(
        attention(0.25),
        run("a = Mul x half; b = Mul half keys; m = MatMul a b;" .. ending, x, keys, v)
      )
      local seen = bias:gt(1)
      local hiding = "d = MatMul x keys; m = Where mask d low;" .. ending
      expect.same(attention(1, sp.where(seen, 0.0, NUMBERS.low)), run(hiding, x, keys, v, seen))
    end)

    it("does so through casts, and where PyTorch guards against NaN", function()
      local model = sp.onnx.decode(onnx.model {
        inputs = { { "x", "f32" }, { "keys", "f32" }, { "v", "f32" } },
        { "Constant", sp.vector { 0 }, "zero" },
        { "MatMul", "x keys", "d" },
        { "Cast", "d", "wide", to = 1 },
        { "Softmax", "wide", "p" },
        { "IsNaN", "p", "blind" },
        { "Where", "blind zero p", "safe" },
        { "Cast", "safe", "narrow", to = 1 },
        { "MatMul", "narrow v", "y" },
        outputs = "y",
      })
      expect.same(attention(1), model.forward(model.weights, x, keys, v))
    end)

    it("keeps a scale that is a weight a weight", function()
      local model = sp.onnx.decode(onnx.model {
        inputs = { { "x", "f32" }, { "keys", "f32" }, { "v", "f32" } },
        weights = { { "heat", sp.tensor(2) } },
        { "MatMul", "x keys", "d" },
        { "Div", "d heat", "s" },
        { "Softmax", "s", "p" },
        { "MatMul", "p v", "y" },
        outputs = "y",
      })
      expect.same(attention(0.25), model.forward(model.weights * 2, x, keys, v))
    end)

    it("is computed as it is spelt where it only looks like that layer", function()
      local scores, wide = x:matmul(keys), rng:normal { 2, 1, 1, 23 }
      expect.same(
        scores:softmax(2):matmul(v),
        run("m = MatMul x keys; p = Softmax m@1; y = MatMul p v", x, keys, v)
      )
      local biased = "d = MatMul x keys; m = Add d mask;" .. ending
      expect.same((scores + wide):softmax(-1):matmul(v), run(biased, x, keys, v, wide))
    end)
  end)
end)
