--- PyTorch's names for the floating types, as recipes and config.json have them.
local dtypes = {}

local TORCH_NAMES = { f16 = "float16", bf16 = "bfloat16", f32 = "float32", f64 = "float64" }

--- "bf16" for "bfloat16" or "torch.bfloat16".
---@param name string?
---@return string?
function dtypes.fromTorch(name)
  for dtype, torchName in pairs(TORCH_NAMES) do
    if name == torchName or name == "torch." .. torchName then return dtype end
  end
end

--- The keys that make a config.json state this type. Transformers has had two, and still reads the older.
---@param config table
---@param dtype string?
---@return table
function dtypes.configChanges(config, dtype)
  local changes = {}
  if config.dtype then changes.dtype = TORCH_NAMES[dtype] end
  if config.torch_dtype or not config.dtype then changes.torch_dtype = TORCH_NAMES[dtype] end
  return changes
end

return dtypes
