--- Exporters spell GELU, the norms and attention out in small operators. The last node of such a spelling becomes
--- one that calls the layer itself. The others stay, and are dropped later if nothing else reads them.
---
--- A pattern is a function of a value, the `found` values so far, and what must match `after` it. So a later
--- failure can go back to another choice.
local layers = require "statepack.onnx.operators.fused"

--- Binds a name, or must be what the name is bound to.
local function bind(found, name, value, after)
  if found[name] ~= nil then return found[name] == value and after() end
  found[name] = value
  if after() then return true end
  found[name] = nil
  return false
end

local function any(name)
  return function(value, found, after) return bind(found, name, value, after) end
end

--- A value that does not depend on the inputs' values.
local function steady(name)
  return function(value, found, after) return not value.varies and bind(found, name, value, after) end
end

local function numberOf(value) return value.isNumber and value.stored:isFloat() and value.stored:item() end

--- A number from `low` to `high`.
local function between(name, low, high)
  return function(value, found, after)
    local number = numberOf(value)
    return number and number >= low and number <= high and bind(found, name, number, after)
  end
end

--- This constant, to as many digits as people write and its type holds.
local function constant(wanted)
  return function(value, _, after)
    local number = value.isNumber and value.stored:nDimension() == 0 and numberOf(value)
    local isHalf = number and value.stored:dtype():find "f16"
    return number and math.abs(number / wanted - 1) < (isHalf and 4e-3 or 2e-5) and after()
  end
end

local function either(...)
  local choices = { ... }
  return function(value, found, after)
    for _, choice in ipairs(choices) do
      if choice(value, found, after) then return true end
    end
    return false
  end
end

--- A result of this operator, whose first inputs match.
local function op(operator, ...)
  local patterns = { ... }
  return function(value, found, after)
    local node = value.node
    local function from(i)
      if i > #patterns then return after() end
      return patterns[i](node.inputs[i], found, function() return from(i + 1) end)
    end
    return node and node.operator == operator and from(1)
  end
end

local function add(a, b) return either(op("Add", a, b), op("Add", b, a)) end
local function mul(a, b) return either(op("Mul", a, b), op("Mul", b, a)) end
local function product(a, b, c) return either(mul(mul(a, b), c), mul(mul(a, c), b), mul(mul(b, c), a)) end

--- A mean that keeps its dimensions, over the same axes as any other of the spelling.
local function mean(pattern)
  local matches = op("ReduceMean", pattern)
  return function(value, found, after)
    local node = value.node
    if not (node and node.operator == "ReduceMean" and node.attributes.keepdims) then return false end
    local given = node.inputs[2]
    local tensor = given and given.stored
    local axes = tensor and tensor:dtype() == "i64" and tensor:nElement() == 1 and tensor:toList()
      or not given and node.attributes.axes
    if not axes or #axes ~= 1 then return false end
    return bind(found, "axis", axes[1], function() return matches(value, found, after) end)
  end
end

local function squared(a) return either(op("Pow", a, constant(2)), op("Mul", a, a)) end

local function overRootMeanSquare(a)
  local root = op("Sqrt", add(mean(squared(a)), between("epsilon", 0, 0.01)))
  return either(op("Div", a, root), mul(a, either(op("Reciprocal", root), op("Div", constant(1), root))))
end

local x, half, one = any "x", constant(0.5), constant(1)

local erf = op("Erf", either(op("Div", x, constant(math.sqrt(2))), mul(x, constant(math.sqrt(0.5)))))
local cube = either(op("Pow", x, constant(3)), mul(x, squared(x)))
local tanh = op("Tanh", mul(constant(math.sqrt(2 / math.pi)), add(x, mul(constant(0.044715), cube))))

--- PyTorch multiplies the queries and the keys each by the root of the scale, which it may work out twice.
local function root(value, found, after)
  local first = found.root
  if not first then return steady "root"(value, found, after) end
  local function radicand(v) return v.node and v.node.operator == "Sqrt" and v.node.inputs[1] end
  local function same(f) return f(value) and f(value) == f(first) end
  return (value == first or same(radicand) or same(numberOf)) and after()
end

local q, k = any "q", any "k"
local dots = either(op("MatMul", mul(q, root), mul(k, root)), op("MatMul", q, k))
local scaled = either(mul(dots, steady "factor"), op("Div", dots, steady "divisor"), dots)
local lowest = between("fill", -math.huge, -1e30)
local masked = either(
  add(scaled, any "bias"),
  op("Where", any "seen", scaled, lowest),
  op("Where", any "hidden", lowest, scaled),
  scaled
)

--- A model in half precision casts around its softmax, as `nn.attention` does inside. Others have the casts too.
local function maybeCast(pattern)
  local cast = op("Cast", pattern)
  return either(pattern, function(value, found, after)
    local to = value.node and value.node.attributes.to
    return to and to:find "f" and cast(value, found, after)
  end)
end

local normalized = op("Softmax", maybeCast(masked))

local function softmax(value, found, after)
  return bind(found, "odds", value, function() return normalized(value, found, after) end)
end

-- Where a query may see no key, PyTorch puts zeros in place of NaN, as `nn.attention` does.
local weighted = either(softmax, op("Where", op("IsNaN", any "odds"), between("zero", 0, 0), softmax))

--- Each is a row, whose operands are the values of those names, and whose attributes are the rest.
local SPELLINGS = {
  { layers.Gelu, product(x, half, add(erf, one)) },
  { layers.TanhGelu, product(x, half, add(tanh, one)) },
  { layers.Silu, mul(x, op("Sigmoid", x)) },
  { layers.LayerNorm, overRootMeanSquare(op("Sub", x, mean(x))) },
  { layers.RmsNorm, overRootMeanSquare(x) },
  { layers.Attention, op("MatMul", maybeCast(maybeCast(weighted)), any "v") },
}

local LAST_OPERATORS = { Mul = true, Div = true, MatMul = true }

local function succeed() return true end

--- Rewrites the node if a spelling ends in it.
---@param node statepack.OnnxNode
return function(node)
  if not (LAST_OPERATORS[node.operator] and node.outputs[1]) then return end
  for _, spelling in ipairs(SPELLINGS) do
    local row, found = spelling[1], {}
    if spelling[2](node.outputs[1], found, succeed) then
      node.operator, node.row, node.inputs, node.attributes = "", row, {}, found
      for i, operand in ipairs(row.operands) do
        node.inputs[i] = found[operand.name] or false
      end
      return
    end
  end
end
