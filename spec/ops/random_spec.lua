local dense = require "spec.support.dense"
local sp = require "statepack"

local refuses = require("spec.support.expect").refuses

local function at(key, counter)
  return sp.rng(0):load(sp.State { key = sp.vector(key, "i64"), counter = sp.vector(counter, "i64") })
end

local LAST = 0xFFFFFFFF

describe("the generator", function()
  it("gives Philox4x32-10's published answers", function()
    local answers = { -- key, counter and words, from the kat_vectors file of Random123
      { { 0, 0 }, { 0, 0, 0, 0 }, { 0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8 } },
      { { LAST, LAST }, { LAST, LAST, LAST, LAST }, { 0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD } },
      {
        { 0xA4093822, 0x299F31D0 },
        { 0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344 },
        { 0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1 },
      },
    }
    for _, answer in ipairs(answers) do
      local key, counter, words = answer[1], answer[2], answer[3]
      local singles, doubles = at(key, counter):uniform { 4 }, at(key, counter):uniform({ 2 }, "f64")
      for i = 1, 4 do
        assert.equal(math.floor(words[i] / 2 ^ 8) / 2 ^ 24, singles[i])
      end
      for i = 1, 2 do
        assert.equal(words[2 * i] / 2 ^ 32 + math.floor(words[2 * i - 1] / 2 ^ 11) / 2 ^ 53, doubles[i])
      end
      assert.equal(words[1], at(key, counter):random(0, LAST))
      assert.equal(doubles[1], at(key, counter):random())
    end
  end)

  it("uses the seed as its key", function()
    assert.is_true(sp.rng(2 ^ 32 + 5):state() == at({ 5, 1 }, { 0, 0, 0, 0 }):state())
    assert.is_true(sp.rng(-1):state() == at({ LAST, LAST }, { 0, 0, 0, 0 }):state())
    refuses("a seed", sp.rng, 0.5)
  end)

  it("counts through a carry, in vectors as one block at a time", function()
    local start = { LAST - 20, LAST, 7, 0 }
    local whole, single = at({ 1, 2 }, start), at({ 1, 2 }, start)
    local values = whole:uniform({ 300, 2 }, "f64")
    for block = 1, 300 do
      assert.equal(single:random(), values:get(block, 1))
    end
    assert.same({ 279, 0, 8, 0 }, whole:state():get("counter"):toList())
  end)

  it("gives the same bits at any thread count and for any strides", function()
    for _, dtype in ipairs { "f32", "f64", "bf16" } do
      for _, fill in ipairs { "uniform_", "normal_" } do
        local function drawn(threads, tensor)
          return dense.withThreads(threads, function() return tensor[fill](tensor, sp.rng(9), -1, 3) end)
        end
        local expected = drawn(1, sp.zeros({ 301, 333 }, dtype))
        assert.is_true(expected == drawn(3, sp.zeros({ 301, 333 }, dtype)))
        assert.is_true(expected == drawn(2, sp.zeros({ 333, 301 }, dtype):transpose(1, 2)))
        assert.is_true(expected[1]:narrow(1, 1, 5) == drawn(1, sp.zeros({ 5 }, dtype)))
      end
    end
  end)

  it("goes on from a saved state as if it had not stopped", function()
    local rng = sp.rng(4)
    rng:normal { 5 }
    local saved = rng:state()
    local expected = rng:normal { 9 }
    assert.is_true(expected == sp.rng(0):load(saved:to "bf16"):normal { 9 })
    assert.is_true(expected ~= rng:normal { 9 })
  end)

  it("refuses a state that is not one, and stays as it was", function()
    local rng = sp.rng(4)
    local good = sp.rng(5):state()
    refuses("counter", rng.load, rng, good:drop "counter")
    refuses("cannot hold -1", rng.load, rng, good:set("counter", sp.full({ 4 }, -1, "i64")))
    refuses("expected integers", rng.load, rng, good:map(function(x) return x:to "f32" end))
    assert.is_true(rng:state() == sp.rng(4):state())
  end)
end)

describe("distributions", function()
  local N = 40000

  --- Kolmogorov and Smirnov's test at the 0.1% level.
  local function follows(tensor, cdf)
    local values, distance = tensor:toList(), 0
    table.sort(values)
    for i, value in ipairs(values) do
      distance = math.max(distance, math.abs(cdf(value) - i / #values))
    end
    return distance < 1.95 / math.sqrt(#values)
  end

  it("are uniform between the bounds", function()
    for _, dtype in ipairs { "f32", "f64", "f16" } do
      assert.is_true(
        follows(sp.zeros({ N }, dtype):uniform_(sp.rng(1), -2, 6), function(x) return (x + 2) / 8 end)
      )
    end
  end)

  it("never round to a value outside the bounds", function()
    local rng = sp.rng(2)
    assert.equal(1 - 2 ^ -8, rng:uniform({ N }, "bf16"):max())
    for _, dtype in ipairs { "f32", "f16", "bf16" } do
      for _, bounds in ipairs { { 0.1, 0.11 }, { -0.11, -0.1 }, { -1e-6, 0 }, { 256, 258 } } do
        local values = sp.zeros({ N }, dtype):uniform_(rng, bounds[1], bounds[2])
        assert.is_true(values:min() >= bounds[1] and values:max() < bounds[2])
      end
    end
    assert.same({ 3, 3 }, sp.zeros({ 2 }):uniform_(rng, 3, 3):toList())
  end)

  it("are normal by Box and Muller's transform of the uniform values", function()
    local uniform, normal = sp.rng(3):uniform({ 1000 }, "f64"), sp.rng(3):normal({ 1000 }, "f64")
    for i = 1, 1000, 2 do
      local radius, angle = math.sqrt(-2 * math.log(uniform[i] + 2 ^ -53)), 2 * math.pi * uniform[i + 1]
      assert.near(radius * math.cos(angle), normal[i], 1e-13)
      assert.near(radius * math.sin(angle), normal[i + 1], 1e-13)
    end
  end)

  it("are so in f32 too, whose uniform values show 24 of each word's bits", function()
    local uniform, normal = sp.rng(3):uniform { 1000 }, sp.rng(3):normal { 1000 }
    for i = 1, 1000, 2 do
      local radius, angle = math.sqrt(-2 * math.log(uniform[i] + 2 ^ -25)), 2 * math.pi * uniform[i + 1]
      assert.near(radius * math.cos(angle), normal[i], 2e-5)
      assert.near(radius * math.sin(angle), normal[i + 1], 2e-5)
    end
  end)

  it("are the deviates that release 0.1.0 gave, to within rounding", function()
    local released = sp.tensor { -0.9701898, 0.1940190, -1.2356209, 1.9239268, -0.0731815, 0.1391376 }
    assert.is_true(sp.rng(42):normal({ 6 }):allClose(released, { atol = 1e-7, rtol = 5e-7 }))
  end)

  it("have the normal distribution's mean, spread and shape, and independent neighbours", function()
    for _, dtype in ipairs { "f32", "f64", "f16" } do
      local z = (sp.zeros({ N }, dtype):normal_(sp.rng(4), 5, 2):to "f64" - 5) / 2
      assert.is_true(follows((z / math.sqrt(2)):erf(), function(x) return (x + 1) / 2 end))
      assert.near(3, (z ^ 4):mean(), 0.2)
      assert.near(0, z:narrow(1, 1, N - 1):dot(z:narrow(1, 2, N - 1)) / N, 0.02)
    end
  end)

  it("are true with the given probability", function()
    local rng = sp.rng(5)
    local mask = rng:bernoulli({ N }, 0.3)
    assert.equal("bool", mask:dtype())
    assert.near(0.3, mask:sum() / N, 0.01)
    assert.is_true(rng:bernoulli({ N }, 1):all())
    assert.is_false(rng:bernoulli({ N }, 0):any())
    refuses("probability from 0 to 1", rng.bernoulli, rng, { 1 }, 1.5)
  end)

  it("give whole numbers as math.random does", function()
    local rng, counts = sp.rng(6), { 0, 0, 0 }
    for _ = 1, 3000 do
      local face = rng:random(3)
      counts[face] = counts[face] + 1
    end
    for face = 1, 3 do
      assert.near(1000, counts[face], 100)
    end
    assert.equal(-4, rng:random(-4, -4))
    refuses("no integer from 2 to 1", rng.random, rng, 2, 1)
  end)

  it("take their shape and floating type from a tensor", function()
    local rng = sp.rng(7)
    assert.equal("f16", rng:normal(sp.zeros({ 2 }, "f16")):dtype())
    assert.equal("f32", rng:normal(sp.zeros({ 2 }, "i64")):dtype())
    assert.same({}, rng:uniform({}):shape())
    assert.same({ 2, 0 }, rng:bernoulli(sp.zeros { 2, 0 }, 0.5):shape())
  end)
end)

describe("drawing for a container", function()
  local function model()
    local tied = sp.zeros { 3 }
    return sp.State {
      { "w", sp.zeros { 50001 } },
      { "in", tied },
      { "none", sp.zeros { 0 } },
      { "steps", sp.tensor(7, "i64") },
      { "out", tied },
      { "b", sp.zeros({ 30001 }, "f64") },
    }
  end

  it("is drawing for each floating entry in turn, and once for tied ones", function()
    local whole, single, expected = sp.rng(1), sp.rng(1), model()
    for _, name in ipairs { "w", "in", "b" } do
      expected:get(name):normal_(single)
    end
    assert.is_true(expected == dense.withThreads(3, function() return model():normal_(whole) end))
    assert.is_true(whole:state() == single:state())
    assert.is_true(expected:set("steps", sp.tensor(0, "i64")) == sp.rng(1):normal(model()))
  end)

  it("gives a mask for every entry, in the same kind of container", function()
    local masks = sp.rng(1):bernoulli(model():toTensorPack(), 1)
    assert.is_true(masks == model():toTensorPack():map(function(x) return sp.ones(x:shape(), "bool") end))
  end)

  it("neither writes nor moves the generator when it fails", function()
    local rng, state, row = sp.rng(1), model(), sp.zeros { 3 }
    refuses('entry 7 "x"', state.uniform_, state:push(sp.zeros({ 1 }):setFlag_ "readonly", "x"), rng)
    refuses("overlaps", state.uniform_, state:push(row, "x"):push(row:narrow(1, 2, 2), "y"), rng)
    refuses("past the range of f16", state.uniform_, state:push(row:to "f16", "x"), rng, 0, 1e6)
    refuses("lower one first", state.uniform_, state, rng, 2, 1)
    refuses("standard deviation", state.normal_, state, rng, 0, -1)
    refuses("floating type, got i64", row.normal_, state:get "steps", rng)
    refuses("overlaps", row.normal_, row:expand { 2, 3 }, rng)
    assert.is_true(state == model())
    assert.is_true(rng:state() == sp.rng(1):state())
  end)

  it("is allowed in a map callback, but not in a kernel, which would repeat the one draw", function()
    local rng, pack = sp.rng(1), sp.TensorPack { sp.zeros { 2 }, sp.zeros { 2 } }
    assert.is_true(sp.rng(1):normal(pack) == pack:map(function(x) return x + rng:normal(x) end))
    refuses("a random draw", function()
      return sp.kernel(function(x) return x + rng:random() end)(pack)
    end)
  end)
end)
