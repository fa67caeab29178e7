local list = require "spec.fuzz.api.signatures.list"

list.declare("sp", { ["formula"] = "compile grad" })
list.declare(
  "Compiled",
  { ["data match?"] = "__call explain", ["destinations number?"] = "into start", [""] = "free __close" }
)
list.declare("Job", { ["fraction"] = "run", [""] = "cancel __close" })
