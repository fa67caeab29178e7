---@meta

---@class statepack.State
local State = {}

---@alias statepack.EntryTest string|fun(tensor: statepack.Tensor, key: any): any

--- The entries whose name matches a Lua pattern, or that a function accepts.
---@param test statepack.EntryTest
---@return statepack.State
function State:filter(test) end

--- The entries that `filter` would leave out.
---@param test statepack.EntryTest
---@return statepack.State
function State:drop(test) end

--- Changes every name as `string.gsub` would, or to a function's result unless that is nil.
---@param pattern string
---@param replacement string|table|function
---@return statepack.State
---@overload fun(self: statepack.State, f: fun(key: any, tensor: statepack.Tensor): string?): statepack.State
---@overload fun(self: statepack.State, names: table<string, string>): statepack.State
function State:rename(pattern, replacement) end

--- Replaces each entry by a tensor of any shape, a list of `{name, tensor}`, or for `false` by nothing.
---@param f fun(tensor: statepack.Tensor, key: any): statepack.Tensor|statepack.Container|table|false
---@return statepack.State
function State:flatMap(f) end

--- Takes the other's tensors in place of those with the same name, shape and type.
---@param other statepack.Container|table
---@return statepack.State
function State:update(other) end

---@class statepack
local sp = {}

--- The tensors in nested tables and containers, named by their keys joined with dots.
---@param nested table|statepack.Container|statepack.Tensor
---@param prefix? string
---@return statepack.State
function sp.flatten(nested, prefix) end

--- Nested tables of the tensors whose names lie under the prefix.
---@param state statepack.Container
---@param prefix? string
---@return any
function sp.unflatten(state, prefix) end
