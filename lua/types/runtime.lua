---@meta

---@class statepack.Config
---@field version string
---@field openmp boolean
---@field threads integer
---@field isa string the instruction set in use
---@field features table<"jansson"|"minizip"|"sleef"|"pcre2"|"dlpack", boolean>

--- In bytes.
---@class statepack.Memory
---@field live integer in tensors
---@field peak integer the most that has been live
---@field used integer all that the limit counts: tensors, their descriptions, traces and scratch memory
---@field cached integer freed, and kept for reuse
---@field limit? integer

---@class statepack
local sp = {}

--- How the module was built, and how it runs.
---@return statepack.Config
function sp.config() end

--- Sets how many threads large work may use.
---@param n integer from 1 to 1,024
function sp.setThreads(n) end

--- How much memory this Lua state's tensors take.
---@return statepack.Memory
function sp.memory() end

--- Makes calls raise rather than take more than this in all. `nil` lifts the limit.
---@param bytes? number
function sp.setMemoryLimit(bytes) end

--- Makes any one call that takes longer raise. nil lifts the limit.
---@param seconds number?
function sp.setTimeLimit(seconds) end

--- With `false`, statepack runs Lua's collector only when it is out of memory.
---@param enabled boolean
function sp.setAutoCollect(enabled) end

--- The devices' names, "cpu" first.
---@return string[]
function sp.devices() end
