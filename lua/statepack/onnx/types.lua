--- ONNX's numbers for element types.
local types = {}

--- Those that compute.
local DTYPES = {
  "f32",
  "u8",
  "i8",
  [5] = "i16",
  [6] = "i32",
  [7] = "i64",
  [9] = "bool",
  [10] = "f16",
  [11] = "f64",
  [16] = "bf16",
}

local OTHERS = {
  [0] = "undefined",
  [4] = "u16",
  [8] = "string",
  [12] = "u32",
  [13] = "u64",
  [14] = "c64",
  [15] = "complex128",
  [17] = "f8_e4m3",
  [18] = "f8_e4m3fnuz",
  [19] = "f8_e5m2",
  [20] = "f8_e5m2fnuz",
  [21] = "uint4",
  [22] = "int4",
  [23] = "float4e2m1",
  [24] = "f8_e8m0",
}

--- The type's name, and whether a graph can compute with it.
---@param number integer?
---@return string, boolean
function types.named(number)
  number = number or 0
  return DTYPES[number] or OTHERS[number] or ("number %d"):format(number), DTYPES[number] ~= nil
end

return types
