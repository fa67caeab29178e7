--- Sums over any number of models, one entry at a time. Each pass of a kernel takes in a group of models, so
--- a small merge is one pass and a large one holds a few tensors. The grouping changes no bit of the result.
local numeric = require "statepack.numeric"
local sp = require("statepack.core").public

local unpack = table.unpack or unpack

local GROUP_IN_MEMORY, GROUP_FROM_FILES = 8, 2

--- All three functions are traced. `base` and `x` come in f32 or f64, as the sums are.
---@class statepack.merge.Recipe
---@field start fun(base: any, scale: any): table The first sums, as a list.
---@field add fun(sums: table, base: any, x: any, weight: any, extra: any): table The sums with one more model.
---@field finish fun(sums: table, base: any, scale: any): any

---@param recipe statepack.merge.Recipe
---@param carried integer How many sums come from an earlier pass.
---@param last boolean
local function passKernel(recipe, carried, last)
  return sp.kernel(function(base, scale, ...)
    local operands, dtype, wide = { ... }, base:dtype(), numeric.wideType(base)
    base = numeric.as(base, wide)
    local sums = carried > 0 and { unpack(operands, 1, carried) } or recipe.start(base, scale)
    for i = carried + 1, #operands, 3 do
      sums = recipe.add(sums, base, numeric.as(operands[i], wide), operands[i + 1], operands[i + 2])
    end
    if last then return numeric.as(recipe.finish(sums, base, scale), dtype) end
    return unpack(sums)
  end)
end

-- The collector would get to them, but only after several more entries had been read.
local function freeTensors(values, first)
  for i = first, #values do
    if type(values[i]) ~= "number" then values[i]:free() end
  end
end

--- Returns the function that merges an entry. `term(i)` gives it the weight for `others[i]`, and perhaps an
--- extra operand. The result has the type of `base`.
---@param recipe statepack.merge.Recipe
---@return fun(base: any, index: integer, others: statepack.merge.Source[], scale: number, term: function): any
return function(recipe)
  local kernels = {}
  local function kernelFor(models, carried, last)
    local key = models * 4 + (carried > 0 and 2 or 0) + (last and 1 or 0)
    kernels[key] = kernels[key] or passKernel(recipe, carried, last)
    return kernels[key]
  end

  return function(base, index, others, scale, term)
    local sums, done = {}, 0
    repeat
      local operands, first, read = { unpack(sums) }, done, 0
      while done < #others and done - first < GROUP_IN_MEMORY and read < GROUP_FROM_FILES do
        done = done + 1
        local x = others[done].read(index)
        local weight, extra = term(done, x)
        local count = #operands
        operands[count + 1], operands[count + 2], operands[count + 3] = x, weight, extra or 0
        if others[done].onDisk then read = read + 1 end
      end
      local last = done == #others
      local kernel = kernelFor(done - first, #sums, last)
      if last or #sums == 0 then
        sums = { kernel(base, scale, unpack(operands)) }
        freeTensors(operands, 1)
      else
        kernel:into(sums, base, scale, unpack(operands))
        freeTensors(operands, #sums + 1)
      end
    until last
    return sums[1]
  end
end
