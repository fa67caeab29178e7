-- One frame of 200 agents, each with an 8-16-4 net of its own: two layers, a ReLU and an argmax.
-- frame.c lends the buffers and a clock.
local sp = require "statepack"

local AGENTS, INPUTS, HIDDEN, ACTIONS = 200, 8, 16, 4

local frame = {}

-- Multiples of 1/16 in [-1, 1], so that f32 and f64 are both exact and must choose the same actions.
local function draw(rng, shape) return (rng:uniform(shape) * 32 - 16):round() / 16 end

local function withTensors(net)
  local w1, b1, w2, b2 = net.w1, net.b1, net.w2, net.b2
  local hidden, scores = sp.zeros { AGENTS, 1, HIDDEN }, sp.zeros { AGENTS, 1, ACTIONS }
  local activate = sp.kernel(function(x, bias) return (x + bias):relu() end)
  return function(inputs, actions)
    activate:into(hidden, hidden:matmul_(inputs, w1), b1)
    actions:argmax_(scores:matmul_(hidden, w2):add_(b2), -1)
  end
end

-- As one would write it for speed: a row of weights for each unit, locals, and no allocation.
local function withPlainLua(net)
  local w1, b1 = net.w1:transpose(2, 3):toTable(), net.b1:select(2, 1):toTable()
  local w2, b2 = net.w2:transpose(2, 3):toTable(), net.b2:select(2, 1):toTable()
  local hidden = {}
  return function(inputs, actions)
    for agent = 1, AGENTS do
      local x, weights, biases = inputs[agent], w1[agent], b1[agent]
      for unit = 1, HIDDEN do
        local row, sum = weights[unit], biases[unit]
        for i = 1, INPUTS do
          sum = sum + row[i] * x[i]
        end
        hidden[unit] = sum > 0 and sum or 0.0
      end
      weights, biases = w2[agent], b2[agent]
      local best, most = 1, -math.huge
      for unit = 1, ACTIONS do
        local row, sum = weights[unit], biases[unit]
        for i = 1, HIDDEN do
          sum = sum + row[i] * hidden[i]
        end
        if sum > most then
          best, most = unit, sum
        end
      end
      actions[agent] = best
    end
  end
end

--- Returns the frame three ways, having checked that they agree.
function frame.prepare(lentSensors, lentActions)
  local rng = sp.rng(1)
  local net = {
    w1 = draw(rng, { AGENTS, INPUTS, HIDDEN }),
    b1 = draw(rng, { AGENTS, 1, HIDDEN }),
    w2 = draw(rng, { AGENTS, HIDDEN, ACTIONS }),
    b2 = draw(rng, { AGENTS, 1, ACTIONS }),
  }
  local think, thinkPlainly = withTensors(net), withPlainLua(net)

  local sensors = lentSensors:view({ AGENTS, 1, INPUTS }):copy_(draw(rng, { AGENTS, 1, INPUTS }))
  local actions = lentActions:view { AGENTS, 1 }
  local rows, flat = sensors:select(2, 1):toTable(), sensors:toList()
  local ownSensors, ownActions = sp.zeros(sensors:shape()), sp.zeros({ AGENTS, 1 }, "i64")
  local listed, plain = {}, {}

  local ways = {}
  function ways.lent() think(sensors, actions) end
  function ways.tables()
    think(ownSensors:copy_(flat), ownActions)
    ownActions:toList(listed)
  end
  function ways.plain() thinkPlainly(rows, plain) end

  for _, run in pairs(ways) do
    run()
  end
  for agent = 1, AGENTS do
    assert(actions:get(agent, 1) == plain[agent] and listed[agent] == plain[agent], "the frames disagree")
  end
  return ways
end

local function median(times)
  table.sort(times)
  return times[math.ceil(#times / 2)]
end

--- Prints each way's time. They take turns, so that a busy machine slows all alike.
function frame.measure(sensors, actions, now)
  local ways = frame.prepare(sensors, actions)
  local order = {
    { run = ways.plain, times = {}, title = "plain Lua tables" },
    { run = ways.lent, times = {}, title = "statepack, lent buffers" },
    { run = ways.tables, times = {}, title = "statepack, from and to tables" },
  }
  for _ = 1, 30 do
    for _, way in ipairs(order) do
      for _ = 1, 50 do
        local start = now()
        way.run()
        way.times[#way.times + 1] = now() - start
      end
    end
  end
  local jit = rawget(_G, "jit")
  print(
    ("%d agents on %s, %s kernels: the median frame"):format(
      AGENTS,
      jit and jit.version or _VERSION,
      sp.config().isa
    )
  )
  for _, way in ipairs(order) do
    local time = median(way.times)
    print(("  %-30s %8.1f us %6.1fx"):format(way.title, time * 1e6, median(order[1].times) / time))
  end
end

return frame
