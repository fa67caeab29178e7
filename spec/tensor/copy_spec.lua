-- The strided copy behind rearrange, clone and the rest, at sizes that reach each of its methods.
local coordinates = require "spec.support.coordinates"
local sp = require "statepack"

local dtypes = { [1] = "u8", [2] = "i16", [4] = "i32", [8] = "i64" }
local random = coordinates.generator(7)

-- Its length is a prime, so that no stride meets the same bytes again soon.
local noise = {}
for i = 1, 65521 do
  noise[i] = string.char(random(1, 255))
end
noise = table.concat(noise)

local function noisy(count, width)
  local bytes = noise:rep(math.ceil(count * width / #noise)):sub(1, count * width)
  return sp.fromBytes({ count }, bytes, dtypes[width]), bytes
end

local function dense(shape)
  local strides, count = {}, 1
  for d = #shape, 1, -1 do
    strides[d], count = count, count * shape[d]
  end
  return strides, count
end

--- Where element number `i`, from 0 and in row-major order, lies.
local function offset(shape, strides, i)
  local at = 0
  for d = #shape, 1, -1 do
    at, i = at + i % shape[d] * strides[d], math.floor(i / shape[d])
  end
  return at
end

--- Strides in a random order, with gaps here and there, and the number of elements that they span.
local function scattered(shape)
  local order, strides, span = {}, {}, random(1, 6) == 1 and random(2, 5) or 1
  for d = 1, #shape do
    order[d] = d
  end
  for _, d in ipairs(coordinates.shuffled(random, order)) do
    strides[d], span = span, span * shape[d] + (random(1, 6) == 1 and random(1, 3) or 0)
  end
  return strides, span
end

local function randomShape(least, most)
  local sizes = { 2, 2, 3, 3, 4, 5, 7, 9, 16, 17, 31, 32, 67, 128, 251, 1031 }
  while true do
    local shape = {}
    for d = 1, random(1, 6) do
      shape[d] = sizes[random(1, #sizes)]
    end
    local _, count = dense(shape)
    if count >= least and count <= most then return shape, count end
  end
end

describe("a copy", function()
  local identity = sp.rearrange "... -> ..."

  it("goes between any strides, and leaves the gaps alone", function()
    for trial = 1, 120 do
      local width = ({ 1, 2, 4, 8 })[trial % 4 + 1]
      local shape, count = randomShape(trial % 3 * 2000, trial % 10 < 2 and 100000 or 12000)
      local fromStrides, fromSpan = scattered(shape)
      local toStrides, toSpan = scattered(shape)
      if random(1, 6) == 1 then fromStrides[random(1, #shape)] = 0 end
      local source, bytes = noisy(fromSpan, width)
      local target = sp.zeros({ toSpan }, dtypes[width])
      identity:into(
        sp.fromStorage(target:storage(), 1, shape, toStrides),
        sp.fromStorage(source:storage(), 1, shape, fromStrides)
      )

      local expected, zero = {}, ("\0"):rep(width)
      for i = 1, toSpan do
        expected[i] = zero
      end
      for i = 0, count - 1 do
        local at = offset(shape, fromStrides, i) * width
        expected[offset(shape, toStrides, i) + 1] = bytes:sub(at + 1, at + width)
      end
      assert(target:toBytes() == table.concat(expected), "trial " .. trial)
    end
  end)

  it("still works when there is no memory for its buffers", function()
    local view = noisy(300 * 701, 4):view({ 300, 701 }):transpose(1, 2)
    local expected, out = view:clone(), sp.zeros({ 701, 300 }, "i32")
    sp.setMemoryLimit(1)
    local ok, message = pcall(identity.into, identity, out, view)
    sp.setMemoryLimit(nil)
    assert(ok, message)
    assert.is_true(out == expected)
  end)

  -- Past 8 MiB the work is shared among threads and streamed. Samples are checked against the
  -- definition, and the way back, which is cut differently, must restore every byte.
  for _, case in ipairs {
    { "a square of odd sides", 4, { 1531, 1523 }, { 2, 1 } },
    { "colour planes", 1, { 3, 1000003, 3 }, { 1, 3, 2 } },
    { "narrow axes on both sides", 2, { 5, 130003, 7 }, { 3, 2, 1 } },
    { "elements of three bytes", 1, { 1733, 1741, 3 }, { 2, 1, 3 } },
    { "short rows", 8, { 331, 337, 11 }, { 2, 1, 3 } },
    { "a few long rows", 4, { 2, 3, 400009 }, { 2, 1, 3 } },
    { "six axes reversed", 8, { 13, 7, 11, 9, 10, 12 }, { 6, 5, 4, 3, 2, 1 } },
    { "one run", 1, { 9000011 }, { 1 } },
  } do
    it("of many megabytes moves " .. case[1] .. " #large", function()
      local width, shape, order = case[2], case[3], case[4]
      local _, count = dense(shape)
      local source, bytes = noisy(count, width)
      local view = source:view(shape):permute(order)
      local copy = view:clone()
      local copied, sizes, strides = copy:toBytes(), view:shape(), view:strides()
      for sample = 1, 3000 do
        local i = sample == 1 and count - 1 or random(0, count - 1)
        local at = offset(sizes, strides, i) * width
        assert(copied:sub(i * width + 1, (i + 1) * width) == bytes:sub(at + 1, at + width), "element " .. i)
      end
      local back = {}
      for d, old in ipairs(order) do
        back[old] = d
      end
      assert(copy:permute(back):clone():toBytes() == bytes, "the way back")
    end)
  end
end)
