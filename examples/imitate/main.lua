-- Catch the ball with the arrow keys, while a ghost learns to play as you do. A script plays until you press one.
-- Run it with `make example-imitate`, or, once statepack is installed for LuaJIT:
--   love examples/imitate [FRAMES]
-- With FRAMES it plays that many at once, and fails unless the ghost has learned.
local ghost = require "ghost"

local g = love.graphics

local SIZE, REACH, SPEED, FALL, FRAMES_PER_POINT, POINTS = 500, 0.08, 0.015, 0.011, 10, 360
local LEFT, STAY, RIGHT = 1, 2, 3

local player = { name = "you", colour = { 1, 0.78, 0.25 }, x = 0.5, caught = 0, seen = {} }
local pupil = { name = "the ghost", colour = { 0.3, 0.78, 1 }, x = 0.5, caught = 0, seen = {} }
local paddles, ball = { player, pupil }, { x = 0.2, y = 0, drift = 0 }
local random, losses = love.math.newRandomGenerator(1), {}
local frames, owed, scripted, finish = 0, 0, true, nil

local function look(paddle)
  local seen = paddle.seen
  seen[1], seen[2], seen[3], seen[4] =
    8 * (ball.x - paddle.x), 2 * ball.y - 1, 200 * ball.drift, 2 * paddle.x - 1
  return seen
end

local function playersMove()
  local left, right = love.keyboard.isDown "left", love.keyboard.isDown "right"
  scripted = scripted and not (left or right)
  if scripted then
    left, right = ball.x < player.x - REACH / 2, ball.x > player.x + REACH / 2
  end
  return left == right and STAY or left and LEFT or RIGHT
end

local function steer(paddle, move) paddle.x = math.max(0, math.min(1, paddle.x + (move - STAY) * SPEED)) end

local function moveBall()
  ball.x, ball.y = ball.x + ball.drift, ball.y + FALL
  if ball.x < 0 or ball.x > 1 then ball.drift = -ball.drift end
  if ball.y < 1 then return end
  for _, paddle in ipairs(paddles) do -- `caught` is a moving average.
    paddle.caught = 0.8 * paddle.caught + (math.abs(ball.x - paddle.x) < REACH and 0.2 or 0)
  end
  ball.x, ball.y, ball.drift = random:random(), 0, (random:random() - 0.5) / 100
end

local function step()
  local move = playersMove()
  local loss = ghost.watch(look(player), move)
  steer(player, move)
  steer(pupil, ghost.move(look(pupil)))
  moveBall()
  frames = frames + 1
  if frames % FRAMES_PER_POINT == 1 then losses[#losses + 1] = loss end
  if #losses > POINTS then table.remove(losses, 1) end
end

function love.load(args)
  finish = tonumber(args[1])
  for _ = 1, finish or 0 do
    step()
  end
end

function love.update(seconds)
  owed = owed + math.min(seconds, 0.05) * 60
  while owed >= 1 do
    step()
    owed = owed - 1
  end
end

local function drawLoss(left, bottom, height)
  g.setColor(0.56, 0.62, 0.72)
  g.line(left, bottom - height, left, bottom, left + POINTS, bottom)
  g.print(("the ghost's loss: %.3f"):format(losses[#losses] or 0), left, bottom + 8)
  g.setColor(pupil.colour)
  local function y(i) return bottom - height * math.min(losses[i] / 1.2, 1) end
  for i = 2, #losses do
    g.line(left + i - 1, y(i - 1), left + i, y(i))
  end
end

function love.draw()
  g.clear(0.08, 0.1, 0.15)
  g.setColor(0.05, 0.07, 0.1)
  g.rectangle("fill", 0, 0, SIZE, SIZE)
  g.setColor(0.92, 0.94, 0.97)
  g.circle("fill", ball.x * SIZE, ball.y * (SIZE - 30), 8)
  g.print(scripted and "A script is playing. Press an arrow key to take over." or "", 12, 12)
  for i, paddle in ipairs(paddles) do
    g.setColor(paddle.colour)
    g.rectangle("fill", (paddle.x - REACH) * SIZE, SIZE - 36 + 12 * i, 2 * REACH * SIZE, 8)
    g.print(("%s caught %.0f%% lately"):format(paddle.name, 100 * paddle.caught), SIZE + 20, 24 * i)
  end
  drawLoss(SIZE + 20, SIZE - 60, 320)
  if finish then
    print(
      ("after %d frames the loss is %.3f, and the ghost catches %.0f%%"):format(
        frames,
        losses[#losses],
        100 * pupil.caught
      )
    )
    finish = love.event.quit(losses[#losses] < 0.2 and pupil.caught > 0.8 and 0 or 1)
  end
end

function love.keypressed(key)
  if key == "escape" then love.event.quit() end
end
