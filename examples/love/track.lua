-- A closed road, and a map of how far each pixel is from its edge and how far along it.
local track = { WIDTH = 720, HEIGHT = 600, HALF_ROAD = 23, points = {}, length = 0 }

-- stylua: ignore
local corners = {
  { 250, 540 }, { 450, 545 }, { 620, 535 }, { 665, 445 }, { 585, 385 }, { 470, 415 }, { 425, 335 },
  { 520, 275 }, { 640, 235 }, { 655, 110 }, { 540, 60 }, { 440, 130 }, { 370, 215 }, { 295, 165 },
  { 250, 70 }, { 120, 65 }, { 65, 170 }, { 130, 265 }, { 250, 315 }, { 245, 405 }, { 110, 405 },
  { 65, 485 }, { 130, 540 },
}

local function spline(first, axis, t)
  local function at(offset) return corners[(first + offset - 1) % #corners + 1][axis] end
  local a, b, c, d = at(-1), at(0), at(1), at(2)
  return b + t * (c - a + t * (2 * a - 5 * b + 4 * c - d + t * (3 * (b - c) + d - a))) / 2
end

for corner = 1, #corners do
  for step = 0, 39 do
    local x, y = spline(corner, 1, step / 40), spline(corner, 2, step / 40)
    local last = track.points[#track.points] or { x = x, y = y }
    track.length = track.length + math.sqrt((x - last.x) ^ 2 + (y - last.y) ^ 2)
    table.insert(track.points, { x = x, y = y, along = track.length })
  end
end

local room, along = {}, {}
for pixel = 1, track.WIDTH * track.HEIGHT do
  room[pixel], along[pixel] = 0, 0
end

local function pixelAt(x, y) return math.floor(y + 0.5) * track.WIDTH + math.floor(x + 0.5) + 1 end

for _, point in ipairs(track.points) do
  for y = math.floor(point.y) - track.HALF_ROAD, point.y + track.HALF_ROAD do
    for x = math.floor(point.x) - track.HALF_ROAD, point.x + track.HALF_ROAD do
      local pixel, toEdge = pixelAt(x, y), track.HALF_ROAD - math.sqrt((x - point.x) ^ 2 + (y - point.y) ^ 2)
      if toEdge > room[pixel] then
        room[pixel], along[pixel] = toEdge, point.along
      end
    end
  end
end

--- The distance to the road's edge, which is 0 off the road, and the distance from the start.
function track.at(x, y)
  local pixel = pixelAt(x, y)
  return room[pixel], along[pixel]
end

--- How far one sees in a direction before the road ends, up to `most`.
function track.look(x, y, angle, most)
  local dx, dy, distance = math.cos(angle), math.sin(angle), 0
  repeat
    local free = room[pixelAt(x + dx * distance, y + dy * distance)]
    distance = distance + free
  until free < 1 or distance >= most
  return math.min(distance, most)
end

return track
