local sp = require "statepack"

--- Fresh values for the names that the page's expressions use.
local function names(expression, path)
  local function matrix() return sp.matrix { { 1, 2, 3 }, { 4, 5, 6 } } end
  local function state() return sp.State { a = matrix(), b = matrix() } end
  local function pack() return state():toTensorPack() end
  local function centered() return sp.optim.CenteredState.new(matrix(), matrix()) end
  local other = expression:find "pack" and pack or expression:find "centered" and centered or state
  return {
    sp = sp,
    tostring = tostring,
    t = matrix(),
    u = matrix(),
    out = sp.zeros { 2, 2 },
    vector = sp.zeros { 12 },
    state = state(),
    pack = pack(),
    centered = centered(),
    other = other(),
    layout = state():layout(),
    storage = sp.Storage(7),
    plan = sp.rearrange "h w -> w h",
    rng = sp.rng(1),
    opt = sp.optim.sgd { lr = 0.1 },
    f = function(x) return x * 2 end,
    shape = { 2, 3 },
    strides = { 1, 2 },
    name = "a",
    pattern = "^a",
    path = path,
    offset = 1,
    step = 1,
    d = 1,
    i = 1,
    j = 2,
    n = 2,
    v = 0.5,
  }
end

--- Worked out by hand, for t = u = [[1, 2, 3], [4, 5, 6]], where the page's reader might expect otherwise.
local ANSWERS = {
  ["t[1]"] = { 1, 2, 3 },
  ["t:get(1, 2)"] = 2,
  ["t:narrow(2, 2, 2)"] = { { 2, 3 }, { 5, 6 } },
  ["t:narrow(1, 2, 1)"] = { { 4, 5, 6 } },
  ["t:select(2, -1)"] = { 3, 6 },
  ["t:take(d, { 2, 1 })"] = { { 4, 5, 6 }, { 1, 2, 3 } },
  ["t:pad(-1, 1, 2)"] = { { 0, 1, 2, 3, 0, 0 }, { 0, 4, 5, 6, 0, 0 } },
  ["t:cumsum(-1)"] = { { 1, 3, 6 }, { 4, 9, 15 } },
  ["t:topk(n, -1)"] = { { 3, 2 }, { 6, 5 } },
  ["t:sum()"] = 21,
  ["t:sum(1)"] = { 5, 7, 9 },
  ["t:sum(d, { keepDim = true })"] = { { 5, 7, 9 } },
  ["t:argmax(d)"] = { 2, 2, 2 },
  ["t:flatten():kthValue(n)"] = 2,
  ["t * u"] = { { 1, 4, 9 }, { 16, 25, 36 } },
  ["t:matmul(u:transpose(1, 2))"] = { { 14, 32 }, { 32, 77 } },
  ['sp.einsum(t, u, "i k, j k -> i j")'] = { { 14, 32 }, { 32, 77 } },
  ['sp.reduce(t, "h w -> h", "mean")'] = { 2, 5 },
  ["sp.cat({ t, u }, -1)"] = { { 1, 2, 3, 1, 2, 3 }, { 4, 5, 6, 4, 5, 6 } },
  ["t:storageOffset()"] = 1,
  ["t:strides()"] = { 3, 1 },
  ["#t"] = 2,
  ["sp.arange(n)"] = { 0, 1 },
}

describe("the counterparts in docs/coming-from.md", function()
  local path = os.tmpname()
  local file, hasFiles = path .. ".safetensors", sp.config().features.jansson
  local expressions = {}
  for line in io.lines "docs/coming-from.md" do
    for expression in (line:match "^|.-|(.*)|$" or ""):gmatch "`(.-)`" do
      if hasFiles or not expression:find "path" then expressions[#expressions + 1] = expression end
    end
  end

  local function run(expression)
    local values = names(expression, file)
    return assert(load("return " .. expression, expression, "t", values))(), values
  end

  setup(function()
    if hasFiles then sp.State({ a = sp.ones { 1 } }):save(file) end
  end)
  teardown(function()
    os.remove(path)
    os.remove(file)
  end)

  it("return their receiver if they end in _, and otherwise change nothing", function()
    assert.is_true(#expressions > 200)
    for _, expression in ipairs(expressions) do
      local result, values = run(expression)
      local receiver = expression:match "^(%a+):%w+_[ (]"
      if receiver then
        assert.is_true(rawequal(values[receiver], result), expression)
      elseif not expression:find ":into%(" and not expression:find ":step%(" then
        local untouched = names(expression, file)
        for _, name in ipairs { "t", "u", "out", "state", "pack" } do
          assert.equal(untouched[name], values[name], expression)
        end
      end
    end
  end)

  it("give what the other library's call would", function()
    local seen = {}
    for _, expression in ipairs(expressions) do
      if ANSWERS[expression] then
        local result = run(expression)
        seen[expression] = type(result) == "userdata" and result:toTable() or result
      end
    end
    assert.same(ANSWERS, seen)
  end)
end)
