local list = require "spec.fuzz.api.signatures.list"
local SAVING = require("spec.fuzz.api.signatures.files").SAVING

local MERGING = "out=path,progress=predicate," .. SAVING

list.declare("sp.merge", {
  ["models {weights=weights," .. MERGING .. "}"] = "mean",
  ["model model fraction {" .. MERGING .. "}"] = "slerp",
  ["model models {weights=weights,scale=number," .. MERGING .. "}"] = "taskArithmetic",
  ["model models {density=fraction,weights=weights,perEntry=boolean," .. MERGING .. "}"] = "ties",
  ["model models {density=fraction,scale=number,rng=Rng," .. MERGING .. "}"] = "dare",
  ["base adapter {alpha=number,fanInFanOut=boolean,rslora=boolean," .. MERGING .. "}"] = "lora",
  ["base base {rank=small,out=path,progress=predicate}"] = "extractLora",
})
