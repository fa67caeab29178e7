local expect = require "spec.support.expect"
local formats = require "spec.support.formats"
local generate = require "spec.support.generate"
local programs = require "spec.support.programs"
local sp = require "statepack"

local Pack = sp.TensorPack

local function pair() return Pack { sp.tensor { 1, 2 }, sp.tensor { 3, 4 } } end

-- What map would give if it recorded nothing.
local function eagerly(pack, f)
  local results = {}
  for i = 1, #pack do
    results[i] = f(pack[i], i)
  end
  return Pack(results)
end

-- `makeCallback` is called once for each way, so that each has its own upvalues.
local function behavesEagerly(makeCallback)
  local recorded, eager = pair(), pair()
  assert.equal(eagerly(eager, makeCallback(eager)), recorded:map(makeCallback(recorded)))
  assert.equal(eager, recorded)
end

describe("a recorded callback gives the bits of eager code", function()
  it(
    "on random expressions of any types and strides",
    expect.always(250, function(round)
      local shapes, packs, samples = generate.shapes(1), {}, {}
      shapes[1] = round % 50 == 0 and { 301, 257 } or { 3, 91 }
      local dtypes = round % 2 == 0 and formats.computing or { generate.pick { "f32", "f64", "f16", "bf16" } }
      for i = 1, 3 do
        samples[i] = generate.dense({ 1 }, generate.pick(dtypes))
        packs[i] = generate.pack(shapes, samples[i]:dtype())
      end
      local program = programs.random(samples, math.random(round % 10 == 0 and 120 or 12), dtypes)
      local function last(...) return (table.remove(program(...))) end
      local ok, expected = pcall(
        eagerly,
        packs[1],
        function(x, i) return last(x, packs[2][i], packs[3][i]) end
      )
      -- Rank 0 promotes otherwise than the samples did, and may reach a step that bool or floats cannot take.
      if not ok then return assert(expected:find "bool" and not pcall(sp.zipWith, packs, last), expected) end
      expect.same(expected, sp.zipWith(packs, last), "round " .. round)
    end)
  )

  it(
    "on random mixtures of operations, writes, views and reads",
    expect.always(400, function(round)
      local function run(map)
        math.randomseed(round)
        local pack, pool, seen = pair(), { sp.tensor { 5, 6 } }, {}
        local actions = {
          function(a, b) return a + b end,
          function(a, b) return a * 2 - b end,
          function(a, b) return a:minimum(b) + 1 end,
          function(a, b) return a:add_(b) end,
          function(a, b) return a:copy_(b) end,
          function(a) return a:set_(1, math.random(9)) end,
          function(a) return a:alias() end,
          function(a) return a:narrow(1, 2, 1):fill_(7) and a end,
          function(a, b) return a:alias():setTo_(b) end,
          function(a, b)
            return map(Pack { a }, function(x) return x - b end)[1]
          end,
          function(a)
            seen[#seen + 1] = a[2]
            return a:clone()
          end,
        }
        local result = map(pack, function(x)
          pool[#pool + 1] = x
          for _ = 1, 8 do
            pool[#pool + 1] = generate.pick(actions)(generate.pick(pool), generate.pick(pool))
          end
          return generate.pick(pool)
        end)
        return result:append(pack):snoc(pool[1]):snoc(sp.vector(seen))
      end
      expect.same(run(eagerly), run(Pack.empty().map), "round " .. round)
    end)
  )

  it("when it reduces, prints or views a pending value", function()
    behavesEagerly(function()
      return function(x)
        local y = x * 3
        return (y - y:mean()) / #tostring(y + 1) + (y * y):narrow(1, 2, 1)
      end
    end)
  end)

  it("when it writes to what a pending value reads", function()
    behavesEagerly(function(pack)
      local scale = sp.tensor(2)
      return function(x)
        local y = x * scale + pack[1]
        scale:add_(1)
        x:storage()[1] = 50
        pack:scale_(2)
        return y + x
      end
    end)
  end)

  it("when it carries a value from one entry to the next", function()
    behavesEagerly(function()
      local total = 0
      return function(x)
        total = total + x
        return total
      end
    end)
  end)

  it("when it maps again, over values of either call", function()
    behavesEagerly(function(pack)
      return function(x)
        local outer = x + 1
        local inner = pack:map(function(y) return y * outer + x end)
        return Pack({ outer * 2 }):map_(function(y) return y - inner[2] end)[1] + outer
      end
    end)
  end)

  it("when its graph is huge: deep, wide, or shared at every step", function()
    behavesEagerly(function()
      return function(x)
        local deep, shared, terms = x, x, {}
        for i = 1, 3000 do
          deep, shared = (deep + i) % 17, (shared + shared) * 0.5
          terms[i] = x * sp.tensor(i)
        end
        for _, term in ipairs(terms) do
          deep = term + deep
        end
        return deep + shared
      end
    end)
  end)
end)

describe("after the call", function()
  it("its arguments are ordinary tensors", function()
    local kept
    pair():map(function(x)
      kept = x
      return x + 1
    end)
    local sum = kept + 1
    kept:fill_(0)
    assert.same({ 4, 5 }, sum:toList())
  end)

  for _, name in ipairs { "map", "map_" } do
    it("a value lives on if it was returned to " .. name .. " or computed, and otherwise expires", function()
      local pack = pair()
      local returned, cloned, read, dropped
      pack[name](pack, function(x)
        returned, cloned, read, dropped = x + 1, (x + 2):clone(), x + 3, x + 4
        read:get(1)
        return returned
      end)
      assert.same({ 4, 5, 6 }, { returned[1], cloned[1], read[1] })
      expect.error("clone() it in the callback", function() dropped:add(1) end)
      expect.error("clone() it in the callback", function() dropped:shape() end)
      assert.equal("Tensor (expired)", tostring(dropped))
    end)
  end

  it("a value returned to map_ is its entry, or expires if it is of another type", function()
    local pack, returned = Pack { sp.ones { 2 }, sp.ones({ 2 }, "f16") }, {}
    pack:map_(function(x, i)
      returned[i] = x:to "f32" / 3
      return returned[i]
    end)
    assert.is_true(returned[1]:isSetTo(pack[1]))
    expect.error("clone() it in the callback", function() returned[2]:toList() end)
  end)
end)
