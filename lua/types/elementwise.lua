---@meta

---@alias statepack.Operand statepack.Tensor|number

---@class statepack.Tensor
---@operator add(statepack.Operand): statepack.Tensor
---@operator sub(statepack.Operand): statepack.Tensor
---@operator mul(statepack.Operand): statepack.Tensor
---@operator div(statepack.Operand): statepack.Tensor
---@operator idiv(statepack.Operand): statepack.Tensor
---@operator mod(statepack.Operand): statepack.Tensor
---@operator pow(statepack.Operand): statepack.Tensor
---@operator band(statepack.Operand): statepack.Tensor
---@operator bor(statepack.Operand): statepack.Tensor
---@operator bxor(statepack.Operand): statepack.Tensor
---@operator shl(statepack.Operand): statepack.Tensor
---@operator shr(statepack.Operand): statepack.Tensor
---@operator unm: statepack.Tensor
---@operator bnot: statepack.Tensor
local Tensor = {}

--- `a + b`. Integers wrap.
---@param b statepack.Operand
---@return statepack.Tensor
function Tensor:add(b) end

--- `a - b`.
---@param b statepack.Operand
---@return statepack.Tensor
function Tensor:sub(b) end

--- `a * b`.
---@param b statepack.Operand
---@return statepack.Tensor
function Tensor:mul(b) end

--- `a / b`, always floating.
---@param b statepack.Operand
---@return statepack.Tensor
function Tensor:div(b) end

--- `a // b`. An integer division by zero gives 0.
---@param b statepack.Operand
---@return statepack.Tensor
function Tensor:idiv(b) end

--- `a % b`, with the sign of `b`.
---@param b statepack.Operand
---@return statepack.Tensor
function Tensor:mod(b) end

--- `a ^ b`.
---@param b statepack.Operand
---@return statepack.Tensor
function Tensor:pow(b) end

--- The lesser, or NaN if either is.
---@param b statepack.Operand
---@return statepack.Tensor
function Tensor:minimum(b) end

--- The greater, or NaN if either is.
---@param b statepack.Operand
---@return statepack.Tensor
function Tensor:maximum(b) end

--- The mask of `a < b`.
---@param b statepack.Operand
---@return statepack.Tensor
function Tensor:lt(b) end

--- The mask of `a <= b`.
---@param b statepack.Operand
---@return statepack.Tensor
function Tensor:le(b) end

--- The mask of `a > b`.
---@param b statepack.Operand
---@return statepack.Tensor
function Tensor:gt(b) end

--- The mask of `a >= b`.
---@param b statepack.Operand
---@return statepack.Tensor
function Tensor:ge(b) end

--- And of masks, or bitwise of integers.
---@param b statepack.Operand
---@return statepack.Tensor
function Tensor:band(b) end

--- Or of masks, or bitwise of integers.
---@param b statepack.Operand
---@return statepack.Tensor
function Tensor:bor(b) end

--- Exclusive or of masks, or bitwise of integers.
---@param b statepack.Operand
---@return statepack.Tensor
function Tensor:bxor(b) end

--- `a << b`, of integers.
---@param b statepack.Operand
---@return statepack.Tensor
function Tensor:shl(b) end

--- `a >> b`, of integers. It keeps the sign.
---@param b statepack.Operand
---@return statepack.Tensor
function Tensor:shr(b) end

--- Adds in place.
---@param b statepack.Operand
---@return statepack.Tensor
function Tensor:add_(b) end

--- Subtracts in place.
---@param b statepack.Operand
---@return statepack.Tensor
function Tensor:sub_(b) end

--- Multiplies in place.
---@param b statepack.Operand
---@return statepack.Tensor
function Tensor:mul_(b) end

--- Divides in place.
---@param b statepack.Operand
---@return statepack.Tensor
function Tensor:div_(b) end

--- The mask of equal values.
---@param b statepack.Operand|boolean
---@return statepack.Tensor
function Tensor:eq(b) end

--- The mask of unequal values.
---@param b statepack.Operand|boolean
---@return statepack.Tensor
function Tensor:ne(b) end

--- `-a`.
---@return statepack.Tensor
function Tensor:neg() end

--- The absolute value.
---@return statepack.Tensor
function Tensor:abs() end

--- -1, 0 or 1, and 0 for NaN.
---@return statepack.Tensor
function Tensor:sign() end

--- 0 in place of negative values.
---@return statepack.Tensor
function Tensor:relu() end

--- Rounded down.
---@return statepack.Tensor
function Tensor:floor() end

--- Rounded up.
---@return statepack.Tensor
function Tensor:ceil() end

--- Rounded to the nearest, ties to even.
---@return statepack.Tensor
function Tensor:round() end

--- The square root.
---@return statepack.Tensor
function Tensor:sqrt() end

--- One over the square root.
---@return statepack.Tensor
function Tensor:rsqrt() end

--- e to the power.
---@return statepack.Tensor
function Tensor:exp() end

--- The natural logarithm.
---@return statepack.Tensor
function Tensor:log() end

--- The sine.
---@return statepack.Tensor
function Tensor:sin() end

--- The cosine.
---@return statepack.Tensor
function Tensor:cos() end

--- The hyperbolic tangent.
---@return statepack.Tensor
function Tensor:tanh() end

--- The error function.
---@return statepack.Tensor
function Tensor:erf() end

--- The logistic function.
---@return statepack.Tensor
function Tensor:sigmoid() end

--- `a:exp() - 1`, accurate near 0.
---@return statepack.Tensor
function Tensor:expm1() end

--- `(1 + a):log()`, accurate near 0.
---@return statepack.Tensor
function Tensor:log1p() end

--- The angle of the point (`b`, `a`), from -pi to pi.
---@param b statepack.Tensor|number
---@return statepack.Tensor
function Tensor:atan2(b) end

--- `a * a:sigmoid()`.
---@return statepack.Tensor
function Tensor:silu() end

--- `a:exp():log1p()`, without its overflow.
---@return statepack.Tensor
function Tensor:softplus() end

--- `a` times the normal distribution function of `a`, or with `tanh`, GPT-2's approximation of that.
---@param options? {tanh: boolean?}
---@return statepack.Tensor
function Tensor:gelu(options) end

--- The mask of NaNs.
---@return statepack.Tensor
function Tensor:isNan() end

--- The mask of values that are neither NaN nor infinite.
---@return statepack.Tensor
function Tensor:isFinite() end

--- Not of a mask, or bitwise of integers.
---@return statepack.Tensor
function Tensor:bnot() end

--- Limited to either bound or both.
---@param low? statepack.Operand
---@param high? statepack.Operand
---@return statepack.Tensor
function Tensor:clamp(low, high) end

--- `a + w * (b - a)`, exact at weights 0 and 1.
---@param b statepack.Operand
---@param w statepack.Operand
---@return statepack.Tensor
function Tensor:lerp(b, w) end

--- `lerp`, in place.
---@param b statepack.Operand
---@param w statepack.Operand
---@return statepack.Tensor
function Tensor:lerp_(b, w) end

---@class statepack
local sp = {}

--- `a` where the mask is true, and `b` elsewhere.
---@param mask statepack.Tensor
---@param a statepack.Operand
---@param b statepack.Operand
---@return statepack.Tensor
function sp.where(mask, a, b) end
