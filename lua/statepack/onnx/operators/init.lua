--- The table of operators, by their names in ONNX. `schema.lua` says how to read a row.
---@type table<string, statepack.OnnxRow>
local operators = {}

for _, rows in ipairs {
  (require "statepack.onnx.operators.elementwise"),
  (require "statepack.onnx.operators.sources"),
  (require "statepack.onnx.operators.shapes"),
  (require "statepack.onnx.operators.indexing"),
  (require "statepack.onnx.operators.reductions"),
  (require "statepack.onnx.operators.layers"),
  (require "statepack.onnx.operators.windows"),
  (require "statepack.onnx.operators.recurrent"),
  (require "statepack.onnx.operators.resize"),
} do
  for name, row in pairs(rows) do
    operators[name] = row
  end
end

return operators
