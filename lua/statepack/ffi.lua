--- Tensors over memory from LuaJIT's ffi or from LÖVE, and pointers to a tensor's memory. Nothing is copied.
--- As with the ffi itself, a wrong pointer or size can crash the process.
local check = require "statepack.check"
local internal = require("statepack.core").internal

local found, ffi = pcall(require, "ffi")
if not (found and jit) then error("statepack.ffi needs LuaJIT and its ffi library", 0) end

require "statepack"

local C_TYPES = {
  f64 = "double",
  f32 = "float",
  i64 = "int64_t",
  i32 = "int32_t",
  i16 = "int16_t",
  i8 = "int8_t",
  u64 = "uint64_t",
  u32 = "uint32_t",
  u16 = "uint16_t",
  u8 = "uint8_t",
  bool = "bool",
}

--- C has no type for the others, so their pointers are to the bits of each element.
local OTHER_C_TYPES = { f16 = "uint16_t", bf16 = "uint16_t", c64 = "complex float" }

--- Element types by the way LuaJIT spells their C types, which for uint8_t is "unsigned char".
local DTYPES = { char = "i8", ["complex float"] = "c64" }
for dtype, name in pairs(C_TYPES) do
  DTYPES[tostring(ffi.typeof(name)):match "^ctype<(.*)>$"] = dtype
end

local WANTED = "a pointer, an array or a LÖVE Data"

local Cell, VoidPointer = ffi.typeof "void *[1]", ffi.typeof "void *"

---@class statepack.ffi.Memory
---@field address any a cdata pointer or array
---@field bytes? integer where it is known
---@field dtype? string where the C type tells
---@field const? boolean

---@return statepack.ffi.Memory
local function describeCdata(data)
  local spelling = tostring(ffi.typeof(data)):match "^ctype<(.*)>$"
  -- As in "float *", "float (*)[4]", "float [4]" or "float (&)[4]".
  local element, declarator = spelling:match "^(.-) ?([%*%[%(].*)$"
  check.expect(element and not tostring(data):find "^ctype<", WANTED, data)
  local isArray = declarator:find "^%**%[" or declarator:find "^%(&%)%["
  local plain, qualifiers = element:gsub("volatile ", ""):gsub("^const ", "")
  return {
    address = data,
    bytes = isArray and ffi.sizeof(data),
    dtype = DTYPES[plain],
    const = qualifiers > 0,
  }
end

local function isLoveData(data)
  return type(data) == "userdata"
    and type(getmetatable(data)) == "table"
    and data.typeOf
    and data:typeOf "Data"
end

---@return statepack.ffi.Memory
local function describe(data)
  if type(data) == "cdata" then return describeCdata(data) end
  check.expect(isLoveData(data), WANTED, data)
  return { address = data:getFFIPointer(), bytes = data:getSize() }
end

local M = {}

--- A tensor over the memory of `data`, which it keeps alive, as it does `options.owner`.
---@type fun(data: any, shape: integer[]|integer, dtype?: string|table, options?: { owner?: any, readonly?: boolean }): statepack.Tensor
M.wrap = check.export("wrap", function(data, shape, dtype, options)
  if type(dtype) == "table" and options == nil then
    dtype, options = nil, dtype
  end
  options = check.options(options, { "owner", "readonly" })
  local readonly = options.readonly
  check.expect(readonly == nil or type(readonly) == "boolean", "true or false for readonly", readonly)
  local memory = describe(data)
  local cell = Cell(ffi.cast(VoidPointer, memory.address))
  dtype = dtype or memory.dtype or "f32"
  return internal.wrapAddress(
    cell,
    memory.bytes or nil,
    shape,
    dtype,
    readonly or memory.const,
    { data, options.owner }
  )
end)

--- A handle of its own for each pointer that a script still has, so that `free` cannot leave it dangling.
local pointedTo = setmetatable({}, { __mode = "k" })

local pointerTypes = setmetatable({}, {
  __index = function(types, name)
    types[name] = ffi.typeof(name .. " *")
    return types[name]
  end,
})

--- A typed pointer to the elements of a contiguous tensor, which it keeps alive. It is const if the tensor is
--- read-only.
---@type fun(tensor: statepack.Tensor): any
M.pointer = check.export("pointer", function(tensor)
  local cell = Cell()
  local readonly = internal.locate(cell, tensor)
  local element = C_TYPES[tensor:dtype()] or OTHER_C_TYPES[tensor:dtype()] or "uint8_t"
  local pointer = ffi.cast(pointerTypes[readonly and "const " .. element or element], cell[0])
  pointedTo[pointer] = tensor:alias()
  return pointer
end)

return M
