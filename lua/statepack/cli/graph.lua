--- What `ls` says of an ONNX model beside its entries.
local check = require "statepack.check"
local internal = require("statepack.core").internal
local link = require "statepack.onnx.graph"
local listing = require "statepack.listing"
local output = require "statepack.cli.output"

local graph = {}

--- The inputs, outputs and operators of the model at this path, and what statepack cannot run. Nil for a file of
--- another format.
---@param path string
---@return table?
function graph.describe(path)
  local file, problem = check.attempt(function()
    local message = internal.readOnnx(path)
    return message and link(message)
  end)
  if problem then -- The weights of a broken graph are still worth listing.
    return { inputs = {}, outputs = {}, operators = {}, missing = { "this graph: " .. problem } }
  end
  if not file then return nil end
  local operators = {}
  for name, count in pairs(file.operators) do
    operators[#operators + 1] = { name = name, count = count }
  end
  table.sort(operators, function(a, b) return a.name < b.name end)
  return {
    opset = file.opset,
    inputs = file.inputs,
    outputs = file.outputs,
    operators = operators,
    missing = file.missing,
  }
end

local function section(title, rows, alignment, style)
  if #rows == 0 then return end
  output.lines({ "", title }, function(_, number) return number == 2 and "bold" or nil end)
  output.lines(listing.align(rows, alignment), function() return style end)
end

local function rowsOf(list, f)
  local rows = {}
  for i, item in ipairs(list) do
    rows[i] = f(item)
  end
  return rows
end

local function portRow(port)
  local shape = port.shape and internal.escape("[" .. table.concat(port.shape, ",") .. "]")
  return { listing.key(port.name), port.dtype or "?", shape or "?" }
end

---@param described table from `graph.describe`
function graph.print(described)
  section("inputs", rowsOf(described.inputs, portRow), "lll")
  section("outputs", rowsOf(described.outputs, portRow), "lll")
  local operators = rowsOf(described.operators, function(op) return { op.name, listing.count(op.count) } end)
  section(("operators (opset %d)"):format(described.opset or 0), operators, "lr")
  section("statepack cannot run", rowsOf(described.missing, function(what) return { what } end), "l", "red")
end

return graph
