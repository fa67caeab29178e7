--- Sums over any number of models, one entry at a time. Each pass of a kernel takes in a group of models, so
--- a small merge is one pass and a large one holds a few tensors. The grouping changes no bit of the result.
local numeric = require "statepack.numeric"
local sp = require("statepack.core").public

local unpack = table.unpack or unpack

local MAX_GROUP = 8

--- The functions are traced, as parts of a kernel. `base` and `x` reach them in the type of the sums.
---@class statepack.merge.Sums
---@field sums integer How many sums there are.
---@field start fun(base: any, ...: any): table The first sums, as a list. It gets the scalars, as `finish` does.
---@field add fun(sums: table, base: any, x: any, ...: any): table The sums with one more model and its operands.
---@field finish fun(sums: table, base: any, ...: any): any

-- The kernel takes the base, the sums of an earlier pass, each model with its operands, and the scalars.
---@param rule statepack.merge.Sums
---@param pass {carried: integer, models: integer, stride: integer, last: boolean} A model has `stride` arguments.
local function passKernel(rule, pass, dtype)
  return sp.kernel(function(base, ...)
    local arguments, wide = { ... }, numeric.wideType(base)
    local function widen(x) return numeric.as(x, wide) end
    local firstScalar = pass.carried + pass.models * pass.stride + 1
    base = widen(base)
    local sums = pass.carried > 0 and { unpack(arguments, 1, pass.carried) }
      or rule.start(base, unpack(arguments, firstScalar))
    for i = pass.carried + 1, firstScalar - 1, pass.stride do
      sums = rule.add(sums, base, widen(arguments[i]), unpack(arguments, i + 1, i + pass.stride - 1))
    end
    if pass.last then return numeric.as(rule.finish(sums, base, unpack(arguments, firstScalar)), dtype) end
    return unpack(sums)
  end)
end

local function append(list, ...)
  for _, value in ipairs({ ... }) do
    list[#list + 1] = value
  end
  return select("#", ...)
end

-- The collector would get to them, but only after several more entries had been read.
local function freeTensors(values, first, last)
  for i = first, last do
    if type(values[i]) ~= "number" then values[i]:free() end
  end
end

-- How many files a pass reads: all of them if they take no more room than carrying the sums would.
local function filesPerPass(rule, base, others)
  local count = 0
  for _, other in ipairs(others) do
    if other.onDisk then count = count + 1 end
  end
  local perSum = base:dtype() == numeric.wideType(base) and 1 or 2
  if count <= rule.sums * perSum then return math.huge end
  return rule.sums > 2 and 1 or 2
end

--- Returns the function that merges an entry. `operands(others[i], x, i)` gives it the further arguments of `rule.add`
--- for the model whose entry is `x`: as many for each model. Tensors among them are freed after use. The last
--- arguments are the scalars, which may be tensors too, and stay the caller's.
---@param rule statepack.merge.Sums
---@return fun(base: any, others: statepack.merge.Input[], dtype: string, operands: function, ...: number): any
return function(rule)
  local kernels = {}
  local function kernelFor(pass, dtype)
    local key = ("%d %d %s"):format(pass.models, pass.carried, pass.last and dtype or "")
    kernels[key] = kernels[key] or passKernel(rule, pass, dtype)
    return kernels[key]
  end

  return function(base, others, dtype, operands, ...)
    local sums, done, maxRead = {}, 0, filesPerPass(rule, base, others)
    repeat
      local arguments, pass, read = { unpack(sums) }, { carried = #sums, models = 0, stride = 1 }, 0
      while done < #others and pass.models < MAX_GROUP and read < maxRead do
        done, pass.models = done + 1, pass.models + 1
        local x = others[done].read()
        pass.stride = append(arguments, x, operands(others[done], x, done))
        if others[done].onDisk then read = read + 1 end
      end
      local owned = #arguments
      append(arguments, ...)
      pass.last = done == #others

      local kernel = kernelFor(pass, dtype)
      if #sums > 0 and not pass.last then
        kernel:into(sums, base, unpack(arguments))
        freeTensors(arguments, #sums + 1, owned)
      elseif #sums > 0 and sums[1]:dtype() == dtype then
        kernel:into(sums[1], base, unpack(arguments)) -- The result takes the place of the first sum.
        freeTensors(arguments, 2, owned)
      else
        sums = { kernel(base, unpack(arguments)) }
        freeTensors(arguments, 1, owned)
      end
    until pass.last
    return sums[1]
  end
end
