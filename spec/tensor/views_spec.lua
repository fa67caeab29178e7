local dense = require "spec.support.dense"
local expect = require "spec.support.expect"
local generate = require "spec.support.generate"
local oracle = require "spec.support.oracle"
local sp = require "statepack"
local views = require "spec.support.oracle_views"

local unpack = table.unpack or unpack

local function listOf(length, draw)
  local list = {}
  for i = 1, length do
    list[i] = draw()
  end
  return list
end

local function shuffled(list)
  for i = #list, 2, -1 do
    local j = math.random(i)
    list[i], list[j] = list[j], list[i]
  end
  return list
end

local function numbered(shape) return sp.arange(dense.count(shape), "i32"):view(shape) end

describe("a view", function()
  local function small() return math.random(-3, 4) end

  -- Mostly valid, and otherwise just outside what is.
  local function randomCall(shape)
    local function dimension() return math.random(-#shape - 1, #shape + 1) end
    local order, wider = {}, { math.random(-1, 2) }
    for d, size in ipairs(shape) do
      order[d] = math.random(12) == 1 and small() or d
      wider[d + 1] = math.random(size == 1 and 1 or 6) == 1 and small() or size
    end
    return unpack(generate.pick {
      { "narrow", dimension(), small(), small() },
      { "select", dimension(), small() },
      { "transpose", dimension(), dimension() },
      { "permute", shuffled(order) },
      { "unfold", dimension(), small(), small() },
      { "expand", wider },
      { "reshape", shuffled { -1, small(), math.random(2) } },
      { "reshape", shuffled { unpack(shape) } },
      { "flatten" },
      { "squeeze", math.random(2) == 1 and dimension() or nil },
      { "unsqueeze", dimension() },
    })
  end

  local function step(tensor, model, name, ...)
    local expected, ok, got = views[name](model, ...), pcall(tensor[name], tensor, ...)
    assert(ok == not not expected, name .. " of " .. tensor:sizeDesc() .. ": " .. (ok and "accepted" or got))
    if not ok then return tensor, model end
    expect.model(expected, got, name)
    local shares = got:storage() == tensor:storage()
    assert(shares or name == "reshape" or name == "flatten", name .. " copied")
    if name == "reshape" then
      assert(pcall(tensor.view, tensor, ...) == shares, "view and reshape disagree")
    end
    return got, expected
  end

  it(
    "has the elements that its definition gives, through any chain",
    expect.always(400, function()
      local tensor = numbered(generate.shape(4))
      local model = oracle.of(tensor)
      for _ = 1, 12 do
        if tensor:nElement() < 300 then
          tensor, model = step(tensor, model, randomCall(model.shape))
        end
      end
    end)
  )

  it("shares writes with its base", function()
    local t = sp.zeros { 3, 4 }
    t:transpose(1, 2):narrow(1, 2, 2):select(2, -1):fill_(1)
    t:alias():set_(1, 1, 2)
    assert.same({ { 2, 0, 0, 0 }, { 0, 0, 0, 0 }, { 0, 1, 1, 0 } }, t:toTable())
  end)

  it("is copied by reshape, flatten and contiguous only if it must be", function()
    local t = numbered { 2, 3, 4 }
    local inner, turned = t:narrow(3, 1, 2), t:transpose(1, 3)
    for _, same in ipairs { t:flatten(), t:contiguous(), inner:reshape { 6, 2 }, turned:reshape { 2, 2, 3, 2 } } do
      assert.is_true(same:storage() == t:storage())
    end
    for _, copy in ipairs { inner:flatten(), inner:contiguous(), turned:reshape { 4, 6 } } do
      assert.is_true(copy:isContiguous() and copy:storage() ~= t:storage())
    end
    expect.error("use reshape", function() inner:view { 12 } end)
  end)

  it("comes in lists from split, chunk and broadcast", function()
    local t = numbered { 2, 5 }
    local function firstRows(pieces)
      local rows = {}
      for i, piece in ipairs(pieces) do
        assert.is_true(piece:storage() == t:storage())
        rows[i] = piece[1]:toList()
      end
      return rows
    end
    assert.same({ { 0, 1 }, {}, { 2, 3, 4 } }, firstRows(t:split({ 2, 0, 3 }, 2)))
    assert.same({ { 0, 1 }, { 2, 3 }, { 4 } }, firstRows(t:split(2, -1)))
    assert.same({ { 0, 1 }, { 2, 3 }, { 4 } }, firstRows(t:chunk(4, 2)))
    assert.same({ { 0, 1, 2, 3, 4 }, { 5, 6, 7, 8, 9 } }, firstRows(t:chunk(2)))
    assert.same({ { 1, 1, 1, 1, 1 }, { 5, 6, 7, 8, 9 } }, firstRows(sp.broadcast { t:narrow(2, 2, 1), t[2] }))
    expect.error("add up to 5 for dimension 2 of shape [2,5], got 4", function() t:split({ 2, 2 }, 2) end)
    expect.error("at least 1 chunk", function() t:chunk(0) end)
    expect.error("past the limit", function() sp.scalar(1):expand({ 2 ^ 40 }):split(1) end)
    expect.error("shapes [2,5] and [2] do not broadcast", function() sp.broadcast { t, sp.ones { 2 } } end)
  end)
end)

describe("a view or resize with any arguments", function()
  local EXTREMES =
    { 2 ^ 31, 2 ^ 32 + 1, 2 ^ 47, 2 ^ 48, 2 ^ 48 + 1, 2 ^ 61, 2 ^ 62, 2 ^ 63, 1 / 0, 0 / 0, 0.5 }
  EXTREMES[#EXTREMES + 1] = math.maxinteger

  local function number()
    if math.random(4) > 1 then return math.random(-1, 3) end
    return math.random(3) == 1 and -generate.pick(EXTREMES) - math.random(0, 1) or generate.pick(EXTREMES)
  end

  local function randomCall(tensor)
    local rank = math.random(2) == 1 and tensor:nDimension() or math.random(0, 3)
    local shape, strides = listOf(rank, number), listOf(rank, number)
    return generate.pick {
      { "narrow", number(), number(), number() },
      { "select", number(), number() },
      { "transpose", number(), number() },
      { "unfold", number(), number(), number() },
      { generate.pick { "permute", "expand", "view", "reshape", "resize_" }, shape },
      { "expand", { number(), unpack(tensor:shape()) } },
      { generate.pick { "squeeze", "squeeze_", "unsqueeze", "unsqueeze_" }, number() },
      { "resize_", shape, strides },
      { "setStorage_", tensor:storage(), number(), shape, strides },
      { "setStorage_", tensor:storage(), 1, shape, strides },
      { "split", shape, number() },
      { "chunk", math.random(-1, 3), number() },
    }
  end

  local function geometry(tensor)
    return ("%s %s %d"):format(tensor:sizeDesc(), table.concat(tensor:strides(), " "), tensor:storageOffset())
  end

  local function checkInside(tensor)
    if tensor:nElement() == 0 then return end
    local last, corner = tensor:storageOffset() * 1.0, {}
    for d, size in ipairs(tensor:shape()) do
      assert(size > 0 and tensor:stride(d) >= 0, geometry(tensor))
      last, corner[d] = last + (size - 1.0) * tensor:stride(d), -1
    end
    assert(tensor:storageOffset() >= 1 and last <= #tensor:storage(), geometry(tensor))
    assert(tensor:get(unpack(corner)) == tensor:storage()[last], geometry(tensor))
  end

  setup(function()
    collectgarbage()
    sp.setMemoryLimit(sp.memory().used + 2 ^ 26)
  end)
  teardown(function() sp.setMemoryLimit(nil) end)

  it(
    "stays inside its storage, or raises and leaves the tensor as it was",
    expect.always(300, function()
      local tensor = numbered(generate.shape())
      for _ = 1, 40 do
        local call, before, storage = randomCall(tensor), geometry(tensor), tensor:storage()
        local ok, result = pcall(tensor[call[1]], tensor, unpack(call, 2))
        if ok then
          for _, view in ipairs(type(result) == "table" and result or { result }) do
            checkInside(view)
            tensor = view
          end
        else
          assert(result:find(call[1] .. ": ", 1, true), result)
          assert(geometry(tensor) == before and tensor:storage() == storage, result)
        end
      end
    end)
  )
end)
