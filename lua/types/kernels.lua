---@meta

--- A traced elementwise function. Call it with numbers, and with tensors or containers.
---@class statepack.Kernel
---@overload fun(...: statepack.Tensor|statepack.Container|number): ...
local Kernel = {}

--- Writes the results in place.
---@generic D
---@param destination D a tensor or a container, or a list of them for several results
---@param ... statepack.Tensor|statepack.Container|number
---@return D
function Kernel:into(destination, ...) end

---@class statepack
local sp = {}

--- A kernel of `f`, which is traced once for each combination of argument types.
---@param f function
---@return statepack.Kernel
function sp.kernel(f) end
