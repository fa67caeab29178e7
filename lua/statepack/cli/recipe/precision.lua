--- Where mergekit rounds. It casts the inputs to the recipe's `dtype`, and holds what it computes from them in that
--- type, so a merge in bf16 depends on it. Our kernels compute in f32 or f64, and round at the same places.
local numeric = require "statepack.numeric"
local sp = require("statepack.core").public

---@class statepack.recipe.Precision
---@field wide "f32"|"f64" The type that kernels compute in.
---@field round fun(x: any): any In a kernel: the nearest values of `dtype`, in the wide type.
---@field constant fun(x: number): number The nearest value of `dtype`.

--- Returns a function of types and flags that calls `make(precision, ...)` once for each combination of them.
--- The first of its arguments is the `dtype`.
---@param make fun(precision: statepack.recipe.Precision, ...: any): any
---@return fun(dtype: string, ...: string|boolean): any
return function(make)
  local made = {}
  return function(dtype, ...)
    local key = dtype
    for _, setting in ipairs({ ... }) do
      key = key .. " " .. tostring(setting)
    end
    if not made[key] then
      local wide = dtype == "f64" and "f64" or "f32"
      local precision = { wide = wide }
      function precision.round(x) return numeric.as(numeric.as(x, dtype), wide) end
      function precision.constant(x) return sp.tensor(x, dtype):item() end
      made[key] = make(precision, ...)
    end
    return made[key]
  end
end
