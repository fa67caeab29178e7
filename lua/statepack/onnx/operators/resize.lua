--- Resize, over `nn/resample.lua`. Coordinates are worked out in f32, as ONNX Runtime does, since their rounding
--- decides which slice is the nearest.
local check = require "statepack.check"
local core = require "statepack.core"
local operands = require "statepack.nn.operands"
local resample = require "statepack.nn.resample"
local schema = require "statepack.onnx.schema"

local oneOf, sp, untraced = schema.oneOf, core.public, core.internal.untraced

local function halfPixel(at, scale) return (at + 0.5) / scale - 0.5 end

--- From positions in the result to coordinates, given the scale and the two sizes.
local COORDINATES = {
  half_pixel = halfPixel,
  half_pixel_symmetric = function(at, scale, from, to) return halfPixel(at, scale) + (from - to / scale) / 2 end,
  pytorch_half_pixel = function(at, scale, _, to) return to > 1 and halfPixel(at, scale) or at end,
  align_corners = function(at, _, from, to) return at * (from - 1) / math.max(to - 1, 1) end,
  asymmetric = function(at, scale) return at / scale end,
  tf_half_pixel_for_nn = function(at, scale) return (at + 0.5) / scale end,
}

local ROUNDINGS = {
  round_prefer_floor = function(at) return (at - 0.5):ceil() end,
  round_prefer_ceil = function(at) return (at + 0.5):floor() end,
  floor = function(at) return at:floor() end,
  ceil = function(at) return at:ceil() end,
}

--- The coordinates of the four neighbours of each slice, in rows, and their weights by Keys's cubic.
local function cubicTaps(a, coordinates, size, dtype)
  local taps = coordinates:floor() + sp.tensor { { -1 }, { 0 }, { 1 }, { 2 } }
  local t, c = (taps - coordinates):abs():to(dtype), a.cubic_coeff_a
  local weights = sp.where(t:le(1), ((c + 2) * t - (c + 3)) * t * t + 1, (((t - 5) * t + 8) * t - 4) * c)
  if not a.exclude_outside then return taps, weights end
  weights = weights * taps:ge(0):band(taps:lt(size))
  return taps, weights / weights:sum(1)
end

local function cubic(a, x, d, coordinates)
  local taps, weights = untraced(cubicTaps, a, coordinates, x:size(d), x:dtype())
  local function term(i) return resample.pick(x, d, taps[i]) * operands.along(weights[i], x, d) end
  return term(1) + term(2) + term(3) + term(4)
end

local function resizeAlong(a, x, d, to, scale)
  local from, transform, rounding = x:size(d), a.coordinate_transformation_mode, a.nearest_mode
  if to == from and scale == 1 then return x end
  if a.opset < 11 then
    transform, rounding = "asymmetric", scale < 1 and "ceil" or "floor"
  end
  local coordinates = untraced(function() return COORDINATES[transform](sp.arange(to), scale, from, to) end)
  if a.mode == "nearest" then return resample.pick(x, d, untraced(ROUNDINGS[rounding], coordinates)) end
  return a.mode == "cubic" and cubic(a, x, d, coordinates) or resample.linear(x, d, coordinates)
end

local function asF32(number)
  return untraced(function() return sp.tensor(number):item() end)
end

--- The new size and the scale of each of these dimensions.
local function targetsOf(a, x, dimensions, scales, sizes)
  local bySize, policy, common = sizes and #sizes > 0, a.keep_aspect_ratio_policy, nil
  local given, targets =
    schema.counted(bySize and "sizes" or "scales", bySize and sizes or scales, #dimensions), {}
  for i, d in ipairs(dimensions) do
    local from = x:size(d)
    if not (given[i] >= 0 and given[i] < math.huge) then check.fail("cannot resize by %s", given[i]) end
    local scale = not bySize and given[i] or from == given[i] and 1 or given[i] / from
    targets[i] = { size = bySize and given[i] or math.floor(asF32(from * scale)), scale = scale }
    common = math[policy == "not_larger" and "min" or "max"](common or scale, scale)
  end
  for i, d in ipairs(bySize and policy ~= "stretch" and dimensions or {}) do
    targets[i] = { size = math.floor(x:size(d) * common + 0.5), scale = common }
  end
  return targets
end

local ATTRIBUTES = {
  antialias = oneOf(0),
  axes = schema.ints(),
  coordinate_transformation_mode = oneOf(
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn"
  ),
  cubic_coeff_a = schema.float(-0.75),
  exclude_outside = schema.flag(false),
  extrapolation_value = schema.float(), -- only for the mode that crops
  keep_aspect_ratio_policy = oneOf("stretch", "not_larger", "not_smaller"),
  mode = oneOf("nearest", "linear", "cubic"),
  nearest_mode = oneOf("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"),
}

local function resize(a, x, region, scales, sizes)
  if a.opset < 11 then scales = region end
  if a.mode ~= "nearest" then operands.shapeOf("x", x, 0) end
  local dimensions = schema.dimensions(a.axes, x:nDimension())
  local targets, y =
    targetsOf(a, x, dimensions, scales, sizes), a.mode == "nearest" and x or operands.widened(x)
  for i = #dimensions, 1, -1 do
    y = resizeAlong(a, y, dimensions[i], targets[i].size, targets[i].scale)
  end
  return operands.like(x, y)
end

return {
  Resize = schema.row("x, region:list?, scales:list?, sizes:list?", ATTRIBUTES, resize),
  -- Its name in opset 9.
  Upsample = schema.row(
    "x, scales:list",
    { mode = oneOf("nearest", "linear") },
    function(a, x, scales) return resize({ opset = 9, mode = a.mode }, x, scales) end
  ),
}
