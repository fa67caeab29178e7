local expect = require("spec.support.expect")
local coordinates = require "spec.support.coordinates"
local sp = require "statepack"

local function counting(shape)
  local count = 1
  for _, size in ipairs(shape) do
    count = count * size
  end
  return sp.arange(count, "f32"):view(shape)
end

local function failure(f, ...)
  local ok, message = pcall(f, ...)
  assert.is_false(ok)
  return message
end

describe("a random pattern", function()
  local dtypes = { "u8", "bf16", "f32", "i64" }

  -- The lengths differ, since equal ones would hide a wrong order.
  local function draw(random)
    local sizes = coordinates.shuffled(random, { 1, 2, 3, 4, 5, 7, random(1, 8) == 1 and 0 or 6 })
    local axes, lengths = {}, {}
    for i = 1, random(0, 5) do
      axes[i] = ("abcde"):sub(i, i)
      lengths[axes[i]] = sizes[i]
    end
    return axes, lengths
  end

  local function some(random, axes)
    local list = coordinates.shuffled(random, axes)
    for _ = 1, random(0, #list) do
      table.remove(list)
    end
    return list
  end

  -- Half of the inputs lie in memory in another order than their shape's.
  local function input(random, side, lengths, dtype)
    local shape, count = coordinates.shape(side, lengths)
    local values = {}
    for i = 1, count do
      values[i] = random(0, 255)
    end
    local t = sp.fromList(shape, values, dtype)
    if #shape > 1 and random(0, 1) == 1 then t = t:transpose(1, -1):clone():transpose(1, -1) end
    return t, values
  end

  local function gives(result, side, lengths, values, pattern)
    assert.is_true(result:isContiguous(), pattern)
    assert.is_true(result == sp.fromList(coordinates.shape(side, lengths), values, result:dtype()), pattern)
  end

  it("rearranges to its coordinate denotation, and its inverse goes back", function()
    local random = coordinates.generator(1)
    for trial = 1, 400 do
      local axes, lengths = draw(random)
      local left = coordinates.group(random, axes)
      local right = coordinates.group(random, coordinates.shuffled(random, axes))
      local pattern = coordinates.text(left, right)
      local t, values = input(random, left, lengths, dtypes[trial % 4 + 1])
      local result = sp.rearrange(t, pattern, lengths)
      gives(result, right, lengths, coordinates.denote(left, right, lengths, values), pattern)
      assert.equal(t:dtype(), result:dtype())
      assert.equal(t:nElement(), result:nElement())

      local plan = sp.rearrange(pattern, lengths)
      assert.same(result:shape(), plan:outputShape(t:shape()))
      assert.is_true(plan(t) == result, pattern)
      assert.is_true(plan:into(sp.zeros(result:shape(), t:dtype()), t) == result, pattern)
      assert.is_true(plan:inverse(t:shape())(result) == t, pattern)
    end
  end)

  it("repeats to its coordinate denotation", function()
    local random = coordinates.generator(2)
    for trial = 1, 200 do
      local axes, lengths = draw(random)
      local left, right = coordinates.group(random, some(random, axes)), coordinates.group(random, axes)
      local pattern = coordinates.text(left, right)
      local t, values = input(random, left, lengths, dtypes[trial % 4 + 1])
      gives(
        sp.rep(t, pattern, lengths),
        right,
        lengths,
        coordinates.denote(left, right, lengths, values),
        pattern
      )
    end
  end)

  it("reduces to its coordinate denotation", function()
    local random = coordinates.generator(3)
    local ops = { sum = function(a, b) return a + b end, min = math.min, max = math.max }
    for _ = 1, 200 do
      local axes, lengths = draw(random)
      local left, right = coordinates.group(random, axes), coordinates.group(random, some(random, axes))
      local pattern = coordinates.text(left, right)
      local t, values = input(random, left, lengths, "f32")
      for op, combine in pairs(#values > 0 and ops or {}) do
        local expected = coordinates.denote(left, right, lengths, values, combine)
        gives(sp.reduce(t, pattern, op, lengths), right, lengths, expected, pattern)
      end
    end
  end)
end)

describe("rearrange", function()
  it("reads the whole language", function()
    for _, case in ipairs {
      { "b t (h d) -> b h t d", { 2, 5, 12 }, { 2, 3, 5, 4 }, { h = 3 } },
      { "b t (h d) -> b h t d", { 2, 5, 12 }, { 2, 6, 5, 2 }, { h = 12 / 2 } },
      { "a ... b -> b ... a", { 2, 3, 4, 5 }, { 5, 3, 4, 2 } },
      { "a ... -> (...) a", { 2, 3, 4 }, { 12, 2 } },
      { "a ... -> (...) a", { 2 }, { 1, 2 } },
      { "a … -> … a", { 2, 3 }, { 3, 2 } },
      { "1 a () -> a (1 1) 1", { 1, 3, 1 }, { 3, 1, 1 } },
      { "  (a)(b)->(b)a ", { 2, 3 }, { 3, 2 } },
      { "->", {}, {} },
      { "(höhe 幅) α_1 -> 幅 α_1 höhe", { 6, 4 }, { 3, 4, 2 }, { ["höhe"] = 2 } },
      { "(a b) c -> c b a", { 0, 3 }, { 3, 0, 2 }, { a = 2 } },
    } do
      assert.same(case[3], sp.rearrange(sp.zeros(case[2]), case[1], case[4]):shape())
    end
  end)

  it("is a method, as its relatives are", function()
    local t = counting { 2, 3 }
    assert.same({ 0, 3, 1, 4, 2, 5 }, t:rearrange("a b -> (b a)"):toList())
    assert.same({ 3, 12 }, t:reduce("a b -> a", "sum"):toList())
    assert.same({ 2, 6 }, t:rep("a b -> a (b 2)"):shape())
    assert.same({ a = 2, b = 3 }, t:parseShape "a b")
  end)

  it("stacks a list", function()
    local list = { sp.vector { 1, 2, 3 }, sp.vector { 4, 5, 6 } }
    assert.same({ 1, 4, 2, 5, 3, 6 }, sp.rearrange(list, "n i -> (i n)"):toList())
    assert.same({ 1, 2, 3, 4, 5, 6 }, sp.rearrange "n i -> (n i)"(list):toList())
    assert.same({ 2.5, 3.5, 4.5 }, sp.reduce(list, "n i -> i", "mean"):toList())
    assert.matches("empty list", failure(sp.rearrange, {}, "n -> n"))
    assert.matches("%[3%]", failure(sp.rearrange, { list[1], sp.zeros { 2 } }, "n i -> i n"))
  end)

  it("shares memory only with a contiguous input whose axes keep their order", function()
    local function shares(t, f, ...)
      f(t, ...):fill_(-1)
      return t:toList()[1] == -1
    end
    assert.is_true(shares(counting { 2, 6 }, sp.rearrange, "a (b c) -> (a b) 1 c", { b = 2 }))
    assert.is_false(shares(counting { 2, 6 }, sp.rearrange, "a b -> b a"))
    assert.is_false(shares(counting { 1, 6 }, sp.rearrange, "a b -> b a"))
    assert.is_false(shares(counting({ 2, 6 }):narrow(2, 1, 3), sp.rearrange, "a b -> a b"))
    assert.is_false(shares(counting { 2, 6 }, sp.rep, "a b -> a b"))
    assert.is_false(shares(counting { 2, 6 }, sp.reduce, "a b -> a b", "sum"))
    local frozen = counting({ 2, 3 }):setFlag_ "readonly"
    assert.matches("read%-only", failure(shares, frozen, sp.rearrange, "a b -> (a b)"))
  end)

  it(
    "moves types that do not compute",
    function()
      assert.equal("adbecf", sp.fromBytes({ 2, 3 }, "abcdef", "f8_e8m0"):rearrange("a b -> b a"):toBytes())
    end
  )

  it("takes 32 axes, and refuses more", function()
    local names, reversed, shape = {}, {}, {}
    for i = 1, 32 do
      names[i], reversed[33 - i], shape[i] = "x" .. i, "x" .. i, i % 4 == 0 and 2 or 1
    end
    local left, t = table.concat(names, " "), counting(shape)
    local result = t:rearrange(left .. " -> (" .. table.concat(reversed, " ") .. ")")
    assert.same({ 0, 128, 64, 192 }, result:narrow(1, 1, 4):toList())
    assert.matches("at most 32 axes", failure(sp.rearrange, "(" .. left .. " y) -> y"))
    assert.matches("at most 32 axes", failure(sp.rearrange, t, "(a b) ... -> a b ...", { a = 1 }))
    assert.matches("at most 32 dimensions", failure(sp.rearrange, t, "... -> ... 1"))
    assert.matches("at most 32 dimensions", failure(sp.rearrange, "-> " .. ("1 "):rep(40)))
    assert.matches("at most 4096 bytes", failure(sp.rearrange, t, (" "):rep(5000)))
  end)

  it("plans a pattern anew for other lengths or another shape, and after a failure", function()
    local function shapeOf(size, h) return sp.zeros({ size }):rearrange("(h d) -> d h", { h = h }):shape() end
    assert.same(
      { { 3, 2 }, { 3, 2 }, { 2, 3 }, { 4, 3 } },
      { shapeOf(6, 2), shapeOf(6, 2), shapeOf(6, 3), shapeOf(12, 3) }
    )
    for _ = 1, 2 do
      expect.refuses("expected a multiple of 3, got 7", shapeOf, 7, 3)
    end
    expect.refuses("cannot infer both", shapeOf, 12)
    assert.same({ 4, 3 }, shapeOf(12, 3))
  end)

  it("keeps a bounded number of patterns", function()
    local t = counting { 2, 3 }
    local function heapAfter(first, last)
      for i = first, last do
        assert(t:rearrange(("a%d b -> b a%d"):format(i, i)):size(1) == 3)
      end
      collectgarbage()
      collectgarbage()
      return collectgarbage "count"
    end
    local before = heapAfter(1, 512)
    assert.is_true(heapAfter(513, 512 * 9) - before < 1000)
  end)
end)

describe("a faulty pattern", function()
  it("is shown with a caret, and with the input's shape", function()
    local message = failure(sp.rearrange, sp.zeros { 2, 10 }, "b (h d) -> b h d", { h = 3 })
    assert.equal(
      "rearrange: dimension 2: expected a multiple of 3, got 10\n  b (h d) -> b h d\n    ^\n  input shape [2,10]",
      message:match "rearrange:.*"
    )
  end)

  -- Each pattern is written with a bar where the caret belongs.
  for _, case in ipairs {
    { "(a |b) -> a b", { 0 }, 'cannot infer "b"', { a = 0 } },
    { "(c |c 4) -> c c 4", { 16 }, "a name of its own" },
    { "(c |4) -> c 4", { 16 }, "name the axis" },
    { "b -> |a b", { 3 }, "write 1 for a new axis of length 1, or use sp.rep", { a = 1 } },
    { "a -> a |...", { 3 }, "on the right side but not on the left" },
    { "a |... -> a", { 3 }, "not on the right side" },
    { "a |b -> a", { 3, 1 }, "use sp.reduce" },
    { "(a |b) -> a b", { 6 }, 'cannot infer both "a" and "b"' },
    { "a b |c -> c b a", { 2, 3 }, "expected 3 dimensions, got 2" },
    { "a |b ... -> ... a b", { 2 }, "expected at least 2 dimensions, got 1" },
    { "a |1 -> a", { 2, 3 }, "dimension 2: expected size 1, got 3" },
    { "|a -> a", { 2 }, "expected size 5, got 2", { a = 5 } },
    { "(|a b) -> a b", { 2 }, "from 0 to 2^48", { a = -1 } },
    { "|(a b c) -> a b c", { 0 }, "more than 2^48", { a = 2 ^ 40, b = 2 ^ 40 } },
    { "(a |...) -> a ...", { 2 }, "cannot be in parentheses" },
    { "... |... -> ...", { 2 }, "only one" },
    { "|a... -> a", { 2 }, "set apart from names" },
    { "(a |(b)) -> a b", { 2 }, "nested" },
    { "|(a -> a", { 2 }, "not closed" },
    { "a|) -> a", { 2 }, 'has no "("' },
    { "a b|", { 2, 3 }, 'expected "->"' },
    { "a -> a |-> a", { 2 }, 'only one "->"' },
    { "a|, b -> b a", { 2, 3 }, 'unexpected character ","' },
    { "é |→ é", { 2 }, 'unexpected character "→"' },
    { "a |\255 -> a", { 2 }, "not UTF-8" },
    { "a|\0 -> a", { 2 }, "unexpected character" },
    { "|_a -> _a", { 2 }, "underscore" },
    { "|2a -> 2a", { 2 }, "starts with a digit" },
    { "a -> a |0", { 2 }, "from 1 to 2^48" },
  } do
    it("fails with: " .. case[3], function()
      local before, after = case[1]:match "^(.-)|(.*)$"
      local t = sp.zeros(case[2])
      local message = failure(sp.rearrange, t, before .. after, case[4])
      assert.matches(case[3], message, 1, true)
      local column = #before:gsub("[\128-\191]", "")
      local tail = "\n  " .. (" "):rep(column) .. "^\n  input shape [" .. table.concat(case[2], ",") .. "]"
      assert.equal(tail, message:sub(-#tail))
    end)
  end

  it("keeps its caret in sight when it is long", function()
    local message = failure(sp.rearrange, "a" .. (" "):rep(3000) .. "?" .. (" "):rep(900) .. "-> a")
    local shown, caret = message:match "\n(.-)\n(.*)$"
    assert.equal("?", shown:sub(#caret, #caret))
  end)

  it("includes wrong lengths and arguments", function()
    local t = sp.zeros { 6 }
    assert.matches('"c", which is not in the pattern', failure(sp.rearrange, t, "a -> a", { c = 1 }))
    assert.matches('integer length for axis "a"', failure(sp.rearrange, t, "(a b) -> a b", { a = 1.5 }))
    assert.matches("an axis name", failure(sp.rearrange, t, "(a b) -> a b", { 2 }))
    assert.matches("a table of axis lengths", failure(sp.rearrange, t, "(a b) -> a b", 2))
    assert.matches("a pattern", failure(sp.rearrange, t))
    assert.matches("cannot infer both", failure(sp.rearrange, "(a b) -> a b"))
  end)
end)

describe("a Rearrange", function()
  local heads = sp.rearrange("b t (h d) -> b h t d", { h = 3 })

  it("prints as it was written, and keeps its own lengths", function()
    local lengths = { h = 2 }
    local plan = sp.rearrange("(h d) -> d h", lengths)
    lengths.h = 3
    assert.equal('Rearrange("(h d) -> d h", {h = 2})', tostring(plan))
    assert.equal('Rearrange("a -> a")', tostring(sp.rearrange "a -> a"))
  end)

  it("explains its three stages", function()
    assert.equal(
      "reshape [2,5,12] -> [2,5,3,4]: b t (h d) -> b t h d\n"
        .. "permute [2,5,3,4] -> [2,3,5,4]: b t h d -> b h t d, order [1,3,2,4]\n"
        .. "reshape [2,3,5,4] -> [2,3,5,4]: b h t d -> b h t d",
      heads:explain { 2, 5, 12 }
    )
    assert.matches("input shape %[2,5,10%]", failure(heads.explain, heads, { 2, 5, 10 }))
  end)

  it("inverts an ellipsis, and spells out one that was joined", function()
    local t = counting { 2, 3, 4, 5 }
    for pattern, expected in pairs {
      ["a ... b -> ... (b a)"] = 'Rearrange("... (b a) -> a ... b", {b = 5, a = 2})',
      ["dim1 ... b -> (b ...) dim1"] = 'Rearrange("(b dim2 dim3) dim1 -> dim1 dim2 dim3 b", {b = 5, dim2 = 3, dim3 = 4})',
    } do
      local plan = sp.rearrange(pattern)
      local undo = plan:inverse(t:shape())
      assert.equal(expected, tostring(undo))
      assert.is_true(undo(plan(t)) == t)
    end
  end)

  it("writes into a strided destination, and nowhere else", function()
    local wide = sp.full({ 3, 4 }, -1)
    local out = wide:narrow(2, 2, 2)
    assert.is_true(rawequal(out, sp.rearrange("a b -> b a"):into(out, counting { 2, 3 })))
    assert.same({ -1, 0, 3, -1, -1, 1, 4, -1, -1, 2, 5, -1 }, wide:toList())
  end)

  it("reads all of an overlapping input first", function()
    local transpose = sp.rearrange "a b -> b a"
    for _, n in ipairs { 3, 300 } do
      local t = counting { n + 1, n }
      local top, bottom = t:narrow(1, 1, n), t:narrow(1, 2, n)
      local expected = transpose(top)
      assert.is_true(transpose:into(bottom, top) == expected)
      expected = transpose(top)
      assert.is_true(transpose:into(top, top) == expected)
    end
  end)

  it("does not change a recorded value that reads the destination", function()
    local result = sp.TensorPack({ counting { 2, 2 } }):map(function(x)
      local doubled = x * 2
      sp.rearrange("a b -> b a"):into(x, x)
      return doubled
    end)
    assert.same({ 0, 2, 4, 6 }, result[1]:toList())
  end)

  it("refuses a destination that cannot take the result", function()
    local plan, t = sp.rearrange "a b -> b a", sp.ones { 2, 3 }
    for reason, out in pairs {
      ["expected [3,2], got [2,3]"] = sp.zeros { 2, 3 },
      ["expected f32 as the input is, got i32"] = sp.zeros({ 3, 2 }, "i32"),
      ["read-only"] = sp.zeros({ 3, 2 }):setFlag_ "readonly",
      ["destination"] = sp.zeros({ 1, 2 }):expand { 3, 2 },
    } do
      assert.matches(reason, failure(plan.into, plan, out, t), 1, true)
      assert.same({ 0, 0, 0, 0, 0, 0 }, out:toList())
    end
  end)

  it("makes no garbage in `into`", function()
    local t, out = counting { 20, 5, 12 }, sp.zeros { 20, 3, 5, 4 }
    expect.noGarbage(function() heads:into(out, t) end)
  end)
end)

describe("reduce", function()
  it("gives the mean of integers as f32, even over no axis", function()
    local counts = sp.matrix({ { 1, 2 } }, "u8")
    assert.equal(sp.vector { 1.5 }, counts:reduce("a b -> a", "mean"))
    assert.equal(sp.matrix { { 1 }, { 2 } }, counts:reduce("a b -> b a", "mean"))
  end)

  local t = counting { 2, 4 }

  it("has every reduction of einops", function()
    assert.same({ 0.5, 2.5, 4.5, 6.5 }, sp.reduce(t, "a (b 2) -> (a b)", "mean"):toList())
    assert.same({ 0, 840 }, sp.reduce(t, "a ... -> a", "prod"):toList())
    assert.same({ { true }, { true } }, sp.reduce(t, "a b -> a ()", "any"):toTable())
    assert.same({ false, true }, sp.reduce(t, "a b -> a", "all"):toList())
    assert.equal(28, sp.reduce(t, "... ->", "sum"):item())
    assert.same({ 0, 0 }, sp.reduce(sp.zeros { 0, 2 }, "a b -> b", "sum"):toList())
    assert.matches('got "median"', failure(sp.reduce, t, "a b -> a", "median"))
    assert.matches("not on the left side", failure(sp.reduce, t, "a b -> c", "sum"))
  end)

  it("takes a function", function()
    local function range(axes, dims)
      assert.same({ { 2, 2, 2 }, { 3 } }, { axes:shape(), dims })
      return axes:select(3, 2) - axes:select(3, 1)
    end
    assert.same({ 2, 2, 2, 2 }, sp.reduce(t, "a (2 b) -> (b a)", range):toList())
    assert.matches("expected %[2%], got %[2,4%]", failure(sp.reduce, t, "a b -> a", function(x) return x end))
    assert.matches("to return a tensor", failure(sp.reduce, t, "a b -> a", function() end))
  end)
end)

describe("rep", function()
  it("needs the length of each new axis, and drops none", function()
    local t = sp.vector { 1, 2 }
    assert.same({ 1, 1, 2, 2, 1, 1, 2, 2 }, sp.rep(t, "a -> (n a 2)", { n = 2 }):toList())
    assert.matches('give the length of the new axis "n"', failure(sp.rep, t, "a -> a n"))
    assert.matches("not on the right side", failure(sp.rep, t, "a -> 2"))
    assert.matches("more than 2^48", failure(sp.rep, t, "a -> (a m n)", { m = 2 ^ 40, n = 2 ^ 40 }), 1, true)
  end)
end)

describe("parseShape", function()
  it("names sizes, skips some and checks others", function()
    local t = sp.zeros { 2, 3, 1, 5, 7 }
    assert.same({ b = 2, w = 7 }, sp.parseShape(t, "b _ 1 _ w"))
    assert.same({ c = 3 }, sp.parseShape(t, "2 (c) ... 7"))
    assert.matches("expected size 4, got 2", failure(sp.parseShape, t, "4 ..."))
    assert.matches("cannot be split", failure(sp.parseShape, t, "(a b) ..."))
    assert.matches("only one side", failure(sp.parseShape, t, "... -> ..."))
  end)
end)

describe("a pattern that is used again", function()
  it("follows each input's type, strides and shape", function()
    local turn = sp.rearrange "a b c -> c (a b)"
    for _, dtype in ipairs { "f32", "f32", "u8", "f64", "i64", "f16" } do
      local dense = sp.arange(24):reshape({ 2, 3, 4 }):to(dtype)
      local strided = dense:reshape({ 4, 3, 2 }):permute { 3, 2, 1 }
      for _, x in ipairs { dense, strided, dense, dense:reshape { 3, 2, 4 }, dense } do
        local expected = x:permute({ 3, 1, 2 }):reshape { 4, 6 }
        expect.same(expected, turn(x))
        expect.same(expected, sp.rearrange(x, "a b c -> c (a b)"))
        expect.same(expected, turn:into(sp.zeros({ 4, 6 }, dtype), x))
        expect.same(expected, turn:into(sp.zeros({ 6, 4 }, dtype):permute { 2, 1 }, x))
        expect.same(x:sum(2):permute { 2, 1 }, sp.reduce(x, "a b c -> c a", "sum"))
      end
    end
  end)
end)
