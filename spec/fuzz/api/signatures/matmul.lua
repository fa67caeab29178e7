local list = require "spec.fuzz.api.signatures.list"

list.declare("sp", {
  ["Tensor factor"] = "matmul",
})

list.signatures["Tensor.matmul_"] = "square square factor"

list.declare("Tensor", {
  ["factor"] = "matmul",
})
