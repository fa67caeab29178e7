--- The kinds of argument that each call takes, as arguments.lua names them. A "?" marks one that may be left
--- out, and "{key=kind,...}" is a table of options. A method's receiver goes without saying.
local oracle = require("spec.oracle")

local signatures = {}

--- `rows` maps a list of kinds to the names of the calls that take it.
local function declare(owners, rows)
  for owner in owners:gmatch("%S+") do
    for kinds, names in pairs(rows) do
      for name in names:gmatch("%S+") do
        signatures[owner .. "." .. name] = owner:find("^sp") and kinds or owner .. " " .. kinds
      end
    end
  end
end

local TOLERANCES = "{atol=fraction,rtol=fraction}"
local SAVING = "metadata=metadata,format=format,maxShardSize=bytesLimit"
local MERGING = "out=path,progress=predicate," .. SAVING

declare("sp", {
  [""] = "config memory devices",
  ["small"] = "setThreads rng",
  ["bytesLimit?"] = "setMemoryLimit",
  ["nested dtype?"] = "tensor vector matrix cuboid",
  ["number dtype?"] = "scalar",
  ["shape flat dtype?"] = "fromList",
  ["shape raw dtype?"] = "fromBytes",
  ["dtype?"] = "empty",
  ["shape dtype?"] = "zeros ones",
  ["shape number dtype?"] = "full",
  ["small dtype?"] = "arange Storage",
  ["Storage index sizes strides?"] = "fromStorage",
  ["tensors"] = "broadcast TensorPack",
  ["tensors index?"] = "cat stack",
  ["mask operand operand"] = "where",
  ["Tensor factor"] = "matmul",
  ["entries"] = "State",
  ["layout"] = "Layout",
  ["partners mapper"] = "zipWith",
  ["formula"] = "kernel",
  ["container partner " .. TOLERANCES] = "diff",
  ["tree prefix?"] = "flatten",
  ["State prefix?"] = "unflatten",
  ["input pattern lengths"] = "rearrange",
  ["input reducing reduction"] = "reduce",
  ["input repeating lengths"] = "rep",
  ["Tensor axes"] = "parseShape",
  ["path {only=filter,mmap=boolean}"] = "load",
  ["path"] = "inspect",
  ["encoded {only=filter}"] = "decode",
  ["models path mapper {progress=predicate," .. SAVING .. "}"] = "stream",
})

for name, operation in pairs(oracle.operations) do
  signatures["Tensor." .. name] = "Tensor" .. (" operand"):rep(operation.operands - 1)
end
signatures["Tensor.where"] = nil

declare("Tensor", {
  [""] = [[shape strides nDimension nElement dtype isFloat device isContiguous sizeDesc storage storageOffset item
    toTable toBytes alias flatten contiguous clone free __close __len __tostring __unm __bnot]],
  ["operand"] = "add_ sub_ mul_ div_ __add __sub __mul __div __idiv __mod __pow __band __bor __bxor __lt __le",
  ["operand operand"] = "lerp_",
  ["twin"] = "isSetTo resizeAs dot __eq",
  ["twin " .. TOLERANCES] = "allClose",
  ["Tensor"] = "resizeAs_ setTo_",
  ["dim"] = "size stride unsqueeze unsqueeze_ flip",
  ["dim?"] = "squeeze squeeze_ sum prod mean std norm min max argmin argmax any all",
  ["dim index"] = "select",
  ["dim index small"] = "narrow",
  ["dim dim"] = "transpose",
  ["dim small small"] = "unfold",
  ["dim indices"] = "take",
  ["small dim?"] = "split chunk kthValue",
  ["position"] = "get",
  ["position small"] = "set_",
  ["key"] = "__index",
  ["index number"] = "__newindex",
  ["sizes?"] = "toList",
  ["number"] = "fill_",
  ["source"] = "copy_",
  ["permutation"] = "permute",
  ["wider"] = "expand",
  ["reshaped"] = "view reshape isSize",
  ["dtype"] = "to",
  ["device"] = "toDevice",
  ["sizes strides?"] = "resize_",
  ["Storage index sizes strides?"] = "setStorage_",
  ["flag"] = "setFlag_ clearFlag_",
  ["factor"] = "matmul",
  ["pattern lengths"] = "rearrange",
  ["reducing reducer"] = "reduce",
  ["repeating lengths"] = "rep",
  ["axes"] = "parseShape",
})
signatures["Tensor.matmul_"] = "square square factor"
signatures["Tensor.argmax_"] = "row square index"

declare("Tensor State TensorPack", { ["Rng fraction? fraction?"] = "uniform_ normal_" })

declare("Storage", {
  [""] = "size dtype free __close __len __tostring",
  ["key"] = "__index",
  ["index small"] = "__newindex",
  ["Storage"] = "__eq",
})

declare("State TensorPack", {
  [""] = "layout shapes dtype nElement entries clone norm toVector free __close __len __pairs __tostring __unm",
  ["key"] = "get __index",
  ["key Tensor"] = "__newindex",
  ["container"] = "append",
  ["layout"] = "cast",
  ["small"] = "split",
  ["dtype"] = "to",
  ["device"] = "toDevice",
  ["partner"] = "add sub add_ sub_ copy_ dot __add __sub __eq",
  ["partner number"] = "lerp lerp_",
  ["partner " .. TOLERANCES] = "allClose",
  ["partner mapper"] = "zipWith zipWith_",
  ["mapper"] = "map map_",
  ["number"] = "scale scale_ fill_ __mul __div",
  ["index index"] = "select",
  ["vector"] = "fromVector fromVector_",
  ["path {" .. SAVING .. "}"] = "save",
  ["{metadata=metadata,format=format}"] = "encode",
})

declare("State", {
  [""] = "names toTensorPack summary",
  ["name"] = "has",
  ["index entry"] = "set",
  ["Tensor name?"] = "push",
  ["filter"] = "filter drop",
  ["luaPattern renamer"] = "rename",
  ["surgeon"] = "flatMap",
  ["partner"] = "update",
})

declare("TensorPack", { [""] = "head tail unsnoc", ["Tensor"] = "snoc" })

declare("sp.State sp.TensorPack", {
  [""] = "empty",
  ["layout dtype?"] = "zeros",
  ["layout small dtype?"] = "full",
  ["leading members layout?"] = "stackLeading",
})
declare("sp.State", { ["TensorPack names?"] = "fromTensorPack" })
declare("sp.TensorPack", {
  ["Tensor"] = "singleton",
  ["Tensor Tensor"] = "pair",
  ["Tensor TensorPack"] = "cons",
  ["layout dtype?"] = "zero",
  ["layout small dtype?"] = "fill",
})

declare("Layout", { [""] = "names nElement __len __tostring", ["key"] = "get", ["Layout"] = "__eq" })
declare("Partition", { [""] = "__tostring", ["field"] = "__index", ["Partition"] = "__eq" })
declare("Diff", { [""] = "__tostring" })
declare("Kernel", { ["data match?"] = "__call", ["destinations number?"] = "into" })

declare("Rearrange", {
  [""] = "__tostring",
  ["input"] = "__call",
  ["rearranged"] = "into",
  ["shape"] = "outputShape inverse explain",
})

declare("Rng", {
  [""] = "state",
  ["like dtype?"] = "uniform normal",
  ["like fraction"] = "bernoulli",
  ["small? small?"] = "random",
  ["saved"] = "load",
})

declare("sp.optim", {
  ["{lr=fraction,momentum=fraction,nesterov=boolean,weightDecay=fraction}"] = "sgd",
  ["{lr=fraction,alpha=fraction,eps=fraction,momentum=fraction,centered=boolean}"] = "rmsprop",
  ["{lr=fraction,betas=weights,eps=fraction,weightDecay=fraction}"] = "adam adamw",
})

declare("Optimizer", {
  [""] = "state __tostring",
  ["data match"] = "step",
  ["saved"] = "load",
  ["field"] = "__index",
  ["field fraction"] = "__newindex",
})

declare("sp.optim.CenteredState", { ["Tensor twin"] = "new", ["prefix State device?"] = "unflatten" })

declare("CenteredState", {
  [""] = "clone __tostring",
  ["prefix?"] = "flatten",
  ["device"] = "toDevice",
  ["CenteredState"] = "copy_ __eq",
})

declare("sp.merge", {
  ["models {weights=weights," .. MERGING .. "}"] = "mean",
  ["model model fraction {" .. MERGING .. "}"] = "slerp",
  ["model models {weights=weights,scale=number," .. MERGING .. "}"] = "taskArithmetic",
  ["model models {density=fraction,weights=weights,perEntry=boolean," .. MERGING .. "}"] = "ties",
  ["model models {density=fraction,scale=number,rng=Rng," .. MERGING .. "}"] = "dare",
  ["base adapter {alpha=number,fanInFanOut=boolean,rslora=boolean," .. MERGING .. "}"] = "lora",
})

return signatures
