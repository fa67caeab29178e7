-- Draws a race, and beside it how the generations have done.
local Race = require "race"
local track = require "track"

local g = love.graphics

local GROUND, PANEL, ROAD, KERB =
  { 0.05, 0.07, 0.1 }, { 0.08, 0.1, 0.15 }, { 0.13, 0.16, 0.22 }, { 0.3, 0.36, 0.47 }
local TEXT, FAINT = { 0.92, 0.94, 0.97 }, { 0.56, 0.62, 0.72 }
local GOLD, BLUE, RED = { 1, 0.78, 0.25 }, { 0.3, 0.78, 1 }, { 1, 0.38, 0.38 }
local LEFT, WIDTH = track.WIDTH + 24, 232

local small, large = g.newFont(13), g.newFont(26)

local function paint(colour, alpha) g.setColor(colour[1], colour[2], colour[3], alpha or 1) end

local function mix(from, to, share)
  share = math.max(0, math.min(1, share))
  local function channel(i) return from[i] + (to[i] - from[i]) * share end
  return channel(1), channel(2), channel(3)
end

local function renderRoad()
  local pixels = love.image.newImageData(track.WIDTH, track.HEIGHT)
  pixels:mapPixel(function(x, y)
    local room, along = track.at(x, y)
    if room < 2 then
      return mix(GROUND, KERB, room / 1.2)
    elseif along < 10 and (math.floor(x / 5) + math.floor(y / 5)) % 2 == 0 then
      return mix(ROAD, TEXT, 0.6)
    end
    return mix(KERB, ROAD, (room - 2) / 1.2)
  end)
  return g.newImage(pixels)
end
local road = renderRoad()

local function drawTrail(car, points)
  if #car.trail >= 4 then g.line(unpack(car.trail, math.max(1, #car.trail - 2 * points + 1))) end
end

local function drawCar(car, size)
  g.push()
  g.translate(car.x, car.y)
  g.rotate(car.angle)
  g.polygon("fill", size, 0, -size * 0.7, size * 0.6, -size * 0.7, -size * 0.6)
  g.pop()
end

local function drawCars(race)
  for _, car in ipairs(race.cars) do
    local colour = car.crashed and RED or BLUE
    paint(colour, 0.16)
    drawTrail(car, car.crashed and 10 or 24)
    paint(colour, car.crashed and 0.6 or 0.9)
    drawCar(car, car.crashed and 3.5 or 5.5)
  end
  local leader = race.leader
  paint(GOLD, 0.45)
  for _, ray in ipairs(leader.crashed and {} or Race.RAYS) do
    local angle = leader.angle + ray
    local distance = track.look(leader.x, leader.y, angle, Race.SIGHT)
    local x, y = leader.x + math.cos(angle) * distance, leader.y + math.sin(angle) * distance
    g.line(leader.x, leader.y, x, y)
    g.circle("fill", x, y, 2)
  end
  paint(GOLD)
  drawCar(leader, 8)
end

local function drawChart(history, top, height)
  local laps, left, width = 1, LEFT + 26, WIDTH - 26
  for _, generation in ipairs(history) do
    laps = math.max(laps, math.ceil(generation.best * 2) / 2)
  end
  for lap = 0, laps, 0.5 do
    local y = top + height * (1 - lap / laps)
    paint(KERB, 0.5)
    g.line(left, y, left + width, y)
    paint(FAINT)
    g.print(("%.1f"):format(lap), LEFT, math.floor(y - 8))
  end
  g.print("generation 1", left, top + height + 6)
  g.printf(math.max(#history, 10), left, top + height + 6, width, "right")
  g.setLineWidth(2)
  for i, series in ipairs { { "best", GOLD }, { "median", BLUE } } do
    local line = {}
    for n, generation in ipairs(history) do
      table.insert(line, left + width * (n - 1) / math.max(#history - 1, 9))
      table.insert(line, top + height * (1 - math.max(generation[series[1]], 0) / laps))
    end
    paint(series[2])
    g.print(series[1], LEFT + 112 + 36 * i, top - 32)
    if #line >= 4 then g.line(line) end
  end
  g.setLineWidth(1)
end

local function drawPanel(race, speed)
  paint(PANEL)
  g.rectangle("fill", track.WIDTH, 0, g.getWidth() - track.WIDTH, track.HEIGHT)
  paint(TEXT)
  g.setFont(large)
  g.print("Generation " .. #race.history + 1, LEFT, 24)
  g.setFont(small)
  g.print("Laps in ten seconds", LEFT, 232)
  local facts = {
    { "Nets", Race.CARS .. ", each 8-16-4" },
    { "Still on the road", race.driving },
    { "Leader", ("%.2f laps"):format(race.leader.laps) },
    { "All nets, one step", ("%.0f µs"):format((race.thinking or 0) * 1e6) },
    { "Speed", speed .. "×" },
  }
  for i, fact in ipairs(facts) do
    paint(FAINT)
    g.print(fact[1], LEFT, 56 + 24 * i)
    paint(TEXT)
    g.printf(fact[2], LEFT, 56 + 24 * i, WIDTH, "right")
  end
  drawChart(race.history, 264, 240)
  paint(FAINT)
  g.print("Space: faster      R: start over", LEFT, 562)
end

return function(race, speed)
  g.setLineJoin "bevel"
  g.setColor(1, 1, 1)
  g.draw(road)
  drawCars(race)
  drawPanel(race, speed)
end
