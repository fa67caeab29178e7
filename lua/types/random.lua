---@meta

---@class statepack
local sp = {}

--- A Philox4x32-10 generator.
---@param seed integer
---@return statepack.Rng
function sp.rng(seed) end

---@class statepack.Rng
local Rng = {}

--- Values from 0 up to but not including 1.
---@param like integer[]|statepack.Tensor
---@param dtype? string
---@return statepack.Tensor
---@overload fun(self: statepack.Rng, like: statepack.State, dtype?: string): statepack.State
---@overload fun(self: statepack.Rng, like: statepack.TensorPack, dtype?: string): statepack.TensorPack
function Rng:uniform(like, dtype) end

--- Values with mean 0 and standard deviation 1.
---@param like integer[]|statepack.Tensor
---@param dtype? string
---@return statepack.Tensor
---@overload fun(self: statepack.Rng, like: statepack.State, dtype?: string): statepack.State
---@overload fun(self: statepack.Rng, like: statepack.TensorPack, dtype?: string): statepack.TensorPack
function Rng:normal(like, dtype) end

--- Booleans, each true with probability `p`.
---@param like integer[]|statepack.Tensor
---@param p number
---@return statepack.Tensor
---@overload fun(self: statepack.Rng, like: statepack.State, p: number): statepack.State
---@overload fun(self: statepack.Rng, like: statepack.TensorPack, p: number): statepack.TensorPack
function Rng:bernoulli(like, p) end

--- For each line along the last dimension, an index drawn with the probabilities of its softmax.
---@param logits statepack.Tensor
---@return statepack.Tensor indices
function Rng:categorical(logits) end

--- One number, as from `math.random`.
---@param m? integer
---@param n? integer
---@return number
function Rng:random(m, n) end

--- The generator's position.
---@return statepack.State
function Rng:state() end

--- Goes to a position that `state` gave.
---@param state statepack.State
---@return statepack.Rng
function Rng:load(state) end

---@class statepack.Tensor
local Tensor = {}

--- Fills the tensor with values from `lo` up to but not including `hi`.
---@param rng statepack.Rng
---@param lo? number default 0
---@param hi? number default 1
---@return statepack.Tensor
function Tensor:uniform_(rng, lo, hi) end

--- Fills the tensor with normal values.
---@param rng statepack.Rng
---@param mean? number default 0
---@param std? number default 1
---@return statepack.Tensor
function Tensor:normal_(rng, mean, std) end

---@class statepack.Container
local Container = {}

--- Fills the floating entries with values from `lo` up to but not including `hi`.
---@generic C
---@param self C
---@param rng statepack.Rng
---@param lo? number default 0
---@param hi? number default 1
---@return C
function Container:uniform_(rng, lo, hi) end

--- Fills the floating entries with normal values.
---@generic C
---@param self C
---@param rng statepack.Rng
---@param mean? number default 0
---@param std? number default 1
---@return C
function Container:normal_(rng, mean, std) end
