---@meta

---@class statepack
local sp = {}

--- Joins tensors end to end, in new memory.
---@param tensors statepack.Tensor[]|statepack.Container
---@param d? integer default 1
---@return statepack.Tensor
function sp.cat(tensors, d) end

--- Joins tensors of one shape along a new dimension, in new memory.
---@param tensors statepack.Tensor[]|statepack.Container
---@param d? integer default 1
---@return statepack.Tensor
function sp.stack(tensors, d) end

---@class statepack.Tensor
local Tensor = {}

--- A copy with one dimension reversed.
---@param d integer
---@return statepack.Tensor
function Tensor:flip(d) end

--- A copy of the slices at these positions, which count from 1 or back from -1.
---@param d integer
---@param indices integer[]|statepack.Tensor
---@return statepack.Tensor
function Tensor:take(d, indices) end

---@class statepack.Container
local Container = {}

--- Views of one slice of every entry: the inverse of `stackLeading`.
---@generic C
---@param self C
---@param d integer
---@param i integer
---@return C
function Container:select(d, i) end

--- The values of the floating entries, or of all if none is floating, as one vector.
---@return statepack.Tensor
function Container:toVector() end

--- The inverse of `toVector`, in new memory.
---@generic C
---@param self C
---@param vector statepack.Tensor
---@return C
function Container:fromVector(vector) end

--- The inverse of `toVector`, in place.
---@generic C
---@param self C
---@param vector statepack.Tensor
---@return C
function Container:fromVector_(vector) end

---@alias statepack.Members statepack.Container[]|fun(index: integer): statepack.Container

---@class statepack.StateConstructors
local StateConstructors = {}

--- One State whose every entry has the shape `leading` in front.
---@param leading integer[]
---@param members statepack.Members in row-major order
---@param layout? table|statepack.Layout|statepack.Container needed when there are no members
---@return statepack.State
function StateConstructors.stackLeading(leading, members, layout) end

---@class statepack.TensorPackConstructors
local TensorPackConstructors = {}

--- One pack whose every entry has the shape `leading` in front.
---@param leading integer[]
---@param members statepack.Members in row-major order
---@param layout? table|statepack.Layout|statepack.Container needed when there are no members
---@return statepack.TensorPack
function TensorPackConstructors.stackLeading(leading, members, layout) end
