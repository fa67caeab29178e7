local expect = require "spec.support.expect"
local sp = require "statepack"

local function product(u, s, v) return (u * s):matmul(v:transpose()) end

local function assertOrthonormal(columns, atol)
  local identity = sp.eye(columns:size(2), columns:dtype())
  assert.is_true(columns:transpose():matmul(columns):allClose(identity, { atol = atol }))
end

-- A matrix with these singular values. Its vectors are the cosine transform's, which are orthonormal.
local function withValues(m, n, values)
  local function cosines(size)
    local angles = (sp.arange(size, "f64") + 0.5):unsqueeze(2) * (sp.arange(#values, "f64") + 1)
    return (angles * (math.pi / size)):cos() * math.sqrt(2 / size)
  end
  return product(cosines(m), sp.vector(values, "f64"), cosines(n))
end

describe("svd", function()
  local rng = sp.rng(1)

  it("decomposes a small matrix whole, whatever its shape, type and strides", function()
    for _, shape in ipairs { { 1, 1 }, { 1, 5 }, { 2, 2 }, { 7, 3 }, { 3, 7 }, { 21, 20 }, { 9, 300 } } do
      for dtype, atol in pairs { f64 = 1e-12, f32 = 1e-4, bf16 = 1e-4, i16 = 1e-4 } do
        local a = (rng:normal(shape) * 3):to(dtype):transpose()
        local u, s, v = a:svd()
        assert.is_true(product(u, s, v):allClose(a:to(s:dtype()), { atol = atol, rtol = 0 }))
        assert.equal(s, (s:sort(1, { descending = true })))
        assertOrthonormal(u, atol)
        assertOrthonormal(v, atol)
        assert.same({ u, s, v }, { a:contiguous():svd() })
      end
    end
  end)

  it("gives orthonormal vectors beyond a matrix's own rank", function()
    for _, a in ipairs { sp.zeros { 5, 4 }, sp.ones { 5, 4 }, sp.ones { 90, 100 }, sp.eye(80, 2):pad(2, 0, 88) } do
      local u, s, v = a:svd { rank = 4 }
      assert.is_true(product(u, s, v):allClose(a, { atol = 1e-5 }))
      assertOrthonormal(u, 1e-5)
      assertOrthonormal(v, 1e-5)
    end
  end)

  it("finds the leading values of a large matrix, at any scale", function()
    local values = { 1000 }
    for i = 2, 90 do
      values[i] = 1 - i / 100
    end
    for _, scale in ipairs { 1, 1e30, 1e-30 } do
      local _, s = (withValues(130, 200, values) * scale):to("f32"):svd { rank = 6 }
      for i = 1, 6 do
        assert.near(1, s[i] / scale / values[i], 1e-3)
      end
    end
  end)

  it("takes rank 0, and refuses what is no finite matrix", function()
    assert.same({ 3, 0 }, (sp.zeros({ 3, 0 }):svd()):shape())
    expect.error("a rank from 0 to 2", function() sp.ones({ 2, 3 }):svd { rank = 3 } end)
    expect.error("a matrix, got shape [3]", function() sp.ones({ 3 }):svd() end)
    expect.error("finite", function() sp.matrix({ { 1, 0 / 0 } }):svd() end)
    expect.error("finite", function() sp.matrix({ { 1, -math.huge } }):svd() end)
  end)
end)
