--- Goes through large entries a block at a time, so that what is computed on the way stays small.
local unpack = table.unpack or unpack

local SIZE = 1048576

local function freeAll(tensors)
  for _, tensor in ipairs(tensors) do
    tensor:free()
  end
end

--- Calls `visit` with the same run of values from each of the tensors, as vectors that are freed after the call.
---@param tensors any[] All of one shape.
---@param visit fun(...: any)
return function(tensors, visit)
  local vectors, count = {}, tensors[1]:nElement()
  for i, tensor in ipairs(tensors) do
    vectors[i] = tensor:flatten()
  end
  for first = 1, count, SIZE do
    local blocks = {}
    for i, vector in ipairs(vectors) do
      blocks[i] = vector:narrow(1, first, math.min(SIZE, count - first + 1))
    end
    visit(unpack(blocks))
    freeAll(blocks)
  end
  freeAll(vectors)
end
