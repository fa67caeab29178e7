local list = require "spec.fuzz.api.signatures.list"
local make = require "spec.fuzz.api.arguments"

function make.classes() return math.random(3) == 1 and make.rows() or { make.index(), make.index() } end
function make.lossReduction() return ({ "mean", "sum", "none" })[math.random(3)] end

list.declare("sp.optim", {
  ["{lr=fraction,momentum=fraction,nesterov=boolean,weightDecay=fraction}"] = "sgd",
  ["{lr=fraction,alpha=fraction,eps=fraction,momentum=fraction,centered=boolean}"] = "rmsprop",
  ["{lr=fraction,betas=weights,eps=fraction,weightDecay=fraction}"] = "adam adamw",
})

list.declare("State TensorPack", { ["number"] = "clipNorm_" })
list.declare("Tensor", { [""] = "detach" })

list.declare("sp.nn", {
  ["rows rows {reduction=lossReduction}"] = "mseLoss bceWithLogits",
  ["rows operand {reduction=lossReduction,delta=number}"] = "huberLoss",
  ["rows classes {reduction=lossReduction,labelSmoothing=fraction,ignore=index}"] = "crossEntropy",
  ["Tensor fraction Rng"] = "dropout",
  ["layout Rng"] = "init",
})

list.declare("Optimizer", {
  [""] = "state __tostring",
  ["data match"] = "step",
  ["saved metadata?"] = "load",
  ["field"] = "__index",
  ["field fraction"] = "__newindex",
})

list.declare("sp.optim.CenteredState", { ["Tensor twin"] = "new", ["prefix State device?"] = "unflatten" })

list.declare("CenteredState", {
  [""] = "clone __tostring",
  ["prefix?"] = "flatten",
  ["device"] = "toDevice",
  ["CenteredState"] = "copy_ __eq",
})
