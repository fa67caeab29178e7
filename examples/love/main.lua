-- 200 cars learn to drive. Run it with `make example-love`, or, once statepack is installed for LuaJIT:
--   love examples/love [GENERATIONS PICTURE.png]
-- With those arguments it races that many generations at once, saves a picture, and fails unless the cars
-- have learned.
local Race = require "race"
local draw = require "view"

local race, speed, owed = Race.new(1), 2, 0

local function finish(picture, path)
  local file = assert(io.open(path, "wb"))
  assert(file:write(picture:encode("png"):getString()))
  file:close()
  local first, last = race.history[1], race.history[#race.history]
  print(("generation 1: best %.2f laps, median %.2f"):format(first.best, first.median))
  print(("generation %d: best %.2f laps, median %.2f"):format(#race.history, last.best, last.median))
  love.event.quit(last.best > 1 and last.median > 5 * first.median and 0 or 1)
end

function love.load(args)
  if not args[1] then return end
  local generations = tonumber(args[1])
  assert(generations and generations >= 1 and args[2], "usage: love examples/love [GENERATIONS PICTURE.png]")
  while #race.history < generations or race.time < Race.STEPS * 0.55 do
    race:step()
  end
  love.graphics.captureScreenshot(function(picture) finish(picture, args[2]) end)
end

function love.update(seconds)
  owed = owed + math.min(seconds, 0.05) * 60 * speed
  while owed >= 1 do
    race:step()
    owed = owed - 1
  end
end

function love.draw() draw(race, speed) end

function love.keypressed(key)
  if key == "space" then
    speed = speed < 16 and speed * 2 or 1
  elseif key == "r" then
    race = Race.new(os.time())
  elseif key == "escape" then
    love.event.quit()
  end
end
