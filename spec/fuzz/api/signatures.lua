--- The kinds of argument that each call takes, as arguments.lua names them. A "?" marks one that may be left
--- out, and "{key=kind,...}" is a table of options. A method's receiver goes without saying.

for topic in
  ("compile containers elementwise files joining matmul merge optim reductions tensors"):gmatch "%S+"
do
  require("spec.fuzz.api.signatures." .. topic)
end

return require("spec.fuzz.api.signatures.list").signatures
