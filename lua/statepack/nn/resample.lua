--- Resizing, one dimension at a time. A *coordinate* says where a slice of the result lies among those of the
--- input, counting from 0. Coordinates follow from sizes alone, so they are worked out outside any trace.
local check = require "statepack.check"
local core = require "statepack.core"
local numeric = require "statepack.numeric"
local operands = require "statepack.nn.operands"

local sp, untraced = core.public, core.internal.untraced

local resample = {}

local KEYS = { "size", "scaleFactor", "mode", "alignCorners" }
local LINEAR_MODES = { "linear", "bilinear", "trilinear" }

--- For `take`. A whole coordinate outside the input reads its edge.
local function indicesOf(coordinates, size) return coordinates:clamp(0, size - 1):to "i64" + 1 end

--- The slices of x at these whole coordinates.
function resample.pick(x, d, coordinates) return x:take(d, untraced(indicesOf, coordinates, x:size(d))) end

--- Each slice lies on the straight line between its two neighbours.
function resample.linear(x, d, coordinates)
  local below, above, weights = untraced(function(last, dtype)
    local inside = coordinates:clamp(0, last)
    return inside:floor(), inside:floor() + 1, (inside - inside:floor()):to(dtype)
  end, x:size(d) - 1, x:dtype())
  return resample.pick(x, d, below):lerp(resample.pick(x, d, above), operands.along(weights, x, d))
end

--- The new size of each spatial dimension, and the factors if it follows from them.
local function newSizes(shape, options)
  local count, given = #shape - 2, options.scaleFactor
  if (options.size == nil) == (given == nil) then check.fail "expected either size or scaleFactor" end
  if given == nil then return operands.sizes("size", options.size, count, 1), {} end
  if type(given) == "table" and check.list(given, "a list of factors") ~= count then
    check.fail("scaleFactor: expected one number or a list of %d, got a list of %d", count, #given)
  end
  local sizes, factors = {}, {}
  for i = 1, count do
    factors[i] = numeric.nonNegative("scaleFactor", type(given) == "table" and given[i] or given)
    sizes[i] = math.floor(shape[i + 2] * factors[i])
  end
  return operands.sizes("the size that scaleFactor gives", sizes, count, 1), factors
end

function resample.interpolate(x, options)
  options = check.options(options, KEYS)
  local shape = operands.shapeOf("x", x, 3)
  local sizes, factors = newSizes(shape, options)
  local mode, alignCorners = options.mode, numeric.flag("alignCorners", options.alignCorners)
  local linear = mode ~= nil and mode ~= "nearest"
  if linear and mode ~= "linear" and mode ~= LINEAR_MODES[#sizes] then
    local text = operands.shapeText(shape)
    check.fail('mode: expected "nearest" or "linear" for shape %s, got %s', text, check.describe(mode))
  end
  if alignCorners and not linear then check.fail 'alignCorners: needs the mode "linear"' end

  local dtype = numeric.wideType(x)
  local function coordinates(from, to, factor)
    local at, step = sp.arange(to, dtype), factor and 1 / factor or from / to
    if not linear then return (at * step):to("f32"):floor() end
    return alignCorners and at * ((from - 1) / math.max(to - 1, 1)) or (at + 0.5) * step - 0.5
  end
  local y = linear and operands.widened(x) or x
  for d = #shape, 3, -1 do
    local from, to = shape[d], sizes[d - 2]
    if from == 0 then check.fail("x: shape %s has nothing to interpolate", operands.shapeText(shape)) end
    if to ~= from then
      y = resample[linear and "linear" or "pick"](y, d, untraced(coordinates, from, to, factors[d - 2]))
    end
  end
  return rawequal(y, x) and x:clone() or operands.like(x, y)
end

return resample
