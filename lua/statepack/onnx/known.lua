--- A *known* tensor is one whose values follow from the file and from the inputs' shapes. It is computed outside
--- any trace, so Lua can read it even while a function is compiled, and to that function it is a constant.
local check = require "statepack.check"
local internal = require("statepack.core").internal

local untraced = internal.untraced

local known = {}

local MAX_LIST = 65536
local UNKNOWN = "an input's values decide a shape or a branch here, and a traced function cannot read them; "
  .. "give that input as a Lua number or list, or call forward directly"

--- Exporters write the greatest i64 for "to the end". This means the same, and no sum of a few overflows.
known.MAX_INTEGER = math.floor(2 ^ 53)

--- From each known tensor to true, or to its list once that has been read.
local lists = setmetatable({}, { __mode = "k" })

--- Makes a tensor known, and returns it. Nothing may write to it from now on.
---@param tensor statepack.Tensor
---@return statepack.Tensor
function known.add(tensor)
  lists[tensor] = lists[tensor] or true
  return tensor
end

---@param tensor statepack.Tensor
---@return boolean
function known.has(tensor) return lists[tensor] ~= nil end

local function read(tensor)
  if tensor:nElement() > MAX_LIST then
    check.fail("expected at most %d sizes or settings, got %d", MAX_LIST, tensor:nElement())
  end
  local dtype, bound = tensor:dtype(), known.MAX_INTEGER
  local list = (dtype == "i64" and tensor:clamp(-bound, bound) or tensor):toList()
  list.dtype = dtype
  return list
end

--- The values of a tensor, as a list with the field `dtype` that is not to be changed. Of a tensor that is not
--- known, only a direct call can read them.
---@param tensor statepack.Tensor
---@return table
function known.list(tensor)
  if not lists[tensor] then
    if internal.isTracing() then check.fail(UNKNOWN) end
    return read(tensor)
  end
  if lists[tensor] == true then lists[tensor] = untraced(read, tensor) end
  return lists[tensor] --[[@as table]]
end

--- The value of a known tensor that has one, and otherwise nil.
---@param tensor statepack.Tensor?
---@return any
function known.item(tensor)
  if tensor and lists[tensor] and tensor:nElement() == 1 then return known.list(tensor)[1] end
end

--- `f(tensor)`, outside the trace if the tensor is known.
---@param f fun(tensor: statepack.Tensor): statepack.Tensor
---@param tensor statepack.Tensor
---@return statepack.Tensor
function known.apply(f, tensor) return lists[tensor] and untraced(f, tensor) or f(tensor) end

return known
