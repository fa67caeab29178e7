---@meta

---@class statepack
local sp = {}

---@class statepack.Tensor
local Tensor = {}

---@class statepack.Container
local Container = {}

---@class statepack.State
local State = {}

---@class statepack.ReduceOptions
---@field keepDim? boolean whether a reduced dimension stays, with size 1

--- x is close to y if `abs(x - y) <= atol + rtol * abs(y)`.
---@class statepack.Tolerance
---@field atol? number
---@field rtol? number

---@class statepack.DiffEntry
---@field name string|integer
---@field dtype? string
---@field shape integer[]

---@class statepack.MismatchedEntry: statepack.DiffEntry
---@field otherDtype? string
---@field otherShape integer[]
---@field maxAbs? number the largest absolute difference, if the shapes agree
---@field relative? number the norm of the difference over that of the first, if the shapes agree

---@class statepack.ChangedEntry: statepack.DiffEntry
---@field maxAbs number the largest absolute difference
---@field relative number the norm of the difference over that of the first
---@field count? integer how many values are not close

--- Prints a line for each difference.
---@class statepack.Diff
---@field missing statepack.DiffEntry[] in the first only
---@field unexpected statepack.DiffEntry[] in the second only
---@field mismatched statepack.MismatchedEntry[]
---@field changed statepack.ChangedEntry[]
---@field prefix? {first: string, second: string} what `acrossPrefix` has found

---@class statepack.DiffOptions: statepack.Tolerance
---@field only? string a Lua pattern for the names to compare
---@field acrossPrefix? boolean pair entries whose names differ by a prefix

--- The sum of all values, or along a dimension.
---@return number
---@overload fun(self: statepack.Tensor, d: integer|integer[], options?: statepack.ReduceOptions): statepack.Tensor
function Tensor:sum() end

--- The product of all values, or along a dimension.
---@return number
---@overload fun(self: statepack.Tensor, d: integer|integer[], options?: statepack.ReduceOptions): statepack.Tensor
function Tensor:prod() end

--- The mean.
---@return number
---@overload fun(self: statepack.Tensor, d: integer|integer[], options?: statepack.ReduceOptions): statepack.Tensor
function Tensor:mean() end

--- The standard deviation, dividing by n - 1.
---@return number
---@overload fun(self: statepack.Tensor, d: integer|integer[], options?: statepack.ReduceOptions): statepack.Tensor
function Tensor:std() end

--- The variance, dividing by n - 1.
---@return number
---@overload fun(self: statepack.Tensor, d: integer|integer[], options?: statepack.ReduceOptions): statepack.Tensor
function Tensor:var() end

--- The Euclidean norm.
---@return number
---@overload fun(self: statepack.Tensor, d: integer|integer[], options?: statepack.ReduceOptions): statepack.Tensor
function Tensor:norm() end

--- The least value, or NaN if there is one. A bool tensor gives a boolean.
---@return number
---@overload fun(self: statepack.Tensor, d: integer|integer[], options?: statepack.ReduceOptions): statepack.Tensor
function Tensor:min() end

--- The greatest value, or NaN if there is one. A bool tensor gives a boolean.
---@return number
---@overload fun(self: statepack.Tensor, d: integer|integer[], options?: statepack.ReduceOptions): statepack.Tensor
function Tensor:max() end

--- The index of the first least value, counting in row-major order without `d`.
---@return integer
---@overload fun(self: statepack.Tensor, d: integer|integer[], options?: statepack.ReduceOptions): statepack.Tensor
function Tensor:argmin() end

--- The index of the first greatest value, counting in row-major order without `d`.
---@return integer
---@overload fun(self: statepack.Tensor, d: integer|integer[], options?: statepack.ReduceOptions): statepack.Tensor
function Tensor:argmax() end

--- Whether any value is not zero.
---@return boolean
---@overload fun(self: statepack.Tensor, d: integer|integer[], options?: statepack.ReduceOptions): statepack.Tensor
function Tensor:any() end

--- Whether no value is zero.
---@return boolean
---@overload fun(self: statepack.Tensor, d: integer|integer[], options?: statepack.ReduceOptions): statepack.Tensor
function Tensor:all() end

--- The k-th smallest value, with NaN after every number.
---@param k integer
---@return number
---@overload fun(self: statepack.Tensor, k: integer, d: integer, options?: statepack.ReduceOptions): statepack.Tensor
function Tensor:kthValue(k) end

--- Sorts along a dimension. Equal values keep their order, and NaN is the greatest.
---@param d integer
---@param options? { descending?: boolean }
---@return statepack.Tensor values
---@return statepack.Tensor indices
function Tensor:sort(d, options) end

--- The indices that `sort` gives.
---@param d integer
---@param options? { descending?: boolean }
---@return statepack.Tensor
function Tensor:argsort(d, options) end

--- The k greatest values along a dimension, in order; or the least, with `largest = false`.
---@param k integer
---@param d integer
---@param options? { largest?: boolean }
---@return statepack.Tensor values
---@return statepack.Tensor indices
function Tensor:topk(k, d, options) end

--- The running sums along a dimension.
---@param d integer
---@return statepack.Tensor
function Tensor:cumsum(d) end

--- `exp(x) / sum(exp(x))` along a dimension.
---@param d integer
---@return statepack.Tensor
function Tensor:softmax(d) end

--- The logarithm of `softmax`.
---@param d integer
---@return statepack.Tensor
function Tensor:logSoftmax(d) end

--- Counts the values in equal parts of a range.
---@param bins integer
---@param options? { min?: number, max?: number } by default, those of the finite values
---@return statepack.Tensor counts
function Tensor:histogram(bins, options) end

--- Writes `t:argmax(d)` to this tensor, making no garbage.
---@param t statepack.Tensor
---@param d integer
---@return statepack.Tensor self
function Tensor:argmax_(t, d) end

--- The sum of products with a tensor of the same shape.
---@param other statepack.Tensor
---@return number
function Tensor:dot(other) end

--- Whether every value is close to the other's. Shapes broadcast.
---@param other statepack.Tensor
---@param options? statepack.Tolerance by default, atol is 1e-8 and rtol 1e-5
---@return boolean
function Tensor:allClose(other, options) end

--- The Euclidean norm of all floating entries together.
---@return number
function Container:norm() end

--- The sum of products over the floating entries.
---@param other statepack.Container
---@return number
function Container:dot(other) end

--- Whether every entry is close to its partner.
---@param other statepack.Container
---@param options? statepack.Tolerance by default, atol is 1e-8 and rtol 1e-5
---@return boolean
function Container:allClose(other, options) end

--- A table of each entry's type, shape, size and values, with totals.
---@return string
function State:summary() end

--- How two containers, layouts or checkpoints differ.
---@param a statepack.Container|statepack.Layout|string
---@param b statepack.Container|statepack.Layout|string
---@param options? statepack.DiffOptions without a tolerance, any bit counts
---@return statepack.Diff
function sp.diff(a, b, options) end
