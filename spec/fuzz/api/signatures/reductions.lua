local list = require "spec.fuzz.api.signatures.list"

list.signatures["Tensor.argmax_"] = "row square index"

list.declare("Tensor", {
  ["dim?"] = "squeeze squeeze_",
  ["dim? {keepDim=boolean}?"] = "sum prod mean std var norm min max argmin argmax any all",
  ["dim"] = "softmax logSoftmax cumsum",
  ["dim {descending=boolean}?"] = "sort argsort",
  ["small dim {largest=boolean}?"] = "topk",
  ["small dim?"] = "split chunk",
  ["small dim? {keepDim=boolean}?"] = "kthValue",
  ["small {min=fraction,max=fraction}?"] = "histogram",
})

list.declare("Tensor State TensorPack", { ["Rng fraction? fraction?"] = "uniform_ normal_" })

list.declare("Rng", {
  [""] = "state",
  ["like dtype?"] = "uniform normal",
  ["like fraction"] = "bernoulli",
  ["Tensor"] = "categorical",
  ["small? small?"] = "random",
  ["saved"] = "load",
})
