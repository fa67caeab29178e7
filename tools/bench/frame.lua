-- One frame of 200 agents, each with an 8-16-4 net of its own: two layers, a ReLU and an argmax.
-- Then a crowd of 100 to 400 that share a recurrent net, and whose size changes in each frame, and an
-- image net that is spread over frames.
-- frame.c lends the buffers and a clock.
local sp = require "statepack"

local AGENTS, INPUTS, HIDDEN, ACTIONS = 200, 8, 16, 4
local FEWEST, MOST, MEMORY = 100, 400, 64
local IMAGES, SLICE = 20, 0.002
local FRAMES, HEAP_MB = 1000, 200

local frame = {}

-- Multiples of 1/16 in [-1, 1], so that f32 and f64 are both exact and must choose the same actions.
local function draw(rng, shape) return (rng:uniform(shape) * 32 - 16):round() / 16 end

local policy = sp.compile(function(net, x)
  local hidden = sp.nn.linear(x, net:get "w1", net:get "b1"):relu()
  return sp.nn.linear(hidden, net:get "w2", net:get "b2"):argmax(-1)
end)

local function drawNet(rng)
  return sp.State {
    w1 = draw(rng, { AGENTS, HIDDEN, INPUTS }),
    b1 = draw(rng, { AGENTS, HIDDEN }),
    w2 = draw(rng, { AGENTS, ACTIONS, HIDDEN }),
    b2 = draw(rng, { AGENTS, ACTIONS }),
  }
end

-- As one would write it for speed: a row of weights for each unit, locals, and no allocation.
local function withPlainLua(net)
  local w1, b1 = net:get("w1"):toTable(), net:get("b1"):toTable()
  local w2, b2 = net:get("w2"):toTable(), net:get("b2"):toTable()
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
      local best, max = 1, -math.huge
      for unit = 1, ACTIONS do
        local row, sum = weights[unit], biases[unit]
        for i = 1, HIDDEN do
          sum = sum + row[i] * hidden[i]
        end
        if sum > max then
          best, max = unit, sum
        end
      end
      actions[agent] = best
    end
  end
end

--- Returns the frame three ways, having checked that they agree, and the net.
function frame.prepare(lentSensors, actions)
  local rng = sp.rng(1)
  local net = drawNet(rng)
  local thinkPlainly = withPlainLua(net)

  local sensors = lentSensors:view({ AGENTS, INPUTS }):copy_(draw(rng, { AGENTS, INPUTS }))
  local rows, flat = sensors:toTable(), sensors:toList()
  local ownSensors, ownActions = sp.zeros(sensors:shape()), sp.zeros({ AGENTS }, "i64")
  local listed, plain = {}, {}

  local ways = {}
  function ways.lent() policy:into(actions, net, sensors) end
  function ways.tables() policy:into(ownActions, net, ownSensors:copy_(flat)):toList(listed) end
  function ways.plain() thinkPlainly(rows, plain) end

  for _, run in pairs(ways) do
    run()
  end
  for agent = 1, AGENTS do
    assert(actions[agent] == plain[agent] and listed[agent] == plain[agent], "the frames disagree")
  end
  return ways, net
end

local function median(times)
  table.sort(times)
  return times[math.ceil(#times / 2)]
end

--- Prints each way's time. They take turns, so that a busy machine slows all alike.
local function compare(ways, now)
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

local function report(title, times)
  print(title)
  print(("  %-30s %8.1f us"):format("the median frame", median(times) * 1e6))
  print(("  %-30s %8.1f us"):format("the worst frame", times[#times] * 1e6))
end

--- Each size is traced in the frame that first has it.
local function runCrowd(now, times)
  local rng, sizes, traces = sp.rng(3), {}, 0
  local net = sp.State {
    ih = draw(rng, { 3 * MEMORY, MEMORY }),
    hh = draw(rng, { 3 * MEMORY, MEMORY }),
    head = draw(rng, { ACTIONS, MEMORY }),
  }
  local think = sp.compile(function(w, x, h)
    traces = traces + 1
    h:copy_(sp.nn.gruCell(x, h, w:get "ih", w:get "hh"))
    return sp.nn.linear(h, w:get "head"):argmax(-1)
  end)
  local x, h, actions = draw(rng, { MOST, MEMORY }), sp.zeros { MOST, MEMORY }, sp.zeros({ MOST }, "i64")
  for i = 1, FRAMES do
    sizes[i] = rng:random(FEWEST, MOST)
  end
  collectgarbage()
  local untilCollected = setmetatable({ {} }, { __mode = "v" })

  for i, size in ipairs(sizes) do
    local start = now()
    think:into(actions:narrow(1, 1, size), net, x:narrow(1, 1, size), h:narrow(1, 1, size))
    times[i] = now() - start
  end
  assert(untilCollected[1], "a frame has collected")
  report(
    ("%d frames of %d to %d agents beside it, with %d traces"):format(FRAMES, FEWEST, MOST, traces),
    times
  )
end

--- A residual net of about ResNet-18's size, on one image.
local function runImageNet(now)
  local rng, nn, filters, channels = sp.rng(4), sp.nn, {}, 64
  local stem = draw(rng, { channels, 3, 7, 7 })
  for stage = 1, 4 do
    for _ = 1, 4 do
      local width = 32 * 2 ^ stage
      filters[#filters + 1], channels = draw(rng, { width, channels, 3, 3 }) / (2 * channels ^ 0.5), width
    end
  end
  local see = sp.compile(function(image)
    local x = nn.maxPool2d(nn.conv2d(image, stem, nil, { stride = 2, padding = 3 }):relu(), 2)
    for _, w in ipairs(filters) do
      local widens = w:size(1) ~= w:size(2)
      local y = nn.conv2d(x, w, nil, { stride = widens and 2 or 1, padding = 1 })
      x = (widens and y or y + x):relu()
    end
    return x:flatten(3):mean(3)
  end)
  local image, features, times = draw(rng, { 1, 3, 224, 224 }), sp.zeros { 1, channels }, {}
  local expected = see(image)
  local start = now()
  see:into(features, image)
  local whole = now() - start
  for _ = 1, IMAGES do
    local job = see:start(features:fill_(0), image)
    repeat
      start = now()
      local done = job:run(SLICE)
      times[#times + 1] = now() - start
    until done
    assert(features == expected, "the slices give other bits")
  end
  local title = "%d images through a net of %.1f ms, in %d frames of %g ms"
  report(title:format(IMAGES, whole * 1e3, #times, SLICE * 1e3), times)
end

--- Runs frames beside a game's worth of Lua objects, and after work that has left a large dead tensor.
local function runBesideHeap(think, net, now)
  local weights, world, times = drawNet(sp.rng(2)):encode(), {}, {}
  for i = 1, FRAMES do
    times[i] = 0
  end
  collectgarbage()
  collectgarbage "stop"
  while collectgarbage "count" < HEAP_MB * 1024 do
    world[#world + 1] = { x = 0, y = 0, health = 100 }
  end
  collectgarbage "restart"
  local start = now()
  collectgarbage()
  local collection = now() - start
  sp.zeros { 20e6 }

  for i = 1, FRAMES do
    start = now()
    if i == FRAMES / 2 then net:copy_(sp.decode(weights)) end
    think()
    times[i] = now() - start
  end
  assert(net == sp.decode(weights))

  local reload = times[FRAMES / 2]
  report(("%d frames beside a heap of %d MB (%d tables)"):format(FRAMES, HEAP_MB, #world), times)
  print(("  %-30s %8.1f us"):format("the frame that reloads", reload * 1e6))
  print(("  %-30s %8.1f ms"):format("one collection would take", collection * 1e3))
  runCrowd(now, times)
  return world -- LuaJIT would otherwise let it go early
end

function frame.measure(sensors, actions, now)
  local ways, net = frame.prepare(sensors, actions)
  compare(ways, now)
  runBesideHeap(ways.lent, net, now)
  runImageNet(now)
end

return frame
