local dense = require "spec.support.dense"
local sp = require "statepack"

local refuses = require("spec.support.expect").refuses

local function randomShape(rank)
  local shape = {}
  for d = 1, rank do
    shape[d] = math.random(12) == 1 and 0 or math.random(5)
  end
  return shape
end

local TYPES = { "f64", "f32", "bf16", "i64", "i16", "u8" }

before_each(function() math.randomseed(3) end)

describe("sp.cat", function()
  it("agrees with plain loops for any shapes, strides and types", function()
    for _ = 1, 200 do
      local shape, dtype = randomShape(math.random(3)), TYPES[math.random(#TYPES)]
      local d, pieces, sources = math.random(#shape), {}, {}
      for i = 1, math.random(4) do
        shape[d] = math.random(0, 4)
        pieces[i] = dense.random(shape, math.random(4) == 1 and "u8" or dtype, 100)
        for j = 1, shape[d] do
          sources[#sources + 1] = { dense.reader(pieces[i]), j }
        end
      end
      shape[d] = #sources
      local joined = sp.cat(pieces, d)
      assert.same(shape, joined:shape())
      assert.same(
        dense.tabulate(shape, function(index)
          local source = sources[index[d]]
          index[d] = source[2]
          return source[1](index)
        end),
        joined:toList()
      )
    end
  end)

  it("undoes a split of a large tensor, whatever the pieces' sizes and the thread count", function()
    local whole = sp.arange(1200 * 1100, "i32"):view { 1200, 1100 }
    for _, cut in ipairs { { 1, { 1, 1150, 49 } }, { 2, { 3, 1000, 97 } }, { 1, 7 }, { 2, 1 }, { 2, 33 } } do
      local d, pieces, first = cut[1], {}, 1
      while first <= whole:size(d) do
        local size = type(cut[2]) == "table" and cut[2][#pieces + 1] or cut[2]
        size = math.min(size, whole:size(d) - first + 1)
        pieces[#pieces + 1] = whole:narrow(d, first, size):clone()
        first = first + size
      end
      for _, threads in ipairs { 1, 5 } do
        assert.is_true(whole == dense.withThreads(threads, function() return sp.cat(pieces, d) end))
      end
    end
  end)

  it("promotes as PyTorch does", function()
    local cases =
      { { "u8", "i8", "i16" }, { "i64", "f16", "f16" }, { "f16", "bf16", "f32" }, { "bool", "u8", "u8" } }
    for _, case in ipairs(cases) do
      assert.is_true(sp.ones({ 3 }, case[3]) == sp.cat { sp.ones({ 1 }, case[1]), sp.ones({ 2 }, case[2]) })
    end
  end)

  it("moves types that do not compute, but does not mix them", function()
    local piece = sp.fromBytes({ 2 }, "ab", "f8_e8m0")
    assert.equal("abab", sp.cat({ piece, piece }):toBytes())
    refuses("cannot join f8_e8m0 and f32", sp.cat, { piece, sp.ones { 1 } })
  end)

  it("ignores pieces of shape {0}, so that a result can grow from sp.empty()", function()
    assert.same({ 2, 3 }, sp.cat({ sp.empty(), sp.ones { 2, 3 } }, -1):shape())
    assert.same({ 0 }, sp.cat({ sp.empty(), sp.empty() }):shape())
  end)

  it("copies even a single piece", function()
    local piece = sp.ones { 2 }
    sp.cat({ piece }):fill_(5)
    assert.same({ 1, 1 }, piece:toList())
  end)

  it("says what is wrong", function()
    local piece = sp.ones { 2, 3 }
    refuses(
      "cat: tensor 2: expected [2,3] apart from dimension 1, got [2,4]",
      sp.cat,
      { piece, sp.ones { 2, 4 } }
    )
    refuses("at least one tensor", sp.cat, {})
    refuses("use sp.stack", sp.cat, { sp.tensor(1) })
    refuses("dimension", sp.cat, { piece }, 3)
    local huge = sp.ones({ 1 }):expand { 2 ^ 48 }
    refuses("too large", sp.cat, { huge, huge })
  end)
end)

describe("sp.stack", function()
  it("agrees with plain loops along every dimension", function()
    for _ = 1, 200 do
      local shape, dtype = randomShape(math.random(0, 3)), TYPES[math.random(#TYPES)]
      local d, pieces, readers = math.random(#shape + 1), {}, {}
      for i = 1, math.random(4) do
        pieces[i] = dense.random(shape, dtype, 100)
        readers[i] = dense.reader(pieces[i])
      end
      table.insert(shape, d, #pieces)
      local stacked = sp.stack(pieces, math.random(2) == 1 and d or d - #shape - 1)
      assert.same(shape, stacked:shape())
      local expected = dense.tabulate(
        shape,
        function(index) return readers[table.remove(index, d)](index) end
      )
      assert.same(expected, stacked:toList())
    end
  end)

  it("interleaves a few planes of any width", function()
    for _, dtype in ipairs { "u8", "i16", "f32", "f64" } do
      for count = 2, 5 do
        local whole, planes = dense.random({ 101, count }, dtype, 100), {}
        for i = 1, count do
          planes[i] = whole:select(2, i):clone()
        end
        assert.same(whole:toList(), sp.stack(planes, 2):toList())
      end
    end
  end)

  it("interleaves long vectors", function()
    local whole = sp.arange(600000, "i32"):view { 300000, 2 }
    assert.is_true(whole == sp.stack({ whole:select(2, 1):clone(), whole:select(2, 2):clone() }, 2))
  end)

  it("refuses unequal shapes, and a rank past the limit", function()
    refuses("stack: tensor 2: expected [2], got [3]", sp.stack, { sp.ones { 2 }, sp.ones { 3 } })
    refuses("rank 33", sp.stack, { sp.ones(dense.tabulate({ 32 }, function() return 1 end)) })
  end)
end)

describe("take and flip", function()
  it("agree with plain loops", function()
    for _ = 1, 200 do
      local shape = randomShape(math.random(3))
      local d = math.random(#shape)
      shape[d] = math.random(30)
      local size, tensor, picks = shape[d], dense.random(shape, TYPES[math.random(#TYPES)], 100), {}
      local read = dense.reader(tensor)
      local function along(choose)
        return dense.tabulate(shape, function(index)
          index[d] = choose(index[d])
          return read(index)
        end)
      end
      assert.same(along(function(i) return size + 1 - i end), tensor:flip(d):toList())

      for i = 1, math.random(0, 5) do
        picks[i] = math.random(size) * (math.random(2) == 1 and 1 or -1)
      end
      shape[d] = #picks
      local taken = tensor:take(d, picks)
      assert.same(shape, taken:shape())
      assert.same(
        along(function(i) return picks[i] < 0 and picks[i] + size + 1 or picks[i] end),
        taken:toList()
      )
      assert.is_true(taken == tensor:take(d, sp.fromList({ #picks }, picks, "i8")))
    end
  end)

  it("put the shape of a tensor of indices in the dimension's place", function()
    local rows = sp.matrix { { 1, 2 }, { 3, 4 }, { 5, 6 } }
    assert.same({ { { 5, 6 } }, { { 1, 2 } } }, rows:take(1, sp.tensor({ { 3 }, { 1 } }, "i64")):toTable())
    assert.same({ 2, 4, 6 }, rows:take(2, sp.tensor(-1, "i32")):toTable())
  end)

  it("flip long rows of narrow pixels, and the channels of each", function()
    for channels = 1, 9 do
      local shape = { 2, 70, channels }
      local image = dense.random(shape, "u8", 255):clone()
      local read = dense.reader(image)
      for d = 2, 3 do
        local expected = dense.tabulate(shape, function(index)
          index[d] = shape[d] + 1 - index[d]
          return read(index)
        end)
        assert.same(expected, image:flip(d):toList())
      end
    end
  end)

  it("share large work between threads", function()
    local whole = sp.arange(7 * 100003, "i32"):view { 7, 100003 }
    local flipped = dense.withThreads(3, function() return whole:flip(2):flip(1) end)
    assert.is_true(flipped == -whole + (7 * 100003 - 1))
  end)

  it("refuse indices that are not there", function()
    local tensor = sp.ones { 3 }
    refuses("take: index 4 is out of range for dimension 1 of shape [3]", tensor.take, tensor, 1, { 1, 4 })
    refuses("index -4", tensor.take, tensor, 1, sp.tensor({ -4 }, "i64"))
    refuses("indices start at 1", tensor.take, tensor, 1, { 0 })
    refuses("an index", tensor.take, tensor, 1, { 1.5 })
    refuses("integer type, got f32", tensor.take, tensor, 1, sp.ones { 1 })
    refuses("integer type, got bool", tensor.take, tensor, 1, sp.ones({ 3 }, "bool"))
  end)
end)

describe("stackLeading", function()
  local function member(i)
    return sp.State { { "w", sp.full({ 2 }, i) }, { "steps", sp.tensor(10 * i, "i64") } }
  end

  it("stacks a list or a function's results in row-major order, and select undoes it", function()
    local stacked = sp.State.stackLeading({ 2, 3 }, member)
    assert.same({ "w", "steps" }, stacked:names())
    assert.same({ { 2, 3, 2 }, { 2, 3 } }, stacked:shapes())
    assert.same({ { 10, 20, 30 }, { 40, 50, 60 } }, stacked:get("steps"):toTable())
    local list = dense.tabulate({ 6 }, function(index) return member(index[1]) end)
    assert.is_true(stacked == sp.State.stackLeading({ 2, 3 }, list))
    assert.is_true(stacked:toTensorPack() == sp.TensorPack.stackLeading({ 2, 3 }, list))
    assert.is_true(member(4) == stacked:select(1, -1):select(1, 1))
    assert.is_true(member(1) == sp.State.stackLeading({}, member))
  end)

  it("matches members by name", function()
    local reordered = sp.State { { "steps", sp.tensor(20, "i64") }, { "w", sp.full({ 2 }, 2) } }
    assert.is_true(
      sp.State.stackLeading({ 2 }, member) == sp.State.stackLeading({ 2 }, { member(1), reordered })
    )
  end)

  it("reads each of a function's results before it calls the function again", function()
    local reused = sp.TensorPack { sp.zeros {} }
    local stacked = sp.TensorPack.stackLeading({ 3 }, function(i)
      reused:get(1):fill_(i)
      return reused
    end)
    assert.same({ 1, 2, 3 }, stacked:get(1):toList())
  end)

  it("needs a layout for no members", function()
    refuses("layout", sp.State.stackLeading, { 0 }, {})
    local none = sp.State.stackLeading({ 0 }, member, member(1))
    assert.same({ { 0, 2 }, { 0 } }, none:shapes())
    assert.equal("i64", none:get("steps"):dtype())
  end)

  it("names the member that does not fit", function()
    local odd = sp.State { w = sp.ones { 3 }, steps = sp.tensor(1, "i64") }
    refuses('member 2: entry 1 "w": expected [2], got [3]', sp.State.stackLeading, { 2 }, { member(1), odd })
    refuses('member 1: entry 1 "w"', sp.State.stackLeading, { 1 }, { odd }, member(1))
    refuses("as member 1, got nil", sp.State.stackLeading, { 1 }, function() end)
    refuses("expected 4 members for leading shape [2,2], got 1", sp.State.stackLeading, { 2, 2 }, { odd })
  end)

  it("has a select that gives views, and names an entry that is too small", function()
    local stacked = sp.State.stackLeading({ 2 }, member)
    stacked:select(1, 2):get("w"):fill_(7)
    assert.same({ { 1, 1 }, { 7, 7 } }, stacked:get("w"):toTable())
    refuses('entry 2 "steps": dimension 2 is out of range for shape [2]', stacked.select, stacked, 2, 1)
    refuses('entry 1 "w": index 3 is out of range', stacked.select, stacked, 1, 3)
    refuses("index 0", stacked.select, stacked, 1, 0)
  end)
end)

describe("a container as a vector", function()
  local function model()
    return sp.State {
      { "w", sp.matrix({ { 1, 3 }, { 2, 4 } }):transpose(1, 2) },
      { "steps", sp.tensor(2 ^ 40 + 1, "i64") },
      { "b", sp.vector({ 5, 6 }, "bf16") },
    }
  end

  it("holds the floating entries in order, and comes back unchanged", function()
    assert.is_true(sp.vector { 1, 2, 3, 4, 5, 6 } == model():toVector())
    assert.is_true(model() == model():fromVector(model():toVector()))
    assert.is_true(sp.empty() == sp.State.empty():toVector())
  end)

  it("takes new values in each entry's own type, in new memory or in place", function()
    local state, vector = model(), sp.vector { 6, 5, 4, 3, 2, 1 }
    local made = state:fromVector(vector)
    assert.is_true(state == model())
    assert.is_true(rawequal(state, state:fromVector_(vector)))
    vector:fill_(0)
    assert.is_true(state == made)
    assert.is_true(model():layout() == made:layout())
    assert.same({ { 6, 5 }, { 4, 3 } }, made:get("w"):toTable())
    assert.equal(2 ^ 40 + 1, made:get("steps"):item())
  end)

  it("holds every entry when none is floating, and refuses values that one cannot hold", function()
    local pack = sp.TensorPack { sp.vector({ true }, "bool"), sp.vector({ -3 }, "i8") }
    assert.is_true(sp.vector({ 1, -3 }, "i8") == pack:toVector())
    assert.is_true(pack == pack:fromVector(pack:toVector()))
    refuses("entry 2: i8 cannot hold 300", pack.fromVector_, pack, sp.vector({ 0, 300 }, "i32"))
    refuses("entry 1: bool cannot hold 2", pack.fromVector, pack, sp.vector({ 2, 0 }, "i32"))
    assert.is_true(pack:get(1):get(1))
  end)

  it("reads the whole vector before it writes, and writes tied entries from the first", function()
    local vector = sp.vector { 1, 2, 3, 4 }
    sp.TensorPack({ vector:narrow(1, 3, 2), vector:narrow(1, 1, 2) }):fromVector_(vector)
    assert.same({ 3, 4, 1, 2 }, vector:toList())
    local tied = sp.zeros { 2 }
    sp.TensorPack({ tied, tied }):fromVector_(vector)
    assert.same({ 3, 4 }, tied:toList())
  end)

  it("writes nothing when it fails", function()
    local state = model()
    refuses("expected [6] for the floating entries, got [7]", state.fromVector_, state, sp.zeros { 7 })
    local locked = state:push(sp.ones({ 1 }):setFlag_ "readonly", "last")
    refuses('entry 4 "last"', locked.fromVector_, locked, sp.zeros { 7 })
    assert.is_true(state == model())
  end)
end)
