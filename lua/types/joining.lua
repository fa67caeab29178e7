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

--- Flattens the dimensions that the pattern's `*` stands for, and joins the tensors there.
---@param tensors statepack.Tensor[]|statepack.Container
---@param pattern string such as "b * c"
---@return statepack.Tensor packed
---@return integer[][] shapes what `*` stood for in each
function sp.pack(tensors, pattern) end

--- The reverse of `sp.pack`, as views.
---@param packed statepack.Tensor
---@param shapes integer[][] of which one may have a size of -1
---@param pattern string
---@return statepack.Tensor[]
function sp.unpack(packed, shapes, pattern) end

---@class statepack.Tensor
local Tensor = {}

--- A copy with one dimension reversed.
---@param d integer
---@return statepack.Tensor
function Tensor:flip(d) end

--- A copy of the slices at these positions, which count from 1 or back from -1.
---@param d integer
---@param indices integer|integer[]|statepack.Tensor one number leaves the dimension out
---@return statepack.Tensor
function Tensor:take(d, indices) end

--- The reverse of `take`, in place. Of equal indices the last wins, or with `add` each is added in turn.
---@param d integer
---@param indices integer|integer[]|statepack.Tensor
---@param source statepack.Tensor|number|boolean broadcasts to what `take` would give
---@param options? {add: boolean?}
---@return statepack.Tensor
function Tensor:put_(d, indices, source, options) end

--- One element for each index, from that position along `d`.
---@param d integer
---@param indices integer[]|statepack.Tensor of the tensor's rank
---@return statepack.Tensor
function Tensor:gather(d, indices) end

--- The reverse of `gather`, in place. Of equal indices the last wins, or with `add` each is added in turn.
---@param d integer
---@param indices integer[]|statepack.Tensor of the tensor's rank
---@param source statepack.Tensor|number|boolean
---@param options? {add: boolean?}
---@return statepack.Tensor
function Tensor:scatter_(d, indices, source, options) end

--- A vector of the elements where the mask is true.
---@param mask statepack.Tensor
---@return statepack.Tensor
function Tensor:maskedSelect(mask) end

--- A copy with slices of one value, or of its own, at the ends of a dimension. A negative number cuts slices off.
---@param d integer
---@param before integer
---@param after integer
---@param value? number|boolean|"reflect"|"replicate"|"circular" default 0
---@return statepack.Tensor
function Tensor:pad(d, before, after, value) end

--- A copy with zeros above diagonal `k` of each matrix.
---@param k? integer default 0, the main diagonal
---@return statepack.Tensor
function Tensor:tril(k) end

--- A copy with zeros below diagonal `k` of each matrix.
---@param k? integer default 0, the main diagonal
---@return statepack.Tensor
function Tensor:triu(k) end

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
