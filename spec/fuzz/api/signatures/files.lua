local list = require "spec.fuzz.api.signatures.list"

local SAVING = "metadata=metadata,format=format,maxShardSize=bytesLimit"

list.declare("sp", {
  ["container partner " .. list.TOLERANCES] = "diff",
  ["path {only=filter,mmap=boolean}"] = "load",
  ["path"] = "inspect",
  ["encoded {only=filter}"] = "decode",
  ["models path mapper {progress=predicate," .. SAVING .. "}"] = "stream",
})

list.declare("State TensorPack", {
  ["path {" .. SAVING .. "}"] = "save",
  ["{metadata=metadata,format=format}"] = "encode",
})

return { SAVING = SAVING }
