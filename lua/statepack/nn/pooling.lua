--- Pooling: layers that reduce each window of their last dimensions to one value.
local check = require "statepack.check"
local operands = require "statepack.nn.operands"

local pooling = {}

local like, widened = operands.like, operands.widened
local checkInput, padded, sizes = operands.checkSpatial, operands.padded, operands.sizes

local POOL_KEYS = { "stride", "padding" }

-- Up to this size, a window's elements are quicker combined one by one than by a reduction.
local MAX_UNROLLED = 4

--- Pools along the height and then along the width, which takes fewer steps than both at once. `combine`
--- and `reduce` name the elementwise method and the reduction. Also returns the number of values in a window.
local function pool(x, size, options, fill, combine, reduce)
  options = check.options(options, POOL_KEYS)
  size = sizes("size", size, 2, 1)
  local stride, padding =
    sizes("stride", options.stride, 2, 1, size), sizes("padding", options.padding, 2, 0, 0)
  for i, d in ipairs { -2, -1 } do
    if 2 * padding[i] > size[i] then
      check.fail("padding: %d is more than half of the window's size, %d", padding[i], size[i])
    end
    x = padded(x, d, padding[i], padding[i], fill)
    if x:size(d) < size[i] then
      check.fail("a window of size %d does not fit in a padded size of %d", size[i], x:size(d))
    end
    local slices = x:unfold(d, size[i], stride[i])
    if size[i] == 1 or size[i] > MAX_UNROLLED then
      x = slices[reduce](slices, -1)
    else
      x = slices:select(-1, 1)
      for j = 2, size[i] do
        x = x[combine](x, slices:select(-1, j))
      end
    end
  end
  return x, size[1] * size[2]
end

function pooling.maxPool2d(x, size, options)
  checkInput(x, 2)
  return (pool(x, size, options, -math.huge, "maximum", "max"))
end

function pooling.avgPool2d(x, size, options)
  checkInput(x, 2)
  local sums, count = pool(widened(x), size, options, 0, "add", "sum")
  return like(x, sums / count)
end

return pooling
