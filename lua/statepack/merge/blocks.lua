--- Goes through large entries a block at a time, so that what is computed on the way stays small.
local check = require "statepack.check"

local unpack = table.unpack or unpack

local SIZE = 1048576

--- Calls `visit` with the same run of rows from each of the tensors, as views that are freed after the call.
---@param tensors any[] Of one size along their first dimension, or all of rank 0.
---@param visit fun(...: any)
---@param size integer? About how many values a block has.
return function(tensors, visit, size)
  local count = tensors[1]:nElement()
  size = size or SIZE
  if count <= size then return visit(unpack(tensors)) end
  -- Only a view that repeats elements is so large. Each of its blocks would pass the core's own limit.
  if count > 2 ^ 36 then
    check.fail("an entry of %.0f values is too large to read: the limit is 2^36", count)
  end
  local rows = tensors[1]:size(1)
  local step = math.ceil(size / count * rows)
  for first = 1, rows, step do
    local blocks = {}
    for i, tensor in ipairs(tensors) do
      blocks[i] = tensor:narrow(1, first, math.min(step, rows - first + 1))
    end
    visit(unpack(blocks))
    for _, block in ipairs(blocks) do
      block:free()
    end
  end
end
