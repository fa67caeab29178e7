local list = require "spec.fuzz.api.signatures.list"
local SAVING = require("spec.fuzz.api.signatures.files").SAVING

local MERGING = "out=path,progress=predicate," .. SAVING

list.declare("sp.merge", {
  ["models {weights=weights," .. MERGING .. "}"] = "mean",
  ["model model fraction {" .. MERGING .. "}"] = "slerp nearswap",
  ["model models {weights=weights,scale=number," .. MERGING .. "}"] = "taskArithmetic",
  ["model models {density=fraction,weights=weights,perEntry=boolean," .. MERGING .. "}"] = "ties",
  ["model models {density=fraction,scale=number,rng=Rng," .. MERGING .. "}"] = "dare",
  ["model models {density=fraction,epsilon=fraction,rng=Rng," .. MERGING .. "}"] = "della dellaLinear",
  ["model models {density=fraction,gamma=fraction," .. MERGING .. "}"] = "breadcrumbs breadcrumbsTies",
  ["model models {density=fraction," .. MERGING .. "}"] = "sce",
  ["model models {dim=dim," .. MERGING .. "}"] = "modelStock",
  ["model model fraction {base=model,dim=dim," .. MERGING .. "}"] = "nuslerp",
  ["models {base=model,weights=weights," .. MERGING .. "}"] = "multislerp",
  ["models {weights=weights,tol=fraction," .. MERGING .. "}"] = "karcher",
  ["model model {" .. MERGING .. "}"] = "arceeFusion",
  ["base adapter {alpha=number,fanInFanOut=boolean,rslora=boolean," .. MERGING .. "}"] = "lora",
  ["base base {rank=small,out=path,progress=predicate}"] = "extractLora",
})
