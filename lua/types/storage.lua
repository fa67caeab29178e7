---@meta

--- The memory under tensors, as a list of elements.
---@class statepack.Storage
---@field [integer] any
---@operator len: integer
local Storage = {}

--- The number of elements.
---@return integer
function Storage:size() end

--- The element type.
---@return statepack.Dtype
function Storage:dtype() end

--- Drops this handle's hold on the memory.
function Storage:free() end

---@class statepack
local sp = {}

--- A storage of `n` zeros.
---@param n integer
---@param dtype? statepack.Dtype
---@return statepack.Storage
function sp.Storage(n, dtype) end

--- A view of a storage.
---@param storage statepack.Storage
---@param offset integer from 1
---@param shape integer[]
---@param strides? integer[]
---@return statepack.Tensor
function sp.fromStorage(storage, offset, shape, strides) end

---@class statepack.Tensor
local Tensor = {}

--- The whole storage under the tensor.
---@return statepack.Storage
function Tensor:storage() end

--- Where in its storage the first element is, from 1.
---@return integer
function Tensor:storageOffset() end

--- Views the storage anew. If that is too small, this handle alone moves to a larger one.
---@param shape integer[]
---@param strides? integer[]
---@return statepack.Tensor
---@overload fun(self: statepack.Tensor, ...: integer): statepack.Tensor
function Tensor:resize_(shape, strides) end

--- `resize_` to another tensor's shape.
---@param other statepack.Tensor
---@return statepack.Tensor
function Tensor:resizeAs_(other) end

--- Makes this handle the same view as another.
---@param other statepack.Tensor
---@return statepack.Tensor
function Tensor:setTo_(other) end

--- Makes this handle a view of a storage.
---@param storage statepack.Storage
---@param offset integer from 1
---@param shape integer[]
---@param strides? integer[]
---@return statepack.Tensor
function Tensor:setStorage_(storage, offset, shape, strides) end

--- Makes this handle its `squeeze`.
---@param d? integer
---@return statepack.Tensor
function Tensor:squeeze_(d) end

--- Makes this handle its `unsqueeze`.
---@param d integer
---@return statepack.Tensor
function Tensor:unsqueeze_(d) end

--- Refuses writes through this handle and the views made from it.
---@param flag "readonly"
---@return statepack.Tensor
function Tensor:setFlag_(flag) end

--- Allows writes again, unless the memory itself is read-only.
---@param flag "readonly"
---@return statepack.Tensor
function Tensor:clearFlag_(flag) end

--- Drops this handle's hold on the memory. Any other use of it then raises.
function Tensor:free() end
