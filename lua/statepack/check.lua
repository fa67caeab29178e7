--- What the Lua layer needs to fail as the C layer does.
local internal = require("statepack.core").internal

local check = {}

--- Makes `f` a public call: the errors that it raises with `check.fail`, and those of the statepack
--- calls that it makes, get the caller's line and `name` in front. A callback's errors pass unchanged.
---@generic F: function
---@param name string
---@param f F
---@return F
function check.export(name, f) return internal.guard(name, f) end

--- Raises from inside an exported function. The arguments are `string.format`'s.
---@param format string
---@param ... any
function check.fail(format, ...) error(internal.errorMark .. format:format(...), 0) end

--- Runs `f`, and then `cleanUp` however that ended.
---@generic T
---@param cleanUp fun()
---@param f fun(): T?
---@return T
function check.finally(cleanUp, f)
  local succeeded, result = pcall(f)
  cleanUp()
  if not succeeded then error(result, 0) end
  return result
end

--- Returns `f(...)`; or, if statepack refuses it, nil and the reason. Any other error passes, as Ctrl-C must.
---@param f function
---@param ... any
---@return any, string?
function check.attempt(f, ...)
  local succeeded, result = pcall(f, ...)
  if succeeded then return result end
  if type(result) ~= "string" or result:sub(1, #internal.errorMark) ~= internal.errorMark then
    error(result, 0)
  end
  return nil, result:sub(#internal.errorMark + 1)
end

--- The name of a value's type, which for ours is "Tensor", "State", "TensorPack" and so on.
---@type fun(value: any): string
check.typeOf = internal.typeOf

--- A value as a message shows it: a number, a string in quotes, or "a State".
---@type fun(value: any): string
check.describe = internal.describe

--- Raises "expected WHAT, got ..." unless `holds`.
---@param holds any
---@param what string
---@param value any
function check.expect(holds, what, value)
  if not holds then check.fail("expected %s, got %s", what, check.describe(value)) end
end

---@param value any
---@return boolean
function check.isContainer(value)
  local kind = check.typeOf(value)
  return kind == "State" or kind == "TensorPack"
end

--- Returns the options, or an empty table for nil. Raises on a key that is not listed.
---@type fun(options: table?, keys: string[]): table
check.options = internal.checkOptions

--- Returns the length of a table that has no keys but 1 to n, and raises on anything else.
---@type fun(list: any, what: string): integer
check.list = internal.checkList

--- Names an entry as messages do: `entry 3 "fc.weight"`.
---@param index integer
---@param key string|integer
---@return string
function check.entry(index, key)
  return type(key) == "string" and ("entry %d %s"):format(index, check.describe(key))
    or ("entry %d"):format(index)
end

--- Each type's table of methods, by the type's name, for the Lua layer to add to.
---@type table<string, table<string, function>>
check.methods = internal.methods

return check
