local expect = require "spec.support.expect"
local onnx = require "spec.support.onnx"
local sp = require "statepack"

local refuses = expect.refuses

local rng = sp.rng(3)
local X = { { "x", "f32" } }

local function load(graph) return sp.onnx.decode(onnx.model(graph)) end
local function integers(list) return sp.tensor(list, "i64") end

describe("an ONNX model", function()
  local w, b = rng:normal { 3, 4 }, rng:normal { 3 }
  local layer = {
    inputs = { { "x", "f32", { "batch", 4 } }, { "w", "f32" } },
    weights = { { "w", w } },
    { "Relu", "h", "y" },
    { "Gemm", "x w b", "h", transB = 1 },
    { "Constant", b, "b" },
    outputs = "y",
  }

  it("is a function of its weights and inputs, whatever the order of its nodes", function()
    local model, x = load(layer), rng:normal { 5, 4 }
    assert.same({ { name = "x", shape = { "batch", 4 }, dtype = "f32" } }, model.inputs)
    assert.same({ { name = "y" } }, model.outputs)
    assert.equal(sp.decode(onnx.model(layer)), model.weights)
    expect.same(sp.nn.linear(x, w, b):relu(), model.forward(model.weights, x))
    local other = sp.State { { "b", b * 2 }, { "w", -w } }
    expect.same(sp.nn.linear(x, -w, b * 2):relu(), sp.compile(model.forward)(other, x))
  end)

  it("checks its arguments", function()
    local model, x = load(layer), sp.zeros { 1, 4 }
    local forward, weights = model.forward, model.weights
    expect.error(
      'forward: input 1 "x": expected shape [batch,4], got [4]',
      function() forward(weights, x[1]) end
    )
    refuses("expected f32, got f64", forward, weights, x:to "f64")
    refuses("expected a Tensor, a number or a list, got nil", forward, weights)
    refuses("expected the weights, 1 input", forward, weights, x, x)
    refuses("a State of weights", forward, x)
    refuses('no entry is named "b"', forward, weights:drop "b", x)
    refuses('entry "b": expected shape [3], got [1]', forward, weights:drop("b"):push(sp.zeros { 1 }, "b"), x)
  end)

  it("gives each output memory of its own", function()
    local model = load {
      inputs = X,
      weights = { { "w", sp.ones { 2 } } },
      { "Transpose", "x", "view" },
      { "Shape", "x", "shape" },
      { "Neg", "x", "y" },
      outputs = "x view w shape y y",
    }
    local x = sp.ones { 2 }
    for _ = 1, 2 do
      for i, output in ipairs { model.forward(model.weights, x) } do
        assert.equal(({ 1, 1, 1, 2, -1, -1 })[i], output[1])
        output:fill_(7)
      end
    end
  end)

  it("has the same bits compiled, draws and all, and then makes no garbage", function()
    local model = sp.onnx.decode(onnx.policy())
    local policy = sp.compile(model.forward)
    for _, batch in ipairs { 1, 7, 1 } do
      local image, memory, seeded = rng:normal { batch, 2, 6, 6 }, rng:normal { 1, batch, 5 }, sp.rng(1)
      local outputs = { policy(model.weights, image, memory, seeded) }
      assert.same({ model.forward(model.weights, image, memory, sp.rng(1)) }, outputs)
      assert(outputs[1]:min() >= 0 and outputs[1]:max() <= 2)
      assert(outputs[2] ~= select(2, policy(model.weights, image, memory, seeded)))
      expect.noGarbage(function() policy:into(outputs, model.weights, image, memory, seeded) end)
      refuses("a generator, since the graph draws", model.forward, model.weights, image, memory)
    end
  end)

  it("works out sizes and branches while it is traced", function()
    local model = load {
      inputs = X,
      weights = { { "two", integers { 2 } }, { "flat", integers { -1 } } },
      { "Shape", "x", "rows", ["end"] = 1 },
      { "Equal", "rows two", "isPair" },
      {
        "If",
        "isPair",
        "y",
        then_branch = { { "Reshape", "x flat", "z" }, { "Exp", "z", "e" }, outputs = "e" },
        else_branch = { { "Constant", sp.vector { 3 }, "z" }, { "Mul", "x z", "e" }, outputs = "e" },
      },
      outputs = "y",
    }
    local compiled = sp.compile(model.forward)
    expect.same(sp.ones { 6 }, compiled(model.weights, sp.zeros { 2, 3 }))
    expect.same(sp.full({ 1, 3 }, 6), compiled(model.weights * 2, sp.ones { 1, 3 }))
    local steps = compiled:explain(model.weights, sp.zeros { 2, 3 })
    assert(steps:find "exp" and not steps:find "eq", steps)
  end)

  it("takes an input that decides a shape as a tensor, or when compiled as a list", function()
    local model = load { inputs = { X[1], { "shape", "i64" } }, { "Reshape", "x shape", "y" }, outputs = "y" }
    local x, weights = sp.arange(6), model.weights
    expect.same(x:view(2, 3), model.forward(weights, x, integers { 2, -1 }))
    expect.same(x:view(3, 2), sp.compile(function(y) return model.forward(weights, y, { 3, 2 }) end)(x))
    expect.fails(
      function() sp.compile(model.forward)(weights, x, integers { 2, 3 }) end,
      'Reshape node "y"',
      "as a Lua number or list"
    )
    refuses('forward: Reshape node "y": ', model.forward, weights, x, { 4, 4 })
  end)

  it("takes numbers, and is traced again only for those that decide something", function()
    local model = load {
      inputs = { X[1], { "gain", "f32", { 1 } }, { "axis", "i64" } },
      { "Mul", "x gain", "scaled" },
      { "CumSum", "scaled axis", "y" },
      outputs = "y",
    }
    local x, traces = sp.ones { 3, 4 }, {}
    local compiled = sp.compile(function(...)
      traces[#traces + 1] = true
      return model.forward(...)
    end)
    expect.same((x * 0.3):cumsum(2), compiled(model.weights, x, 0.3, -1))
    local before = #traces
    expect.same((x * 0.7):cumsum(2), compiled(model.weights, x, 0.7, -1))
    assert.equal(before, #traces)
    expect.same((x * 0.7):cumsum(1), compiled(model.weights, x, 0.7, -2))
  end)

  it("keeps a weight a weight where it decides a branch together with an input", function()
    local model = load {
      inputs = X,
      weights = { { "bound", sp.tensor(1) } },
      { "Less", "x bound", "isLow" },
      { "If", "isLow", "y", then_branch = { outputs = "x" }, else_branch = { outputs = "bound" } },
      outputs = "y",
    }
    assert.equal(1, model.forward(model.weights, 2):item())
    assert.equal(2, model.forward(model.weights * 3, 2):item())
  end)

  it("keeps the type and shape that a constant of one value gives", function()
    local function result(operator, constant, x)
      local graph = { { "Constant", constant, "c" }, { operator, "c x", "y" }, outputs = "y" }
      graph.inputs = { { "x", x:dtype() } }
      local model = load(graph)
      return sp.compile(model.forward)(model.weights, x)
    end
    for _, dtype in ipairs { "f16", "f32", "f64" } do
      local constant, x = sp.tensor({ 0.1 }, dtype), rng:normal({ 50 }, dtype)
      expect.same(constant / x, result("Div", constant, x))
      expect.same(constant - x[1], result("Sub", constant, x:select(1, 1)))
      expect.same(x * sp.zeros({ 1 }, dtype):neg(), result("Mul", sp.zeros({}, dtype):neg(), x))
    end
  end)

  it("keeps a mask of infinities through a blend", function()
    local mask = sp.tensor { 0, -math.huge }
    local model = load { inputs = X, weights = { { "mask", mask } }, { "Add", "x mask", "y" }, outputs = "y" }
    expect.same(mask + 1, model.forward(model.weights:lerp(model.weights, 0.3), sp.ones { 2 }))
  end)

  it("trains an exponent that is the net's own, and not one of the program", function()
    local graph = { inputs = X, weights = { { "p", sp.tensor(2) } }, { "Pow", "x p", "y" }, outputs = "y" }
    local model = load(graph)
    assert.equal(9, model.forward(model.weights * 1.5, 3):item())
    graph[2] = { "Constant", sp.tensor(1), "one" }
    model = load(graph)
    assert.near(27, model.forward(model.weights * 1.5, 3):item(), 1e-4)
  end)

  it("refuses attributes and indices that do not fit their operands", function()
    local weights = { { "w", sp.ones { 1, 1, 3 } }, { "at", integers { { 0, 1, 0 } } } }
    for problem, node in pairs {
      ["w: expected shape [1,1,2]"] = { "Conv", "x w", "y", kernel_shape = { 2 } },
      ["num_outputs: expected 2"] = { "Split", "x", "y z", axis = 2, num_outputs = 3 },
      ["out of range"] = { "GatherND", "x at", "y" },
    } do
      local model = load { inputs = X, weights = weights, node, outputs = "y" }
      refuses(problem, model.forward, model.weights, sp.ones { 2, 1, 6 })
    end
  end)
end)

describe("sp.onnx.decode", function()
  it("names all that is missing in one message", function()
    local body = { inputs = X, { "NonZero", "x", "z" }, outputs = "z" }
    refuses(
      'cannot run Cast with to = u32; Conv with 3 dimensions; Loop; NonZero; Pad with mode = "mirror"; '
        .. "Relu with gain; com.example.Relu; opset 7 (the oldest is 9); output 2 of MaxPool; the type u32",
      load,
      {
        opset = 7,
        inputs = { X[1], { "count", "u32" } },
        weights = { { "cube", sp.ones { 1, 1, 2, 2, 2 } } },
        { "Conv", "x cube", "h" },
        { "Loop", "x", "a", body = body },
        { "Relu", "x", "b", domain = "com.example" },
        { "Relu", "x", "c", gain = 1 },
        { "Pad", "x", "d", mode = "mirror" },
        { "Cast", "x", "e", to = 12 },
        { "MaxPool", "x", "f g", kernel_shape = { 2 } },
        outputs = "x",
      }
    )
  end)

  it("refuses a graph that nothing could run", function()
    local loops = { { "Neg", "y", "z" }, outputs = "z" }
    for problem, graph in pairs {
      ['Neg node "y" depends on its own result'] = { { "Neg", "z", "y" }, { "Abs", "y", "z" } },
      ['If node "y" depends on its own result'] = {
        { "If", "x", "y", then_branch = loops, else_branch = loops },
      },
      ['Add node "y" needs the value "z", which nothing defines'] = { { "Add", "x z", "y" } },
      ['an output needs the value "y"'] = {},
      ['the value "y" is defined twice'] = { { "Neg", "x", "y" }, { "Abs", "x", "y" } },
      ['Gemm node "y": y is missing'] = { { "Gemm", "x _ x", "y" } },
      ["too many inputs"] = { { "Neg", "x x", "y" } },
      ["axis is missing"] = { { "Concat", "x x", "y" } },
      ["axis: expected int, got string"] = { { "Softmax", "x", "y", axis = "last" } },
      ["as many outputs as the node"] = { { "If", "x", "y", then_branch = { outputs = "" } } },
    } do
      graph.inputs, graph.outputs = X, "y"
      refuses(problem, load, graph)
    end
    refuses(
      "expected an ONNX model, got a npy file",
      sp.onnx.decode,
      sp.State({ rng:normal { 1 } }):encode { format = "npy" }
    )
    refuses("no options", sp.onnx.decode, onnx.policy(), { dtype = "f16" })
    assert.equal(2, #sp.onnx.decode(onnx.policy(), #onnx.policy()).inputs)
    refuses("cut short", sp.onnx.decode, onnx.policy():sub(1, 300))
  end)

  it("makes no huge constant until it is needed, and then within the memory limit", function()
    local model = load {
      { "Constant", integers { 2 ^ 20, 2 ^ 20 }, "shape" },
      { "ConstantOfShape", "shape", "zeros" },
      { "Exp", "zeros", "y" },
      outputs = "y",
    }
    sp.setMemoryLimit(2 ^ 30)
    finally(function() sp.setMemoryLimit(nil) end)
    expect.fails(function() model.forward(model.weights) end, 'Exp node "y"', "memory")
  end)
end)
