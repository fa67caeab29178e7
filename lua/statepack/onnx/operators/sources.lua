--- Operators whose results come from no tensor's values: constants, sizes and random draws. And If.
local check = require "statepack.check"
local numeric = require "statepack.numeric"
local schema = require "statepack.onnx.schema"
local sp = require("statepack.core").public

local dtype, float, int, required, row = schema.dtype, schema.float, schema.int, schema.required, schema.row

local op = {}

-- It never runs: linking makes its output a literal or an entry.
op.Constant = row("", {
  value = schema.tensor(),
  value_int = int(),
  value_ints = schema.ints(),
  value_float = float(),
  value_floats = schema.floats(),
}, error)

op.ConstantOfShape = row("shape:list", { value = schema.tensor() }, function(a, shape)
  local value = not a.value and sp.zeros {} or a.value.value
  if not value or value:nElement() ~= 1 then check.fail "value: expected one element" end
  return value:reshape({}):expand(schema.sizes(shape))
end)

op.Shape = row("x:layout", { start = int(0), ["end"] = int() }, function(a, x)
  local rank, sizes = #x.shape, {}
  local function place(axis) return math.max(0, math.min(axis < 0 and axis + rank or axis, rank)) end
  for d = place(a.start) + 1, place(a["end"] or rank) do
    sizes[#sizes + 1] = x.shape[d]
  end
  return sp.tensor(sizes, "i64")
end)

op.Size = row(
  "x:layout",
  {},
  function(_, x) return sp.tensor(schema.product(x.shape, 1, #x.shape), "i64") end
)

op.Range = row("start:list, limit:list, delta:list", {}, function(_, start, limit, delta)
  local first, step = schema.counted("start", start, 1)[1], schema.counted("delta", delta, 1)[1]
  local span = schema.counted("limit", limit, 1)[1] - first
  local count = math.ceil((start.dtype == "f32" and sp.tensor(span):item() or span) / step)
  if step == 0 or count ~= count then check.fail("no range goes in steps of %s from %s", step, first) end
  local wide = start.dtype:find "f" and "f64" or "i64"
  return numeric.as(sp.arange(math.max(count, 0), wide) * step + first, start.dtype)
end)

-- The run goes on in the branch that this returns.
op.If = row(
  "condition:list -> ...",
  { then_branch = required(schema.graph()), else_branch = required(schema.graph()) },
  function(a, condition)
    if condition.dtype ~= "bool" or #condition ~= 1 then check.fail "condition: expected one bool" end
    return condition[1] and a.then_branch or a.else_branch
  end
)

-- The caller's generator decides what is drawn, so a node's own seed has no effect.
local function random(name, attributes, draw)
  attributes.dtype, attributes.seed = dtype(), float()
  op[name .. "Like"] = row(
    "rng:rng, like:layout",
    attributes,
    function(a, rng, like) return draw(a, rng, sp.zeros(like.shape, a.dtype or like.dtype)) end
  )
  local shaped = { shape = required(schema.ints()) }
  for key, attribute in pairs(attributes) do
    shaped[key] = attribute
  end
  op[name] = row("rng:rng", shaped, function(a, rng) return draw(a, rng, sp.zeros(a.shape, a.dtype)) end)
end

random(
  "RandomNormal",
  { mean = float(0), scale = float(1) },
  function(a, rng, result) return result:normal_(rng, a.mean, a.scale) end
)
random(
  "RandomUniform",
  { low = float(0), high = float(1) },
  function(a, rng, result) return result:uniform_(rng, a.low, a.high) end
)

op.Bernoulli = row(
  "rng:rng, odds",
  { dtype = dtype(), seed = float() },
  function(a, rng, odds)
    return rng:uniform(odds:shape(), numeric.wideType(odds)):lt(odds):to(a.dtype or odds:dtype())
  end
)

op.Multinomial = row(
  "rng:rng, logits",
  { dtype = dtype "i32", sample_size = int(1), seed = float() },
  function(a, rng, logits)
    local samples = logits:unsqueeze(2):expand { -1, schema.sizes({ a.sample_size })[1], -1 }
    return numeric.as(rng:categorical(samples) - 1, a.dtype)
  end
)

return op
