---@meta

--- Only PyTorch files give numbers and booleans; saving turns them into strings.
---@alias statepack.Metadata table<string, string|number|boolean>

---@class statepack.DecodeOptions
---@field only? string|fun(key: any): any a Lua pattern on names, or a test of each name

---@class statepack.LoadOptions: statepack.DecodeOptions
---@field mmap? boolean map the file copy-on-write instead of reading it

---@class statepack.EncodeOptions
---@field metadata? statepack.Metadata
---@field format? "safetensors"|"npy"|"npz"

---@class statepack.SaveOptions: statepack.EncodeOptions
---@field maxShardSize? number|string bytes of values in one file, or a size such as "5GB"

---@class statepack.StreamOptions: statepack.SaveOptions
---@field progress? boolean|fun(done: integer, total: integer, key: any)

---@class statepack
local sp = {}

--- Reads a safetensors, NumPy or PyTorch file, a shard index, or a model's folder.
---@param path string
---@param opts? statepack.LoadOptions
---@return statepack.State
---@return statepack.Metadata
function sp.load(path, opts) end

--- Reads a checkpoint from the bytes of a file.
---@param bytes string
---@param opts? statepack.DecodeOptions
---@return statepack.State
---@return statepack.Metadata
function sp.decode(bytes, opts) end

--- Describes a checkpoint without reading its values.
---@param path string
---@return statepack.Layout
---@return statepack.Metadata
function sp.inspect(path) end

--- `zipWith` from files to a file, one entry at a time.
---@param inputs (string|statepack.Container)[]
---@param outPath string
---@param f statepack.Kernel|fun(...): statepack.Tensor
---@param opts? statepack.StreamOptions
function sp.stream(inputs, outPath, f, opts) end

---@class statepack.Container
local Container = {}

--- Saves atomically, in the format of the path's extension.
---@generic C
---@param self C
---@param path string
---@param opts? statepack.SaveOptions
---@return C
function Container:save(path, opts) end

--- The bytes that `save` would write.
---@param opts? statepack.EncodeOptions
---@return string
function Container:encode(opts) end
