---@meta

---@class statepack
local sp = {}

--- A JSON file's object or array. `null` is nil, and Python's `NaN`, `Infinity` and long integers are floats.
---@param path string
---@return table
function sp.readJson(path) end
