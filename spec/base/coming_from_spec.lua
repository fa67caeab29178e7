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

describe("docs/coming-from.md", function()
  it("gives only counterparts that run", function()
    local path, count, faults = os.tmpname(), 0, {}
    local file, hasFiles = path .. ".safetensors", pcall(sp.State.empty().encode, sp.State.empty())
    finally(function()
      os.remove(path)
      os.remove(file)
    end)
    if hasFiles then sp.State({ a = sp.ones { 1 } }):save(file) end
    for line in io.lines "docs/coming-from.md" do
      for expression in (line:match "^|.-|(.*)|$" or ""):gmatch "`(.-)`" do
        if hasFiles or not expression:find "path" then
          local ok, result =
            pcall(assert(load("return " .. expression, expression, "t", names(expression, file))))
          local isQuestion = not expression:find "step%(" and not expression:find "save%("
          if not ok or (result == nil and isQuestion) then
            faults[#faults + 1] = expression .. ": " .. tostring(result)
          end
          count = count + 1
        end
      end
    end
    assert.same({}, faults)
    assert.is_true(count > 200)
  end)
end)
