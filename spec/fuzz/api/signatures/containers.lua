local list = require "spec.fuzz.api.signatures.list"

list.declare("sp", { ["boolean"] = "setAutoCollect" })

list.declare("State TensorPack", {
  [""] = "layout shapes digest dtype nElement entries clone norm toVector free __close __len __pairs __tostring __unm",
  ["key"] = "get __index",
  ["key Tensor"] = "__newindex",
  ["container"] = "append",
  ["layout"] = "cast",
  ["small"] = "split",
  ["dtype"] = "to",
  ["device"] = "toDevice",
  ["partner"] = "add sub add_ sub_ copy_ dot __add __sub __eq",
  ["partner number"] = "lerp lerp_",
  ["partner " .. list.TOLERANCES] = "allClose",
  ["partner mapper"] = "zipWith zipWith_",
  ["mapper"] = "map map_",
  ["number"] = "scale scale_ fill_ __mul __div",
  ["index index"] = "select",
  ["vector"] = "fromVector fromVector_",
})

list.declare("State", {
  [""] = "names toTensorPack summary",
  ["name"] = "has",
  ["index entry"] = "set",
  ["Tensor name?"] = "push",
  ["filter"] = "filter drop",
  ["luaPattern renamer"] = "rename",
  ["surgeon"] = "flatMap",
  ["partner"] = "update",
})

list.declare("TensorPack", { [""] = "head tail unsnoc", ["Tensor"] = "snoc" })

list.declare("sp.State sp.TensorPack", {
  [""] = "empty",
  ["layout dtype?"] = "zeros",
  ["layout small dtype?"] = "full",
  ["leading members layout?"] = "stackLeading",
})
list.declare("sp.State", { ["TensorPack names?"] = "fromTensorPack" })
list.declare("sp.TensorPack", {
  ["Tensor"] = "singleton",
  ["Tensor Tensor"] = "pair",
  ["Tensor TensorPack"] = "cons",
  ["layout dtype?"] = "zero",
  ["layout small dtype?"] = "fill",
})

list.declare("Layout", { [""] = "names nElement __len __tostring", ["key"] = "get", ["Layout"] = "__eq" })
list.declare("Partition", { [""] = "__tostring", ["field"] = "__index", ["Partition"] = "__eq" })
list.declare("Diff", { [""] = "__tostring" })
list.declare("Kernel", { ["data match?"] = "__call", ["destinations number?"] = "into" })
