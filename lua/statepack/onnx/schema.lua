--- How a row of the table of operators is written:
---
---     Reshape = row("x, shape:list", { allowzero = int(0) }, function(a, x, shape) ... end)
---
--- The function gets the node's attributes, to which `opset` and the number of `outputs` are added, and then its
--- operands. In the signature, "?" follows an operand that may be left out and "..." one that repeats, and
--- "-> 3" is the most outputs, if that is not 1. An operand comes as a tensor, unless it is marked:
---
---     :list      the list of its values, since they decide a shape or a branch
---     :layout    its `shape` and `dtype`, since its values are not needed
---     :setting   a tensor all the same, but a number of the program there is fixed when the file is loaded
---     :fixed     likewise, with all the weights that it follows from
---     :rng       the caller's generator, which is no input of the node
local check = require "statepack.check"
local types = require "statepack.onnx.types"

local schema = {}

---@class statepack.OnnxAttribute
---@field kind string the field of the file's attribute that holds the value
---@field default any
---@field required boolean?
---@field accept (fun(value: any): any, string?)? the value for the row, or nil and perhaps how to show it

---@class statepack.OnnxRow
---@field operands {name: string, mark: string, optional: boolean, repeats: boolean}[]
---@field outputs number
---@field attributes table<string, statepack.OnnxAttribute>
---@field run function
---@field lacks (fun(attributes: table, inputs: table): string?)? names a combination that it cannot run

---@param signature string
---@param attributes table<string, statepack.OnnxAttribute>
---@param run function
---@return statepack.OnnxRow
function schema.row(signature, attributes, run)
  local inputs, outputs = signature:match "^([^-]*)%-?>? ?(.*)"
  local operands = {}
  for name, mark, suffix in inputs:gmatch "([%w_]+):?(%a*)([?.]*)" do
    operands[#operands + 1] =
      { name = name, mark = mark, optional = suffix == "?", repeats = suffix == "..." }
  end
  outputs = outputs == "..." and math.huge or tonumber(outputs) or 1
  return { operands = operands, outputs = outputs, attributes = attributes, run = run }
end

--- The mark of a row's operand number i.
---@param row statepack.OnnxRow
---@param i integer
---@return string
function schema.mark(row, i) return row.operands[math.min(i, #row.operands)].mark end

---@return fun(default: any?): statepack.OnnxAttribute
local function plain(kind)
  return function(default) return { kind = kind, default = default } end
end

-- Without a default, an attribute that is left out is nil.
schema.int, schema.ints, schema.float, schema.floats =
  plain "int", plain "ints", plain "float", plain "floats"
schema.string, schema.tensor, schema.graph = plain "string", plain "tensor", plain "graph"

---@param attribute statepack.OnnxAttribute
---@return statepack.OnnxAttribute
function schema.required(attribute)
  attribute.required = true
  return attribute
end

--- An integer that the row gets as a boolean.
---@param default boolean
---@return statepack.OnnxAttribute
function schema.flag(default)
  return { kind = "int", default = default, accept = function(value) return value ~= 0 end }
end

--- One of these strings or integers, and by default the first.
---@param ... string|integer
---@return statepack.OnnxAttribute
function schema.oneOf(...)
  local default, allowed = ..., {}
  for _, value in ipairs { ... } do
    allowed[value] = value
  end
  local kind = type(default) == "string" and "string" or "int"
  return { kind = kind, default = default, accept = function(value) return allowed[value] end }
end

--- The number of a type, which the row gets by our name for it.
---@param default string?
---@return statepack.OnnxAttribute
function schema.dtype(default)
  local function accept(number)
    local name, computes = types.named(number)
    return computes and name or nil, name
  end
  return { kind = "int", default = default, accept = accept }
end

--- ONNX's axis, which counts from 0, as a dimension of a tensor of this rank.
---@param axis number
---@param rank integer
---@return integer
function schema.dimension(axis, rank)
  if type(axis) ~= "number" or axis % 1 ~= 0 or axis < -rank or axis >= rank then
    check.fail("axis %s is out of range for a rank of %d", tostring(axis), rank)
  end
  return math.floor(axis % rank) + 1
end

--- The same for a list of different axes. Nil stands for all.
---@param axes number[]?
---@param rank integer
---@return integer[]
function schema.dimensions(axes, rank)
  local dimensions, seen = {}, {}
  for i = 1, axes and #axes or rank do
    local d = axes and schema.dimension(axes[i], rank) or i
    if seen[d] then check.fail("axis %d is given twice", d - 1) end
    dimensions[i], seen[d] = d, true
  end
  return dimensions
end

--- Returns a list, and raises with `name` unless it has `count` numbers.
---@param name string
---@param list number[]?
---@param count integer
---@return number[]
function schema.counted(name, list, count)
  list = list or {}
  if #list ~= count or type(list[1]) == "boolean" then
    check.fail("%s: expected %d number%s, got %d values", name, count, count == 1 and "" or "s", #list)
  end
  return list
end

--- A copy of a list of sizes, in which -1 has none of the meanings that our own calls give it.
---@param list number[]
---@return integer[]
function schema.sizes(list)
  local sizes = {}
  for d, size in ipairs(list) do
    if type(size) ~= "number" or size < 0 then check.fail("expected a size, got %s", tostring(size)) end
    sizes[d] = size
  end
  return sizes
end

--- The number of elements in dimensions `first` to `last` of a shape.
---@param shape integer[]
---@param first integer
---@param last integer
---@return integer
function schema.product(shape, first, last)
  local count = 1
  for d = first, last do
    count = count * shape[d]
  end
  return count
end

return schema
