---@meta

---@class statepack
local sp = {}

--- The matrix product, with PyTorch's shapes.
---@param a statepack.Tensor
---@param b statepack.Tensor
---@return statepack.Tensor
function sp.matmul(a, b) end

--- A sum of products, in einops' spelling: `sp.einsum(q, k, "b i d, b j d -> b i j")`.
---@param ... statepack.Tensor|string The tensors, and then the pattern.
---@return statepack.Tensor
function sp.einsum(...) end

---@class statepack.Tensor
local Tensor = {}

--- The matrix product, with PyTorch's shapes.
---@param b statepack.Tensor
---@return statepack.Tensor
function Tensor:matmul(b) end

--- Overwrites this tensor with the product of `a` and `b`, which may overlap it.
---@param a statepack.Tensor
---@param b statepack.Tensor
---@return statepack.Tensor
function Tensor:matmul_(a, b) end

--- The leading singular values and vectors of a matrix, which is about `(u * s):matmul(v:transpose())`.
---@param options? {rank: integer?} how many; by default all
---@return statepack.Tensor u
---@return statepack.Tensor s
---@return statepack.Tensor v
function Tensor:svd(options) end
