--- What has gone wrong. A find is printed and not raised, as a callback or finalizer would swallow the error.
local finds = { count = 0, place = "" }

local seen = {}

--- Prints the first find of each kind.
function finds.add(kind, detail)
  finds.count = finds.count + 1
  if not seen[kind] then print(("FOUND at %s: %s\n  %s"):format(finds.place, kind, detail)) end
  seen[kind] = true
end

return finds
