---@meta

--- The short names. PyTorch's spellings, such as "float32", are accepted too.
---@alias statepack.Dtype "f64"|"f32"|"f16"|"bf16"|"i64"|"i32"|"i16"|"i8"|"u8"|"bool"|"u16"|"u32"|"u64"|"f8_e4m3"|"f8_e5m2"|string

---@alias statepack.Element number|boolean

---@class statepack
local sp = {}

--- A tensor shaped as the nested lists are. A number gives rank 0.
---@param values table|statepack.Element
---@param dtype? statepack.Dtype
---@return statepack.Tensor
function sp.tensor(values, dtype) end

--- A tensor of shape `{1}`.
---@param value statepack.Element
---@param dtype? statepack.Dtype
---@return statepack.Tensor
function sp.scalar(value, dtype) end

--- A tensor of rank 1.
---@param values statepack.Element[]
---@param dtype? statepack.Dtype
---@return statepack.Tensor
function sp.vector(values, dtype) end

--- A tensor of rank 2.
---@param values statepack.Element[][]
---@param dtype? statepack.Dtype
---@return statepack.Tensor
function sp.matrix(values, dtype) end

--- A tensor of rank 3.
---@param values statepack.Element[][][]
---@param dtype? statepack.Dtype
---@return statepack.Tensor
function sp.cuboid(values, dtype) end

--- A tensor from one flat list, in row-major order.
---@param shape integer[]
---@param values statepack.Element[]
---@param dtype? statepack.Dtype
---@return statepack.Tensor
function sp.fromList(shape, values, dtype) end

--- A tensor from a copy of raw, little-endian bytes.
---@param shape integer[]
---@param bytes string
---@param dtype? statepack.Dtype
---@return statepack.Tensor
function sp.fromBytes(shape, bytes, dtype) end

--- A tensor of shape `{0}`.
---@param dtype? statepack.Dtype
---@return statepack.Tensor
function sp.empty(dtype) end

--- A tensor of zeros.
---@param shape integer[]
---@param dtype? statepack.Dtype
---@return statepack.Tensor
---@overload fun(size: integer, ...: integer|statepack.Dtype): statepack.Tensor
function sp.zeros(shape, dtype) end

--- A tensor of ones.
---@param shape integer[]
---@param dtype? statepack.Dtype
---@return statepack.Tensor
---@overload fun(size: integer, ...: integer|statepack.Dtype): statepack.Tensor
function sp.ones(shape, dtype) end

--- A tensor of one value.
---@param shape integer[]
---@param value statepack.Element
---@param dtype? statepack.Dtype
---@return statepack.Tensor
function sp.full(shape, value, dtype) end

--- The values 0 to `n - 1`.
---@param n integer
---@param dtype? statepack.Dtype
---@return statepack.Tensor
function sp.arange(n, dtype) end

--- A matrix with 1 on its diagonal and 0 elsewhere.
---@param rows integer
---@param columns? integer default `rows`
---@param dtype? statepack.Dtype
---@return statepack.Tensor
---@overload fun(rows: integer, dtype: statepack.Dtype): statepack.Tensor
function sp.eye(rows, columns, dtype) end

--- Views of the tensors, each expanded to their common shape.
---@param tensors statepack.Tensor[]
---@return statepack.Tensor[]
function sp.broadcast(tensors) end

--- A view of a storage. `t[i]` is a view of a slice, or at rank 1 an element.
---@class statepack.Tensor
---@field [integer] any
---@operator len: integer
local Tensor = {}

--- The sizes.
---@return integer[]
function Tensor:shape() end

--- The strides, in elements.
---@return integer[]
function Tensor:strides() end

--- One dimension's size.
---@param d integer
---@return integer
---@overload fun(self: statepack.Tensor): integer[]
function Tensor:size(d) end

--- One dimension's stride.
---@param d integer
---@return integer
---@overload fun(self: statepack.Tensor): integer[]
function Tensor:stride(d) end

--- The rank.
---@return integer
function Tensor:nDimension() end

--- The number of elements.
---@return integer
function Tensor:nElement() end

--- The element type's short name.
---@return statepack.Dtype
function Tensor:dtype() end

--- Whether the element type is floating.
---@return boolean
function Tensor:isFloat() end

--- The name of its device.
---@return string
function Tensor:device() end

--- Whether the elements lie in row-major order with no gaps.
---@return boolean
function Tensor:isContiguous() end

--- Whether it has this shape.
---@param shape integer[]
---@return boolean
function Tensor:isSize(shape) end

--- Whether both are the same view of the same storage.
---@param other statepack.Tensor
---@return boolean
function Tensor:isSetTo(other) end

--- The shape as text, such as `[2 x 3]`.
---@return string
function Tensor:sizeDesc() end

--- The element at one index for each dimension.
---@param ... integer
---@return any
function Tensor:get(...) end

--- Writes one element: an index for each dimension, then the value.
---@param ... statepack.Element
---@return statepack.Tensor
function Tensor:set_(...) end

--- The only element.
---@return any
function Tensor:item() end

--- Nested lists, or at rank 0 the element.
---@return any
function Tensor:toTable() end

--- One flat list. A given list is filled and cut to length.
---@param list? table
---@return any[]
function Tensor:toList(list) end

--- The raw bytes, in row-major order.
---@return string
function Tensor:toBytes() end

--- Writes one value everywhere.
---@param value statepack.Element
---@return statepack.Tensor
function Tensor:fill_(value) end

--- Writes the values of a tensor that broadcasts to this one, or of a nested or flat table.
---@param source statepack.Tensor|table
---@return statepack.Tensor
function Tensor:copy_(source) end

--- Another handle to the same view.
---@return statepack.Tensor
function Tensor:alias() end

--- The same view, through which no gradient passes.
---@return statepack.Tensor
function Tensor:detach() end

--- A view of `n` slices, from `first` on.
---@param d integer
---@param first integer
---@param n integer
---@return statepack.Tensor
function Tensor:narrow(d, first, n) end

--- A view of one slice, without that dimension.
---@param d integer
---@param i integer
---@return statepack.Tensor
function Tensor:select(d, i) end

--- A view with two dimensions exchanged.
---@param d1 integer
---@param d2 integer
---@return statepack.Tensor
---@overload fun(self: statepack.Tensor): statepack.Tensor
function Tensor:transpose(d1, d2) end

--- A view whose dimension `k` is dimension `dims[k]`.
---@param dims integer[]
---@return statepack.Tensor
---@overload fun(self: statepack.Tensor, ...: integer): statepack.Tensor
function Tensor:permute(dims) end

--- A view of sliding windows, which a new last dimension runs through.
---@param d integer
---@param size integer
---@param step integer
---@return statepack.Tensor
function Tensor:unfold(d, size, step) end

--- A view that repeats dimensions of size 1. A size of -1 stays as it is.
---@param shape integer[]
---@return statepack.Tensor
---@overload fun(self: statepack.Tensor, ...: integer): statepack.Tensor
function Tensor:expand(shape) end

--- A view in another shape, of which one size may be -1. Raises if no strides can give it.
---@param shape integer[]
---@return statepack.Tensor
---@overload fun(self: statepack.Tensor, ...: integer): statepack.Tensor
function Tensor:view(shape) end

--- As `view`, but copies if it must.
---@param shape integer[]
---@return statepack.Tensor
---@overload fun(self: statepack.Tensor, ...: integer): statepack.Tensor
function Tensor:reshape(shape) end

--- `reshape` to rank 1.
---@param first? integer default 1
---@param last? integer default -1
---@return statepack.Tensor
function Tensor:flatten(first, last) end

--- A view of the same bytes as another type. The last dimension scales with the width.
---@param dtype statepack.Dtype
---@return statepack.Tensor
function Tensor:bitcast(dtype) end

--- The same view if it is contiguous, and otherwise a copy.
---@return statepack.Tensor
function Tensor:contiguous() end

--- A view without the dimensions of size 1, or without `d` if that is one.
---@param d? integer
---@return statepack.Tensor
function Tensor:squeeze(d) end

--- A view with a new dimension of size 1.
---@param d integer
---@return statepack.Tensor
function Tensor:unsqueeze(d) end

--- Views of these sizes, or of one size.
---@param sizes integer[]|integer
---@param d? integer default 1
---@return statepack.Tensor[]
function Tensor:split(sizes, d) end

--- At most `n` views of one size, which the last may fall short of.
---@param n integer
---@param d? integer default 1
---@return statepack.Tensor[]
function Tensor:chunk(n, d) end

--- A contiguous copy.
---@return statepack.Tensor
function Tensor:clone() end

--- A copy in another type.
---@param dtype statepack.Dtype
---@return statepack.Tensor
function Tensor:to(dtype) end

--- A copy on a device.
---@param name string
---@return statepack.Tensor
function Tensor:toDevice(name) end

--- A copy in the shape of another tensor with as many elements.
---@param other statepack.Tensor
---@return statepack.Tensor
function Tensor:resizeAs(other) end
