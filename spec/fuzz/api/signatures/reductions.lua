local list = require "spec.fuzz.api.signatures.list"

list.signatures["Tensor.argmax_"] = "row square index"

list.declare("Tensor", {
  ["dim?"] = "squeeze squeeze_ sum prod mean std norm min max argmin argmax any all",
  ["dim"] = "softmax logSoftmax",
  ["small dim?"] = "split chunk kthValue",
})

list.declare("Tensor State TensorPack", { ["Rng fraction? fraction?"] = "uniform_ normal_" })

list.declare("Rng", {
  [""] = "state",
  ["like dtype?"] = "uniform normal",
  ["like fraction"] = "bernoulli",
  ["small? small?"] = "random",
  ["saved"] = "load",
})
