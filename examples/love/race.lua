-- Each generation races for a fixed time. A car that leaves the road is out; whoever gets farthest breeds.
local Brains = require "brains"
local track = require "track"

local Race = { CARS = 200, STEPS = 600, RAYS = { -1.3, -0.7, -0.3, 0, 0.3, 0.7, 1.3 }, SIGHT = 140 }
Race.__index = Race

local LEFT, RIGHT, THROTTLE, BRAKE = 1, 2, 3, 4
local SLOWEST, FASTEST = 1.5, 7

function Race.new(seed)
  local race = { brains = Brains.new(Race.CARS, seed), senses = {}, actions = {}, history = {} }
  setmetatable(race, Race):lineUp()
  return race
end

function Race:lineUp()
  local start = track.points[1]
  self.cars, self.time, self.driving = {}, 0, Race.CARS
  for i = 1, Race.CARS do
    self.cars[i] = { x = start.x, y = start.y, angle = 0, speed = 3, along = 0, laps = 0, trail = {} }
  end
  self.leader = self.cars[1]
end

local function sense(car, senses, before)
  for ray, angle in ipairs(Race.RAYS) do
    senses[before + ray] = track.look(car.x, car.y, car.angle + angle, Race.SIGHT) / Race.SIGHT * 4 - 1
  end
  senses[before + 8] = car.speed / FASTEST * 2 - 1
end

local function drive(car, action)
  car.angle = car.angle + (action == LEFT and -0.1 or action == RIGHT and 0.1 or 0)
  local push = action == THROTTLE and 0.2 or action == BRAKE and -0.3 or -0.01
  car.speed = math.max(SLOWEST, math.min(FASTEST, car.speed + push))
  car.x, car.y = car.x + math.cos(car.angle) * car.speed, car.y + math.sin(car.angle) * car.speed
  local room, along = track.at(car.x, car.y)
  car.crashed = room == 0
  if not car.crashed then
    car.laps = car.laps + ((along - car.along) / track.length + 0.5) % 1 - 0.5
    car.along = along
  end
  table.insert(car.trail, car.x)
  table.insert(car.trail, car.y)
end

function Race:breed()
  local cars, ranking = self.cars, {}
  for i = 1, #cars do
    ranking[i] = i
  end
  table.sort(ranking, function(a, b) return cars[a].laps > cars[b].laps end)
  table.insert(self.history, { best = cars[ranking[1]].laps, median = cars[ranking[#cars / 2]].laps })
  self.brains:evolve(ranking)
  self:lineUp()
end

function Race:step()
  for i, car in ipairs(self.cars) do
    if not car.crashed then sense(car, self.senses, (i - 1) * 8) end
  end
  local start = love.timer.getTime()
  self.brains:think(self.senses, self.actions)
  local took = love.timer.getTime() - start
  self.thinking = (self.thinking or took) * 0.98 + took * 0.02

  for i, car in ipairs(self.cars) do
    if not car.crashed then
      drive(car, self.actions[i])
      self.driving = self.driving - (car.crashed and 1 or 0)
      self.leader = car.laps > self.leader.laps and car or self.leader
    end
  end
  self.time = self.time + 1
  if self.time == Race.STEPS or self.driving == 0 then self:breed() end
end

return Race
