local list = require "spec.fuzz.api.signatures.list"

list.declare("sp", {
  ["tensors index?"] = "cat stack",
  ["input pattern lengths"] = "rearrange",
  ["input reducing reduction"] = "reduce",
  ["input repeating lengths"] = "rep",
  ["Tensor axes"] = "parseShape",
})

list.declare("Tensor", {
  ["dim indices"] = "take",
  ["pattern lengths"] = "rearrange",
  ["reducing reducer"] = "reduce",
  ["repeating lengths"] = "rep",
  ["axes"] = "parseShape",
})

list.declare("Rearrange", {
  [""] = "__tostring",
  ["input"] = "__call",
  ["rearranged"] = "into",
  ["shape"] = "outputShape inverse explain",
})
