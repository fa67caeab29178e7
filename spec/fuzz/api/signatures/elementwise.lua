local list = require "spec.fuzz.api.signatures.list"
local oracle = require "spec.support.oracle"

for name, operation in pairs(oracle.operations) do
  list.signatures["Tensor." .. name] = "Tensor" .. (" operand"):rep(operation.operands - 1)
end
list.signatures["Tensor.where"] = nil
list.signatures["Tensor.gelu"] = "Tensor {tanh=boolean}"
list.declare("Tensor", { ["operand"] = "__shl __shr" })
