---@meta

--- GGUF and PyTorch files give more than strings. Saving to safetensors turns every value into one.
---@alias statepack.Metadata table<string, string|number|boolean|any[]>

---@alias statepack.Quantization "q8_0"|"q4_0"

---@class statepack.DecodeOptions
---@field only? string|fun(key: any): any a Lua pattern on names, or a test of each name
---@field dtype? statepack.Dtype a floating type that floating entries are cast to as they are read

---@class statepack.LoadOptions: statepack.DecodeOptions
---@field mmap? boolean map the file copy-on-write instead of reading it

---@class statepack.EncodeOptions
---@field metadata? statepack.Metadata
---@field format? "safetensors"|"gguf"|"pytorch"|"npy"|"npz"
---@field quantize? statepack.Quantization|fun(tensor: statepack.Tensor, key: any): (statepack.Quantization|false|nil) for GGUF
---@field metadataTypes? table<string, string> for GGUF: the type, such as "u32", of a key's value or of its items

---@class statepack.SaveOptions: statepack.EncodeOptions
---@field maxShardSize? number|string bytes of values in one file, or a size such as "5GB"
---@field like? string for a folder: a model's folder, whose configuration, tokenizer and other parts are copied
---@field config? table<string, any> for a folder: keys to set in config.json
---@field variant? string for a folder: "fp16" gives model.fp16.safetensors

---@class statepack.StreamOptions: statepack.SaveOptions, statepack.DecodeOptions
---@field progress? boolean|fun(done: integer, total: integer, key: any)

---@class statepack
local sp = {}

--- Reads a safetensors, GGUF, PyTorch, NumPy or ONNX file, a shard index, or a model's folder.
---@param path string
---@param opts? statepack.LoadOptions
---@return statepack.State
---@return statepack.Metadata
function sp.load(path, opts) end

--- Reads a checkpoint from the bytes of a file. Those of a u8 tensor are viewed where alignment allows.
---@param bytes string|statepack.Tensor
---@param opts? statepack.DecodeOptions
---@return statepack.State
---@return statepack.Metadata
---@overload fun(bytes: string|statepack.Tensor, length: integer, opts?: statepack.DecodeOptions): statepack.State, statepack.Metadata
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

--- `flatMap` from a file to a file, one entry at a time.
---@param input string|statepack.Container
---@param outPath string
---@param f fun(tensor: statepack.Tensor, key: any): statepack.Tensor|statepack.Container|table|false
---@param opts? statepack.StreamOptions
function sp.transform(input, outPath, f, opts) end

---@class statepack.Container
local Container = {}

--- Saves atomically, in the format of the path's extension, or as a model's folder.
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
