--- PyTorch's names for the floating types, as recipes and config.json have them.
local dtypes = {}

local TORCH_NAMES = { f16 = "float16", bf16 = "bfloat16", f32 = "float32", f64 = "float64" }

--- "bf16" for "bfloat16" or "torch.bfloat16".
---@param name any
---@return string?
function dtypes.fromTorch(name)
  for dtype, torchName in pairs(TORCH_NAMES) do
    if name == torchName or name == "torch." .. torchName then return dtype end
  end
end

--- "bfloat16" for "bf16". Nil for a type that no model computes in.
---@param dtype string?
---@return string?
function dtypes.toTorch(dtype) return TORCH_NAMES[dtype] end

return dtypes
