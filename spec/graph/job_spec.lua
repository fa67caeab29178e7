local expect = require "spec.support.expect"
local sp = require "statepack"

local nn, unpack = sp.nn, table.unpack or unpack
local rng = sp.rng(1)

local function normal(...) return rng:normal { ... } end

--- Runs the shortest slices, with `between` after each, and returns how many there were.
local function finish(job, between)
  local slices = 1
  while not job:run(0) do
    slices = slices + 1
    if between then between() end
  end
  return slices
end

local function indices(size, ...) return (rng:uniform { ... } * size):to "i64" + 1 end

describe("a job has the bits of a whole call, and pauses inside", function()
  local x, wide, image = normal(300, 700), normal(2, 150000), normal(2, 16, 48, 48)
  local heads = normal(2, 300, 32)
  for name, case in pairs {
    ["a product with an epilogue"] = { function(a) return (a:matmul(a:transpose()) + 1):tanh() end, x },
    ["a deep product"] = { function(a) return nn.linear(a, a, a:select(2, 1)):sin() end, wide },
    ["a convolution"] = {
      function(a, w) return nn.conv2d(a, w, nil, { padding = 1 }):relu() end,
      image,
      normal(24, 16, 3, 3),
    },
    ["attention"] = { function(a) return nn.attention(a, a, a, { causal = true }) end, heads },
    ["norms"] = { function(a) return nn.layerNorm(a):exp(), a:softmax(1), a:logSoftmax(2) end, x },
    ["reductions"] = {
      function(a) return a:sum(1), a:std(2), a * a:transpose():mean(), a:argmax(2) end,
      wide,
    },
    ["measures"] = {
      function(a) return a * a:dot(a), a:histogram(9, { min = -1, max = 1 }), a:cumsum(2), a:cumsum(1) end,
      wide,
    },
    ["sorts #large"] = {
      function(a) return a:sort(2), a:topk(5, 2), a:kthValue(70, 2), a * a:kthValue(999) end,
      wide,
    },
    ["joins and copies"] = {
      function(a) return sp.cat({ a, a:flip(1) }, 2), a:transpose():clone(), a:tril() end,
      x,
    },
    ["picks"] = {
      function(a, at) return a:take(1, at), a:clone():put_(1, at, a, { add = true }) end,
      x,
      indices(300, 300),
    },
    ["a long scatter #large"] = {
      function(a, at) return sp.zeros({ 2, 9 }):scatter_(2, at, a, { add = true }) end,
      wide,
      indices(9, 2, 150000),
    },
    ["draws"] = { function(a) return sp.rng(2):normal(a), sp.rng(3):categorical(a) end, x },
    ["transposed operands"] = { function(a) return a:transpose() + a:view(700, 300) end, x },
  } do
    it(name, function()
      local compiled = sp.compile(case[1])
      local expected, outs = { compiled(unpack(case, 2)) }, {}
      for i, result in ipairs(expected) do
        outs[i] = result:clone():fill_(0)
      end
      local steps = select(2, compiled:explain(unpack(case, 2)):gsub("\n", ""))
      assert.is_true(finish(compiled:start(outs, unpack(case, 2))) > steps + 1)
      expect.same(sp.TensorPack(expected), sp.TensorPack(outs))
    end)
  end

  it("a training step", function()
    local start, batch, targets = sp.State { w = normal(200, 700), b = normal(200) }, x, indices(200, 300)
    local gradient = sp.grad(
      function(w) return nn.crossEntropy(nn.linear(batch, w:get "w", w:get "b"), targets) end
    )
    local function learner()
      local opt = sp.optim.adam { lr = 0.01 }
      return sp.compile(function(w)
        local grads, loss = gradient(w)
        opt:step(w, grads:clipNorm_(1))
        return loss
      end)
    end
    local whole, sliced, theirs, ours, loss =
      learner(), learner(), start:clone(), start:clone(), sp.tensor(0, "f64")
    for _ = 1, 3 do
      assert.is_true(finish(sliced:start(loss, ours)) > 20)
      assert.same({ whole(theirs), theirs }, { loss, ours })
    end
  end)
end)

describe("a job", function()
  local square = sp.compile(function(a, scale) return a:matmul(a):flip(1) * scale end)
  local x, y = normal(200, 200), normal(200, 200)

  it("lets other calls and jobs of its function run between slices #large", function()
    local expected, first, second = square(x, 2), x:clone(), sp.zeros({ 200, 200 }, "f64"):transpose()
    local other = square:start(second, y, 3)
    finish(square:start(first, first, 2), function()
      square(y, 5)
      other:run(0)
      square:free()
    end)
    assert.is_true(other:run(math.huge) and other:run(0))
    assert.same({ expected, square(y, 3):to "f64" }, { first, second })
  end)

  it("makes no garbage in its slices", function()
    local tall = sp.ones({ 1 }):expand(2 ^ 30)
    local job = sp.compile(function(a) return a:std(1) end):start(sp.tensor(0), tall)
    expect.noGarbage(function() assert(not job:run(0)) end)
    job:cancel()
  end)

  it("raises once it has been cancelled, has failed, or has lost an argument", function()
    local out, argument = y:clone(), x:clone()
    local job = square:start(out, argument, 2)
    assert.is_false(job:run(0))
    argument:free()
    expect.error("has been freed", function() job:run(1) end)
    job:cancel()
    job:cancel()
    expect.error("cancelled", function() job:run(1) end)

    job = sp.compile(function(a, at) return a:take(1, at) end):start(out[1], x, 201)
    expect.error("out of range", function() job:run(1) end)
    expect.error("has failed", function() job:run(1) end)
    expect.error("destination 1: expected [200,200]", function() square:start(out[1], x, 2) end)
    expect.error("seconds", function() job:run(-1) end)
  end)
end)
