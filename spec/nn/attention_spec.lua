local dense = require "spec.support.dense"
local expect = require "spec.support.expect"
local internal = require("statepack.core").internal
local sp = require "statepack"

local nn, random, refuses = sp.nn, math.random, expect.refuses

local rng = sp.rng(12)

local function pick(list) return list[random(#list)] end

--- Laid out in one of three ways at random.
local function normal(shape, dtype)
  local values, style = rng:normal(shape):to(dtype or "f32"), random(4)
  if style == 1 then return values:transpose(-1, -2):clone():transpose(-1, -2) end
  return style == 2 and sp.stack({ values, values }, -1):select(-1, 2) or values
end

local function expectClose(expected, got)
  local tolerance = got:dtype() == "f64" and 1e-11 or 2e-5
  assert.same(expected:shape(), got:shape())
  assert(got:to("f64"):allClose(expected, { atol = tolerance, rtol = tolerance }))
end

--- The whole matrix of probabilities, in f64.
local function probabilities(q, k, options)
  local queries, keys, mask = q:size(-2), k:size(-2), options.mask
  local scores = q:to("f64"):matmul(k:transpose(-1, -2)) * options.scale
  if mask then scores = scores + (mask:isFloat() and mask or sp.where(mask, 0.0, -math.huge)) end
  local limit = sp.full({ queries, 1 }, options.length or keys, "f64")
  if options.causal then
    limit = (sp.arange(queries, "f64") + 1 + (options.length or queries) - queries):unsqueeze(2)
  end
  local weights = sp.where(sp.arange(keys, "f64"):lt(limit), scores, -math.huge):softmax(-1)
  return sp.where(weights:isNan(), 0.0, weights)
end

--- Returns random q, k, v and options.
local function draw()
  local queries, keys = pick { 1, 2, 5, 17, 64, 70, 140 }, pick { 1, 3, 20, 128, 150, 600, 2100 }
  local d, e, dtype = pick { 1, 7, 16, 40, 270 }, pick { 1, 5, 32, 70 }, pick { "f32", "f32", "f64" }
  local stored = dtype == "f32" and pick { "f32", "f32", "bf16", "f16" } or dtype
  local options = {
    causal = random(2) == 1,
    scale = 1 / math.sqrt(d + 1),
    length = random(3) == 1 and random(0, keys) or nil,
  }
  local mask = normal(pick { { 2, queries, keys }, { 1, keys }, { queries, 1 } }, stored)
  options.mask = pick { false, false, mask, mask:gt(-0.5) } or nil
  return normal({ 2, queries, d }, dtype),
    normal({ 2, keys, d }, stored),
    normal({ 2, keys, e }, stored),
    options
end

describe("attention", function()
  it(
    "agrees with a softmax of all the scores, in the same bits for any strides and threads",
    expect.always(80, function()
      local q, k, v, options = draw()
      local result = dense.withThreads(3, function() return nn.attention(q, k, v, options) end)
      expectClose(probabilities(q, k, options):matmul(v), result)
      options.mask = options.mask and options.mask:clone()
      expect.same(
        result,
        dense.withThreads(1, function() return nn.attention(q:clone(), k:clone(), v:clone(), options) end)
      )
    end)
  )

  it(
    "has the gradients of that softmax",
    expect.always(60, function()
      local q, k, v, options = draw()
      local p, g = probabilities(q, k, options), normal({ 2, q:size(2), v:size(3) }, q:dtype())
      local byProbability = g:to("f64"):matmul(v:transpose(2, 3))
      local byScore = p * (byProbability - (p * byProbability):sum(3):unsqueeze(3))
      local mask, length =
        options.mask and options.mask:expand(p:shape()), options.length and sp.tensor(options.length)
      local out, statistics = internal.attend(q, k, v, mask, length, options.scale, options.causal)
      local function gradients()
        return {
          internal.attendBackward(
            q,
            k,
            v,
            mask,
            length,
            options.scale,
            options.causal,
            g,
            out,
            statistics,
            true
          ),
        }
      end
      local got = dense.withThreads(3, gradients)
      expectClose(byScore:matmul(k) * options.scale, got[1])
      expectClose(byScore:transpose(2, 3):matmul(q) * options.scale, got[2])
      expectClose(p:transpose(2, 3):matmul(g), got[3])
      if mask then expectClose(byScore, got[4]) end
      expect.same(sp.TensorPack(got), sp.TensorPack(dense.withThreads(1, gradients)))
    end)
  )

  it("gives one query against a cache the bits that it gets among all", function()
    local q, k, v = normal { 3, 700, 24 }, normal { 3, 700, 24 }, normal { 3, 700, 9 }
    local all = nn.attention(q, k, v, { causal = true })
    local step = sp.compile(
      function(query, length) return nn.attention(query, k, v, { causal = true, length = length }) end
    )
    for _, at in ipairs { 1, 2, 128, 129, 513, 700 } do
      expect.same(all:narrow(2, at, 1), step(q:narrow(2, at, 1), at))
    end
    expect.same(all:narrow(2, 291, 10), step(q:narrow(2, 291, 10), 300))
    refuses("length: expected an integer from 0 to 700, got 701", step, q:narrow(2, 1, 1), 701)
  end)

  it("reads nothing past the length", function()
    local q, k, v = normal { 9, 4 }, normal { 30, 4 }, normal { 30, 4 }
    k:narrow(1, 12, 19):fill_(0 / 0)
    v:narrow(1, 12, 19):fill_(0 / 0)
    expect.same(
      nn.attention(q, k:narrow(1, 1, 11), v:narrow(1, 1, 11)),
      nn.attention(q, k, v, { length = 11 })
    )
    assert.is_true(nn.attention(q, k, v, { length = 12 }):isNan():all())
  end)

  it("shares each key head among a group of query heads", function()
    for _, queries in ipairs { 1, 5 } do
      local q, k, v = normal { 2, 12, queries, 8 }, normal { 2, 2, 7, 8 }, normal { 1, 2, 7, 3 }
      local function repeated(x) return sp.rep(x, "b h t d -> b (h 6) t d") end
      for _, options in ipairs {
        {},
        { causal = true },
        { causal = true, length = 6, mask = normal { 12, 1, 7 } },
      } do
        local expected = nn.attention(q, repeated(k), repeated(v), options)
        options.grouped = true
        expect.same(expected, nn.attention(q, k, v, options))
      end
    end
  end)

  it("takes empty operands", function()
    local function ones(...) return sp.ones { ... } end
    expect.same(sp.zeros { 5, 3 }, nn.attention(ones(5, 4), ones(0, 4), ones(0, 3)))
    expect.same(ones(1, 3), nn.attention(ones(1, 0), ones(2, 0), ones(2, 3)))
    expect.same(ones(5, 3), nn.attention(ones(5, 0), ones(2, 0), ones(2, 3)))
    assert.same({ 0, 3 }, nn.attention(ones(0, 4), ones(2, 4), ones(2, 3)):shape())
    assert.same({ 5, 0 }, nn.attention(ones(5, 4), ones(2, 4), ones(2, 0)):shape())
  end)

  it("says what is wrong", function()
    local q, k = sp.ones { 6, 2, 4 }, sp.ones { 4, 3, 4 }
    refuses("or {grouped = true} for fewer key heads, got [6,2,4]", nn.attention, q, k, k)
    refuses("a multiple of that in q", nn.attention, q, k, k, { grouped = true })
    refuses("length: expected an integer from 0 to 2, got 1.5", nn.attention, q, q, q, { length = 1.5 })
    refuses("length: expected one number, got f32[2]", nn.attention, q, q, q, { length = sp.ones { 2 } })
    refuses('length: expected a number, got "2"', nn.attention, q, q, q, { length = "2" })
  end)
end)

describe("rope", function()
  it("turns each pair of coordinates by its frequency times the distance from position 1", function()
    local x, positions = normal({ 2, 3, 6 }, "f64"), { 1, 7, 4 }
    for interleaved, partner in pairs { [false] = { 4, 5, 6, 1, 2, 3 }, [true] = { 2, 1, 4, 3, 6, 5 } } do
      local expected = dense.tabulate({ 2, 3, 6 }, function(at)
        local i, j = at[3], partner[at[3]]
        local number = interleaved and math.floor((i - 1) / 2) or (i - 1) % 3
        local angle = (positions[at[2]] - 1) * 50 ^ (-number / 3) * (i < j and -1 or 1)
        return x:get(at[1], at[2], i) * math.cos(angle) + x:get(at[1], at[2], j) * math.sin(angle)
      end)
      expectClose(
        sp.fromList({ 2, 3, 6 }, expected, "f64"),
        nn.rope(x, positions, { base = 50, interleaved = interleaved })
      )
    end
  end)

  it("takes one number as the position of the first row, even at run time", function()
    local x = normal { 2, 3, 8 }
    expect.same(nn.rope(x, sp.vector({ 5, 6, 7 }, "i32")), nn.rope(x, 5))
    local compiled = sp.compile(function(position) return nn.rope(x, position) end)
    for position = 1, 4 do
      expect.same(nn.rope(x, position), compiled(position))
    end
  end)

  it("says what is wrong", function()
    refuses("x: expected an even last size", nn.rope, sp.ones { 2, 3 }, 1)
    refuses(
      "positions: shape [3] does not broadcast to the rows' [2]",
      nn.rope,
      sp.ones { 2, 4 },
      { 1, 2, 3 }
    )
    refuses("positions: expected a number", nn.rope, sp.ones { 2, 4 })
    refuses("base: expected a positive number", nn.rope, sp.ones { 2, 4 }, 1, { base = 0 })
  end)
end)
