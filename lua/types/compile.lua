---@meta

---@alias statepack.CompiledArgument statepack.Tensor|statepack.Container|statepack.Rng|number|boolean|string|nil

--- A function that is traced once for each layout of its arguments. Calling it gives results in new memory.
---@class statepack.Compiled
---@overload fun(...: statepack.CompiledArgument): ...
local Compiled = {}

--- Writes the results in place, with no garbage.
---@generic D
---@param destination D a tensor or a container, or a list of them for several results
---@param ... statepack.CompiledArgument
---@return D
function Compiled:into(destination, ...) end

--- A job that does what `into` would, a slice of time at a time.
---@param destination any a tensor or a container, or a list of them for several results
---@param ... statepack.CompiledArgument
---@return statepack.Job
function Compiled:start(destination, ...) end

--- The steps for these arguments, what was fused, and the bytes of scratch memory.
---@param ... statepack.CompiledArgument
---@return string
function Compiled:explain(...) end

--- Drops the traces and the scratch memory. A later call traces again.
function Compiled:free() end

--- A compiled function's call that is under way.
---@class statepack.Job
local Job = {}

--- Works for about this long.
---@param seconds number
---@return boolean done
function Job:run(seconds) end

--- Ends the job, which may leave its destinations partly written.
function Job:cancel() end

---@class statepack
local sp = {}

--- Compiles `f`, which returns tensors or containers, or writes to them.
---@param f function
---@return statepack.Compiled
function sp.compile(f) end

--- A function of `f`'s arguments. It gives the gradient of `f`'s first result by its first argument, and then all
--- that `f` returns.
---@param f function
---@return function
function sp.grad(f) end
