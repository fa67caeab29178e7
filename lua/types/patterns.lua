---@meta

---@class statepack
local sp = {}

---@class statepack.Tensor
local Tensor = {}

---The lengths of the axes that a shape alone does not settle, by name.
---@alias statepack.Lengths table<string, integer>

---A function gets the axes with those to drop last, and the dimensions of these.
---@alias statepack.Reduction "sum"|"mean"|"min"|"max"|"prod"|"any"|"all"|fun(axes: statepack.Tensor, dims: integer[]): statepack.Tensor

---A checked pattern with its lengths. Call it with a tensor, or with a list of tensors to stack.
---@class statepack.Rearrange
---@overload fun(input: statepack.Tensor|statepack.Tensor[]): statepack.Tensor
local Rearrange = {}

---Splits, permutes and joins axes, as in `"b t (h d) -> b h t d"`. The result is contiguous, and shares
---memory with a contiguous input if the axes keep their order. Without an input, returns a Rearrange.
---@param input statepack.Tensor|statepack.Tensor[] a list is stacked first
---@param pattern string
---@param lengths? statepack.Lengths
---@return statepack.Tensor
---@overload fun(pattern: string, lengths?: statepack.Lengths): statepack.Rearrange
function sp.rearrange(input, pattern, lengths) end

---Rearranges, and reduces over the axes that the right side leaves out.
---@param input statepack.Tensor|statepack.Tensor[]
---@param pattern string
---@param op statepack.Reduction
---@param lengths? statepack.Lengths
---@return statepack.Tensor
function sp.reduce(input, pattern, op, lengths) end

---Rearranges, and repeats along the axes that only the right side has.
---@param input statepack.Tensor|statepack.Tensor[]
---@param pattern string
---@param lengths? statepack.Lengths
---@return statepack.Tensor
function sp.rep(input, pattern, lengths) end

---Names a tensor's sizes, as in `"batch _ h w"`.
---@param tensor statepack.Tensor
---@param pattern string
---@return statepack.Lengths
function sp.parseShape(tensor, pattern) end

---@see statepack.rearrange
---@param pattern string
---@param lengths? statepack.Lengths
---@return statepack.Tensor
function Tensor:rearrange(pattern, lengths) end

---@see statepack.reduce
---@param pattern string
---@param op statepack.Reduction
---@param lengths? statepack.Lengths
---@return statepack.Tensor
function Tensor:reduce(pattern, op, lengths) end

---@see statepack.rep
---@param pattern string
---@param lengths? statepack.Lengths
---@return statepack.Tensor
function Tensor:rep(pattern, lengths) end

---@see statepack.parseShape
---@param pattern string
---@return statepack.Lengths
function Tensor:parseShape(pattern) end

---Writes the result to a tensor of its shape and type, which may overlap the input.
---@param out statepack.Tensor
---@param input statepack.Tensor|statepack.Tensor[]
---@return statepack.Tensor out
function Rearrange:into(out, input) end

---@param shape integer[] of an input
---@return integer[]
function Rearrange:outputShape(shape) end

---The Rearrange that undoes this one.
---@param shape integer[] of this one's input
---@return statepack.Rearrange
function Rearrange:inverse(shape) end

---A line for each stage: reshape, permute, reshape.
---@param shape integer[] of an input
---@return string
function Rearrange:explain(shape) end
