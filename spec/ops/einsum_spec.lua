local dense = require "spec.support.dense"
local expect = require "spec.support.expect"
local sp = require "statepack"

local unpack = table.unpack or unpack

local function words(text)
  local list = {}
  for word in text:gmatch "%S+" do
    list[#list + 1] = word
  end
  return list
end

local function lookUp(axes, values)
  local list = {}
  for i, axis in ipairs(axes) do
    list[i] = values[axis]
  end
  return list
end

--- Random operands for a pattern without "...", and what plain loops make of them.
local function trial(pattern, sizes)
  local left, right = pattern:match "(.*)->(.*)"
  local tensors, factors, summed, seen = {}, {}, {}, {}
  for _, axis in ipairs(words(right)) do
    seen[axis] = true
  end
  for term in (left .. ","):gmatch "([^,]*)," do
    local axes = words(term)
    tensors[#tensors + 1] = dense.random(lookUp(axes, sizes), "f64")
    factors[#tensors] = { axes = axes, read = dense.reader(tensors[#tensors]) }
    for _, axis in ipairs(axes) do
      summed[#summed + 1], seen[axis] = not seen[axis] and axis or nil, true
    end
  end
  local shape = lookUp(words(right), sizes)
  local values = dense.tabulate(shape, function(outer)
    local at, sum = {}, 0
    for i, axis in ipairs(words(right)) do
      at[axis] = outer[i]
    end
    dense.tabulate(lookUp(summed, sizes), function(inner)
      for i, axis in ipairs(summed) do
        at[axis] = inner[i]
      end
      local product = 1
      for _, factor in ipairs(factors) do
        product = product * factor.read(lookUp(factor.axes, at))
      end
      sum = sum + product
    end)
    return sum
  end)
  return tensors, sp.fromList(shape, values, "f64")
end

describe("einsum", function()
  before_each(function() math.randomseed(6) end)

  -- stylua: ignore
  for _, pattern in ipairs {
    "i j -> j i", "i j -> i j", "i j k -> j", "i j ->", " ->", "i i -> i", "i j i i -> j i", "i i ->",
    "i, i ->", "i, j -> j i", "i j, i j -> i j", "i j, j k -> i k", "i j, j k -> k i", "i j, k j -> i", ", i -> i",
    "b i k, b j k -> i b j", "i b k j, j k b l -> l b i", "i j, j k, k l -> i l", "i j, j, i j -> j", "i i j, j k k -> i k",
  } do
    it(("agrees with plain loops on %q"):format(pattern), function()
      for round = 1, 6 do
        local sizes = {}
        for _, axis in ipairs(words "b i j k l") do
          sizes[axis] = math.random(round == 1 and 0 or 1, 3)
        end
        local arguments, expected = trial(pattern, sizes)
        arguments[#arguments + 1] = pattern
        local result = sp.einsum(unpack(arguments))
        expect.same(expected, result)
        assert.is_true(result:isContiguous())
      end
    end)
  end

  it("broadcasts the dimensions of ... and sizes of 1", function()
    local a, b = dense.random({ 2, 1, 3, 4 }, "f32"), dense.random({ 5, 4, 2 }, "f32")
    expect.same(a:matmul(b), sp.einsum(a, b, "... row inner, ... inner column -> ... row column"))
    expect.same(a:sum(1):sum(1), sp.einsum(a, "... i j -> i j"))
    expect.same(sp.vector { 12 }, sp.einsum(sp.matrix { { 2 } }, sp.vector { 1, 2, 3 }, "i k, k -> i"))
  end)

  it("returns new memory, even where nothing is computed", function()
    local t = sp.ones { 2 }
    sp.einsum(t, "i -> i"):fill_(5)
    expect.same(sp.ones { 2 }, t)
  end)

  it("says what is wrong", function()
    local t = sp.ones { 2, 3 }
    expect.error(
      'einsum: axis "j" has size 2 in tensor 2, but 3 before',
      function() local _ = sp.einsum(t, t, "i j, j k -> i k") end
    )
    for text, arguments in pairs {
      ["a pattern as the last argument, got a Tensor"] = { "i j -> i", t },
      ["expected a Tensor, got 3"] = { 3, "->" },
      ['has no "->"'] = { t, "i j" },
      ["is for 2 tensors, got 1"] = { t, "i j, j -> i" },
      ['tensor 1 has shape [2,3], which "ij" does not fit'] = { t, "ij -> ij" },
      ['axis "i" has size 3'] = { t, "i i -> i" },
      ['axis "k" is only on the right'] = { t, "i j -> k" },
      ["appears twice on the right"] = { t, "i j -> i i" },
      ["parentheses"] = { t, "i j -> (i j)" },
      ['"2" is not the name of an axis'] = { t, "2 j -> j" },
      ["only once"] = { t, "... ... ->" },
    } do
      expect.refuses(text, sp.einsum, unpack(arguments))
    end
  end)
end)
