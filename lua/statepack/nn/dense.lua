--- Linear layers, and the recurrent cells that are made of them.
local check = require "statepack.check"
local internal = require("statepack.core").internal
local operands = require "statepack.nn.operands"

local dense = {}

local leading, like, widened = operands.leading, operands.like, operands.widened

--- Checks an input against a weight and its bias, and returns the shapes of the first two.
local function checkLinear(xName, x, wName, w, bName, b)
  local xShape, wShape = operands.shapeOf(xName, x, 1), operands.shapeOf(wName, w, 2)
  operands.checkFit(xName, xShape, wName, wShape, #wShape - 2)
  if b ~= nil then operands.expectShape(bName, b, leading(wShape, #wShape - 1)) end
  return xShape, wShape
end

local function project(x, w, b)
  local population = w:nDimension() - 2
  if population == 0 then return internal.matmulWithBias(x, w:transpose(1, 2), b) end
  -- Each member's batch, of any rank, becomes the rows of one matrix.
  local shape = x:shape()
  local rows = x:unsqueeze(population + 1):flatten(population + 1, -2)
  local y = internal.matmulWithBias(rows, w:transpose(-1, -2), b)
  return y:reshape(leading(shape, #shape - 1, w:size(-2)))
end

function dense.linear(x, w, b)
  checkLinear("x", x, "w", w, "b", b)
  return like(x, project(widened(x), w, b))
end

function dense.embedding(ids, w)
  local shape = operands.shapeOf("w", w, 2)
  if #shape > 2 then check.fail("w: expected a matrix, got shape %s", operands.shapeText(shape)) end
  return internal.takeRows(w, ids)
end

--- Checks a cell's arguments. Returns two functions that give the share of x, and of h, in gate number i.
--- With a product for each gate, the elementwise work that follows reads dense tensors.
local function gates(count, x, h, wIh, wHh, bIh, bHh)
  local xShape, wShape = checkLinear("x", x, "wIh", wIh, "bIh", bIh)
  local size = operands.shapeOf("h", h, 1)[h:nDimension()]
  operands.expectShape("h", h, leading(xShape, #xShape - 1, size))
  operands.expectShape("wIh", wIh, leading(wShape, #wShape - 2, count * size, xShape[#xShape]))
  operands.expectShape("wHh", wHh, leading(wShape, #wShape - 2, count * size, size))
  checkLinear("h", h, "wHh", wHh, "bHh", bHh)
  local function share(input, w, b)
    return function(i)
      local first = (i - 1) * size + 1
      return project(input, w:narrow(-2, first, size), b and b:narrow(-1, first, size))
    end
  end
  return share(widened(x), wIh, bIh), share(widened(h), wHh, bHh)
end

function dense.gruCell(x, h, wIh, wHh, bIh, bHh)
  local input, hidden = gates(3, x, h, wIh, wHh, bIh, bHh)
  local reset = (input(1) + hidden(1)):sigmoid()
  local new = (input(3) + reset * hidden(3)):tanh()
  local update = (input(2) + hidden(2)):sigmoid()
  return like(h, new + update * (h - new))
end

function dense.lstmCell(x, h, c, wIh, wHh, bIh, bHh)
  local input, hidden = gates(4, x, h, wIh, wHh, bIh, bHh)
  operands.expectShape("c", c, h:shape())
  local function gate(i) return input(i) + hidden(i) end
  local added = gate(1):sigmoid() * gate(3):tanh()
  local cell = gate(2):sigmoid() * c + added
  return like(h, gate(4):sigmoid() * cell:tanh()), like(c, cell)
end

return dense
