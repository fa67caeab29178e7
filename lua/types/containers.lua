---@meta

--- A Layout, a container, a list of shapes, or a list of `{name, shape [, dtype]}`.
---@alias statepack.LayoutLike statepack.Layout|statepack.Container|table

--- Names, shapes and types, without values.
---@class statepack.Layout
---@operator len: integer
local Layout = {}

--- The names, or none.
---@return string[]
function Layout:names() end

--- The number of elements in all.
---@return integer
function Layout:nElement() end

--- One entry.
---@param key integer|string
---@return integer[] shape
---@return statepack.Dtype? dtype
---@return string? name
function Layout:get(key) end

--- What a State and a TensorPack share: an immutable sequence of tensors.
---@class statepack.Container
---@field [integer] statepack.Tensor?
---@operator len: integer
local Container = {}

--- Writes a value to every entry.
---@generic C
---@param self C
---@param value statepack.Element
---@return C
function Container:fill_(value) end

--- A fresh handle to an entry.
---@param key integer|string
---@return statepack.Tensor
function Container:get(key) end

--- An iterator of each entry's name, or else index, and tensor.
---@return fun(): any, statepack.Tensor
function Container:entries() end

--- Its names, shapes and types.
---@return statepack.Layout
function Container:layout() end

--- The entries' shapes.
---@return integer[][]
function Container:shapes() end

--- The entries' type, unless they are mixed or there are none.
---@return statepack.Dtype?
function Container:dtype() end

--- The number of elements in all.
---@return integer
function Container:nElement() end

--- A hash of the names, types, shapes and bits, which is the same on every platform.
---@return string
function Container:digest() end

--- Drops its hold on the tensors. Any other use of it then raises.
function Container:free() end

--- Its entries, then the other's.
---@generic C
---@param self C
---@param other statepack.Container|table
---@return C
function Container:append(other) end

--- The same tensors, checked against a layout and in its order.
---@generic C
---@param self C
---@param layout statepack.LayoutLike
---@return C
function Container:cast(layout) end

--- A copy, in which tied entries stay tied.
---@generic C
---@param self C
---@return C
function Container:clone() end

--- A copy. A floating type applies to the floating entries only, and any other to all.
---@generic C
---@param self C
---@param dtype statepack.Dtype
---@return C
function Container:to(dtype) end

--- A copy on a device.
---@generic C
---@param self C
---@param name string
---@return C
function Container:toDevice(name) end

--- Scales the floating entries so that their norm, with tied ones counted once, is at most `max`.
---@generic C
---@param self C
---@param max number
---@return C
function Container:clipNorm_(max) end

--- Writes the other's values.
---@generic C
---@param self C
---@param other statepack.Container|table
---@return C
function Container:copy_(other) end

--- The sums, in each entry's own type.
---@generic C
---@param self C
---@param other statepack.Container|table
---@return C
function Container:add(other) end

--- `add`, in place.
---@generic C
---@param self C
---@param other statepack.Container|table
---@return C
function Container:add_(other) end

--- The differences, in each entry's own type.
---@generic C
---@param self C
---@param other statepack.Container|table
---@return C
function Container:sub(other) end

--- `sub`, in place.
---@generic C
---@param self C
---@param other statepack.Container|table
---@return C
function Container:sub_(other) end

--- Each entry times a number, in its own type.
---@generic C
---@param self C
---@param c number
---@return C
function Container:scale(c) end

--- `scale`, in place.
---@generic C
---@param self C
---@param c number
---@return C
function Container:scale_(c) end

--- The floating entries interpolated, and copies of the others.
---@generic C
---@param self C
---@param other statepack.Container|table
---@param w number
---@return C
function Container:lerp(other, w) end

--- `lerp`, in place.
---@generic C
---@param self C
---@param other statepack.Container|table
---@param w number
---@return C
function Container:lerp_(other, w) end

--- The results of `f` for each entry, computed in one fused pass.
---@generic C
---@param self C
---@param f statepack.Kernel|fun(x: statepack.Tensor, key: any): statepack.Tensor
---@param ... any further arguments of a kernel
---@return C
function Container:map(f, ...) end

--- `map`, in place.
---@generic C
---@param self C
---@param f statepack.Kernel|fun(x: statepack.Tensor, key: any): statepack.Tensor
---@param ... any further arguments of a kernel
---@return C
function Container:map_(f, ...) end

--- The results of `f` for each pair of entries, computed in one fused pass.
---@generic C
---@param self C
---@param other statepack.Container|table
---@param f statepack.Kernel|fun(x: statepack.Tensor, y: statepack.Tensor, key: any): statepack.Tensor
---@param ... any further arguments of a kernel
---@return C
function Container:zipWith(other, f, ...) end

--- `zipWith`, in place.
---@generic C
---@param self C
---@param other statepack.Container|table
---@param f statepack.Kernel|fun(x: statepack.Tensor, y: statepack.Tensor, key: any): statepack.Tensor
---@param ... any further arguments of a kernel
---@return C
function Container:zipWith_(other, f, ...) end

--- A sequence of tensors that may have names.
---@class statepack.State: statepack.Container
---@operator add(statepack.Container): statepack.State
---@operator sub(statepack.Container): statepack.State
---@operator mul(number): statepack.State
---@operator div(number): statepack.State
---@operator unm: statepack.State
local State = {}

---@class statepack.Partition
---@field left statepack.State
---@field right statepack.State

--- Its tensors, without names.
---@return statepack.TensorPack
function State:toTensorPack() end

--- The names, or none.
---@return string[]
function State:names() end

--- Whether an entry has this name.
---@param name string
---@return boolean
function State:has(name) end

--- A State with one entry replaced by a tensor of the same shape and type.
---@param key integer|string
---@param tensor statepack.Tensor
---@return statepack.State
function State:set(key, tensor) end

--- A State with one more entry, at the end.
---@param tensor statepack.Tensor
---@param name? string
---@return statepack.State
function State:push(tensor, name) end

--- The entries before and after a boundary.
---@param boundary integer|statepack.LayoutLike the left side's length or layout
---@return statepack.Partition
function State:split(boundary) end

--- A sequence of tensors.
---@class statepack.TensorPack: statepack.Container
---@operator add(statepack.Container): statepack.TensorPack
---@operator sub(statepack.Container): statepack.TensorPack
---@operator mul(number): statepack.TensorPack
---@operator div(number): statepack.TensorPack
---@operator unm: statepack.TensorPack
local TensorPack = {}

--- The first tensor.
---@return statepack.Tensor
function TensorPack:head() end

--- All but the first.
---@return statepack.TensorPack
function TensorPack:tail() end

--- A pack with one more entry, at the end.
---@param tensor statepack.Tensor
---@return statepack.TensorPack
function TensorPack:snoc(tensor) end

--- All but the last, and the last.
---@return statepack.TensorPack
---@return statepack.Tensor
function TensorPack:unsnoc() end

--- The entries before and after a boundary.
---@param boundary integer|statepack.LayoutLike the left side's length or layout
---@return statepack.TensorPack left
---@return statepack.TensorPack right
function TensorPack:split(boundary) end

---@class statepack
local sp = {}

--- The layout as a value that can be compared and printed.
---@param layout statepack.LayoutLike
---@return statepack.Layout
function sp.Layout(layout) end

--- `zipWith` over any number of containers. The result is like the first.
---@generic C
---@param containers C[]
---@param f statepack.Kernel|fun(...: any): statepack.Tensor gets a tensor of each, then the key
---@param ... any further arguments of a kernel
---@return C
function sp.zipWith(containers, f, ...) end

--- Call it with a list of tensors, a list of `{name, tensor}`, or tensors by name.
---@class statepack.StateConstructors
---@overload fun(entries: table|statepack.Container): statepack.State
sp.State = {}

--- No entries.
---@return statepack.State
function sp.State.empty() end

--- Zeros, of `dtype`, or else of the layout's types, or else f32.
---@param layout statepack.LayoutLike
---@param dtype? statepack.Dtype
---@return statepack.State
function sp.State.zeros(layout, dtype) end

--- As `zeros`, with another value.
---@param layout statepack.LayoutLike
---@param value statepack.Element
---@param dtype? statepack.Dtype
---@return statepack.State
function sp.State.full(layout, value, dtype) end

--- A State of the pack's tensors.
---@param pack statepack.TensorPack
---@param names? string[]
---@return statepack.State
function sp.State.fromTensorPack(pack, names) end

--- Call it with a list of tensors.
---@class statepack.TensorPackConstructors
---@overload fun(tensors: statepack.Tensor[]|statepack.Container): statepack.TensorPack
sp.TensorPack = {}

--- No entries.
---@return statepack.TensorPack
function sp.TensorPack.empty() end

--- Zeros, of `dtype`, or else of the layout's types, or else f32.
---@param layout statepack.LayoutLike
---@param dtype? statepack.Dtype
---@return statepack.TensorPack
function sp.TensorPack.zeros(layout, dtype) end

--- As `zeros`, with another value.
---@param layout statepack.LayoutLike
---@param value statepack.Element
---@param dtype? statepack.Dtype
---@return statepack.TensorPack
function sp.TensorPack.full(layout, value, dtype) end

--- TorchLean's name for `zeros`.
---@param layout statepack.LayoutLike
---@param dtype? statepack.Dtype
---@return statepack.TensorPack
function sp.TensorPack.zero(layout, dtype) end

--- TorchLean's name for `full`.
---@param layout statepack.LayoutLike
---@param value statepack.Element
---@param dtype? statepack.Dtype
---@return statepack.TensorPack
function sp.TensorPack.fill(layout, value, dtype) end

--- One entry.
---@param tensor statepack.Tensor
---@return statepack.TensorPack
function sp.TensorPack.singleton(tensor) end

--- Two entries.
---@param a statepack.Tensor
---@param b statepack.Tensor
---@return statepack.TensorPack
function sp.TensorPack.pair(a, b) end

--- The tensor, then the pack's entries.
---@param tensor statepack.Tensor
---@param pack statepack.TensorPack
---@return statepack.TensorPack
function sp.TensorPack.cons(tensor, pack) end
