local sp = require "statepack"

local NAN, INF = 0 / 0, math.huge

local function changes(x, y, options) return sp.diff(sp.State { t = x }, sp.State { t = y }, options).changed end

describe("diff", function()
  local a = sp.State {
    { "same", sp.ones { 2 } },
    { "old\n", sp.ones { 3 } },
    { "grown", sp.ones { 2, 3 } },
    { "cast", sp.ones { 2 } },
    { "tuned", sp.tensor { 1, 2, 3 } },
  }
  local b = sp.State {
    { "tuned", sp.tensor { 1.25, 2, 2.5 } },
    { "new", sp.ones({}, "i64") },
    { "cast", sp.ones({ 2 }, "bf16") },
    { "grown", sp.ones { 4, 3 } },
    { "same", sp.ones { 2 } },
  }

  it("sorts entries into four lists", function()
    local diff = sp.diff(a, b)
    assert.same({ { name = "old\n", dtype = "f32", shape = { 3 } } }, diff.missing)
    assert.same({ { name = "new", dtype = "i64", shape = {} } }, diff.unexpected)
    assert.same({
      { name = "grown", dtype = "f32", shape = { 2, 3 }, otherDtype = "f32", otherShape = { 4, 3 } },
      {
        name = "cast",
        dtype = "f32",
        shape = { 2 },
        otherDtype = "bf16",
        otherShape = { 2 },
        maxAbs = 0,
        relative = 0,
      },
    }, diff.mismatched)
    assert.near(
      (b:get "tuned" - a:get "tuned"):norm() / a:get("tuned"):norm(),
      diff.changed[1].relative,
      1e-12
    )
    diff.changed[1].relative = nil
    assert.same({ { name = "tuned", dtype = "f32", shape = { 3 }, maxAbs = 0.5, count = 2 } }, diff.changed)
  end)

  it("prints a line for each", function()
    local expected = {
      "missing     old\\n  f32[3] in the first only",
      "unexpected  new    i64[] in the second only",
      "mismatched  grown  f32[2,3] against f32[4,3]",
      "mismatched  cast   f32[2] against bf16[2], relative 0, maxAbs 0",
      "changed     tuned  relative 0.1494, maxAbs 0.5, in 2 values",
      "total: 1 missing, 1 unexpected, 2 mismatched, 1 changed",
    }
    assert.equal(table.concat(expected, "\n"), tostring(sp.diff(a, b)))
    assert.equal("no differences", tostring(sp.diff(a, a:clone())))
  end)

  it("compares only the names that match a pattern", function()
    local diff = sp.diff(a, b, { only = "^[tn]" })
    assert.same({ 0, 1, 0, 1 }, { #diff.missing, #diff.unexpected, #diff.mismatched, #diff.changed })
    assert.matches("matches no entry", select(2, pcall(sp.diff, a, b, { only = "nothing" })))
  end)

  it("pairs entries across a prefix if it is asked to", function()
    local one, across = sp.ones { 2 }, { acrossPrefix = true }
    local base = sp.State { ["h.0.w"] = one, ["h.1.w"] = one, ["norm.w"] = one, ["head.w"] = one }
    local tuned = base:set("h.1.w", one * 3):rename("^[hn][.o]", "bert.%0"):push(one, "score.w")
    local diff = sp.diff(base, tuned, across)
    assert.same({ first = "", second = "bert." }, diff.prefix)
    assert.same({ {}, "score.w", 1 }, { diff.missing, diff.unexpected[1].name, #diff.unexpected })
    assert.same({ "h.1.w", 2 }, { diff.changed[1].name, diff.changed[1].relative })
    assert.equal(3, #sp.diff(base, tuned).missing)
    diff = sp.diff(base:rename("^", "module."), base:rename("^", "a.b."), across)
    assert.equal(
      'prefix: "module." in the first is "a.b." in the second\ntotal: another prefix',
      tostring(diff)
    )
    assert.is_nil(sp.diff(base, base:rename("h%.0", "h.2"), across).prefix)
  end)

  it("passes over changes within a tolerance", function()
    assert.same({}, sp.diff(a, b, { atol = 0.5 }).changed)
    assert.same({}, sp.diff(a, b, { rtol = 0.21 }).changed)
    assert.equal(1, sp.diff(a, b, { atol = 0.3 }).changed[1].count)
  end)

  it("without one, finds all that == does", function()
    local zero, negative = sp.tensor { 0 }, sp.tensor { -1 / INF }
    assert.equal(0, changes(zero, negative)[1].maxAbs)
    assert.same({}, changes(zero, negative, { atol = 0 }))
    local large = sp.tensor({ 2 ^ 62 }, "i64")
    assert.equal(1, changes(large, large + 1)[1].maxAbs)
  end)

  it("takes a NaN or an infinity that stays as no change, and a new one as a change", function()
    assert.equal(2, changes(sp.tensor { NAN, INF, 1 }, sp.tensor { NAN, INF, 3 })[1].maxAbs)
    assert.equal(INF, changes(sp.tensor { 1 }, sp.tensor { INF }, { rtol = 1 })[1].maxAbs)
    local maxAbs = changes(sp.tensor { NAN, 1 }, sp.tensor { 1, 9 }, { atol = 100 })[1].maxAbs
    assert.is_true(maxAbs ~= maxAbs)
  end)

  it("takes types that do not compute", function()
    for _, dtype in ipairs { "u16", "u64", "f8_e5m2" } do
      assert.equal(3, changes(sp.tensor({ 1, 4 }):to(dtype), sp.tensor({ 1, 1 }):to(dtype))[1].maxAbs)
    end
    local x, y = sp.fromBytes({ 1 }, "a", "f8_e8m0"), sp.fromBytes({ 1 }, "b", "f8_e8m0")
    assert.same({}, changes(x, x:clone()))
    assert.matches("bytes differ", tostring(sp.diff(sp.State { x }, sp.State { y }, { atol = 1 })))
  end)

  it("goes by position unless both have names", function()
    local diff = sp.diff(sp.TensorPack { sp.ones { 2 }, sp.zeros { 3 } }, a)
    assert.same({ "old\n", "grown", 3 }, { diff.changed[1].name, diff.unexpected[1].name, #diff.unexpected })
    assert.equal(2, sp.diff(sp.TensorPack { a[1], a[2] }, sp.TensorPack { a[1] }).missing[1].name)
    assert.equal(5, #sp.diff(sp.State.empty(), a).unexpected)
  end)

  it("takes a Layout for either side, and compares what that states", function()
    local diff, mismatched = sp.diff(a:layout(), b), sp.diff(a, b).mismatched
    mismatched[2].maxAbs, mismatched[2].relative = nil, nil
    assert.same({ mismatched, {} }, { diff.mismatched, diff.changed })
    local untyped = sp.Layout { { "w", { 2 } }, { "b", { 1 } } }
    diff = sp.diff(sp.State { w = sp.ones({ 2 }, "f16"), b = sp.ones { 2 } }, untyped)
    assert.equal("mismatched  b  f32[2] against [1]\ntotal: 1 mismatched", tostring(diff))
  end)

  it("refuses wrong arguments", function()
    assert.error_matches(
      function() sp.diff(a, sp.ones { 1 }) end,
      "diff: expected a State, a TensorPack, a Layout or a path"
    )
    assert.error_matches(function() sp.diff(a, a, { tolerance = 1 }) end, "tolerance")
    assert.error_matches(function() sp.diff(a, a, { atol = -1 }) end, "at least 0 for atol")
  end)
end)
