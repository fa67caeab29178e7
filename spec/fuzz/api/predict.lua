--- What the plain-Lua oracle says that a call on tensors gives.
local formats = require("spec.support.formats")
local oracle = require("spec.support.oracle")
local pool = require("spec.fuzz.api.pool")
local views = require("spec.support.oracle_views")

local MOST_ELEMENTS = 130

local computes = {}
for _, dtype in ipairs(formats.computing) do
  computes[dtype] = true
end

local function modelOf(value)
  assert(pool.kindOf(value) == "Tensor" and not pool.isLarge(value))
  assert(computes[value:dtype()] and value:nElement() <= MOST_ELEMENTS and value:nDimension() < 8)
  return oracle.of(value)
end

local function operandsOf(args, count)
  assert(args.n == count)
  local operands = { modelOf(args[1]) }
  for i = 2, count do
    operands[i] = type(args[i]) == "number" and args[i] or modelOf(args[i])
  end
  return table.unpack(operands)
end

local function checkSmall(value)
  if type(value) ~= "table" then return assert(math.type(value) == "integer" and value > -9 and value < 9) end
  assert(not getmetatable(value) and #value < 5)
  for key, size in pairs(value) do
    assert(math.type(key) == "integer" and key <= #value and type(size) == "number" and checkSmall(size))
  end
end

--- By method name. Each gives a model, or nil where the call must fail, and raises on arguments that it cannot judge.
local rules = {}

for name, operation in pairs(oracle.operations) do
  rules[name] = function(args) return oracle.apply(name, operandsOf(args, operation.operands)) end
  rules["__" .. name] = name ~= "eq" and not operation.isTest and name ~= "bnot" and rules[name] or nil
end

for _, name in ipairs({ "add", "sub", "mul", "div", "lerp" }) do
  rules[name .. "_"] = function(args)
    local model = assert(rules[name](args))
    assert(model.dtype == args[1]:dtype())
    return model, true
  end
end

for name, view in pairs(views) do
  rules[name] = function(args)
    assert(args.n == debug.getinfo(view, "u").nparams)
    for i = 2, args.n do
      checkSmall(args[i])
      assert((type(args[i]) == "table") == (name == "permute" or name == "expand" or name == "reshape"))
    end
    return view(modelOf(args[1]), table.unpack(args, 2, args.n))
  end
end

function rules.view(args) return rules.reshape(args), true end
function rules.clone(args) return operandsOf(args, 1) end
rules.alias, rules.contiguous = rules.clone, rules.clone
rules.squeeze_, rules.unsqueeze_ = rules.squeeze, rules.unsqueeze

function rules.to(args)
  assert(args.n == 2 and computes[args[2]])
  return oracle.to(modelOf(args[1]), args[2])
end

function rules.copy_(args)
  local destination, source = operandsOf(args, 2)
  assert(source.dtype == destination.dtype)
  return assert(views.expand(source, destination.shape)), true
end

--- Nil if the oracle has no opinion. Otherwise `model` is the result, or nil if the call must fail, and `mayFail`
--- says that it depends on strides or flags, of which a model knows nothing.
return function(key, args)
  local rule = rules[key == "sp.where" and "where" or key:match("^Tensor%.(.*)")]
  if not rule then return nil end
  local ok, model, mayFail = pcall(rule, args)
  return ok and { model = model, mayFail = mayFail } or nil
end
