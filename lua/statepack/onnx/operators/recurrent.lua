--- RNN, LSTM and GRU, unrolled over their sequence. The input's share of every gate is one product for all steps.
local check = require "statepack.check"
local nn = require "statepack.nn"
local operands = require "statepack.nn.operands"
local schema = require "statepack.onnx.schema"
local sp = require("statepack.core").public

local unpack = table.unpack or unpack

local op = {}

local MAX_STEPS = 100000

-- A product reads a weight quicker by columns, and so many steps repay the copy.
local STEPS_TO_TRANSPOSE = 12

local ACTIVATIONS = { Sigmoid = "sigmoid", Tanh = "tanh", Relu = "relu" }

local function acceptActivations(names)
  for _, name in ipairs(names) do
    if not ACTIVATIONS[name] then return nil, check.describe(name) end
  end
  return names
end

local function recurring(attributes)
  attributes.activations = { kind = "strings", accept = acceptActivations }
  attributes.direction = schema.oneOf("forward", "reverse", "bidirectional")
  attributes.clip, attributes.hidden_size, attributes.layout =
    schema.float(), schema.int(), schema.flag(false)
  return attributes
end

--- The activation functions of one direction.
local function activationsOf(a, direction, defaults)
  local functions = {}
  for i, default in ipairs(defaults) do
    local method = ACTIVATIONS[a.activations and a.activations[(direction - 1) * #defaults + i] or default]
    local clip = i < 3 and a.clip -- An LSTM's third is for its cell, which is not clipped.
    functions[i] = function(x) return x[method](clip and x:clamp(-clip, clip) or x) end
  end
  return unpack(functions)
end

--- Runs `step` over the inputs' shares. Returns the list of all outputs, and that of the last states.
local function scan(step, shares, states, lengths, backwards)
  local steps, outputs = #shares, {}
  for i = 1, steps do
    local t = backwards and steps + 1 - i or i
    local new = { step(shares:select(1, t), unpack(states)) }
    local running = lengths and lengths:ge(t):unsqueeze(2)
    outputs[t] = running and sp.where(running, new[1], 0) or new[1]
    for j, state in ipairs(new) do
      states[j] = running and sp.where(running, state, states[j]) or state
    end
  end
  return outputs, states
end

local function stacked(list, d) return #list == 1 and list[1]:unsqueeze(d) or sp.stack(list, d) end

--- `cell(direction, r, bias)` gives the step of one direction: a function from the input's share of the gates,
--- and the states, to the next states. `initial` has a tensor or false for each state.
local function recur(a, gates, cell, x, w, r, b, lengths, initial)
  operands.shapeOf("x", x, 3)
  if a.layout then x = x:transpose(1, 2) end
  local directions, size = a.direction == "bidirectional" and 2 or 1, a.hidden_size or r:size(-1)
  operands.expectShape("w", w, { directions, gates * size, x:size(-1) })
  operands.expectShape("r", r, { directions, gates * size, size })
  if b then operands.expectShape("b", b, { directions, 2 * gates * size }) end
  if #x < 1 or #x > MAX_STEPS then check.fail("expected from 1 to %d steps, got %d", MAX_STEPS, #x) end
  local wide, shape = operands.widened(x), { directions, x:size(2), size }
  for j, state in ipairs(initial) do
    initial[j] = not state and sp.zeros(shape, wide:dtype()) or a.layout and state:transpose(1, 2) or state
    operands.expectShape("an initial state", initial[j], shape)
  end

  local results = { {}, {}, initial[2] and {} }
  for direction = 1, directions do
    local biases, states = b and b:select(1, direction):view({ 2, -1 }), {}
    for j, state in ipairs(initial) do
      states[j] = operands.widened(state:select(1, direction))
    end
    local weight = r:select(1, direction)
    if #x >= STEPS_TO_TRANSPOSE then weight = weight:transpose():clone():transpose() end
    local step = cell(direction, weight, biases and biases:select(1, 2))
    local shares = nn.linear(wide, w:select(1, direction), biases and biases:select(1, 1))
    local outputs = scan(step, shares, states, lengths, direction == 2 or a.direction == "reverse")
    results[1][direction] = stacked(outputs, a.layout and 2 or 1)
    for j, state in ipairs(states) do
      -- ONNX Runtime ends an empty sequence in zeros, and not in its initial state.
      results[j + 1][direction] = lengths and sp.where(lengths:gt(0):unsqueeze(2), state, 0) or state
    end
  end
  for j, list in ipairs(results) do
    results[j] = operands.like(x, stacked(list, (j == 1 and 2 or 1) + (a.layout and 1 or 0)))
  end
  return unpack(results)
end

--- `count` equal parts of a dimension, as views.
local function parts(x, count, d) return unpack(x:split(x:size(d) / count, d)) end

op.RNN = schema.row("x, w, r, b?, lengths?, h? -> 2", recurring {}, function(a, x, w, r, b, lengths, firstH)
  local function cell(direction, weight, bias)
    local f = activationsOf(a, direction, { "Tanh" })
    return function(share, h) return f(share + nn.linear(h, weight, bias)) end
  end
  return recur(a, 1, cell, x, w, r, b, lengths, { firstH or false })
end)

op.LSTM = schema.row(
  "x, w, r, b?, lengths?, h?, c?, peepholes? -> 3",
  recurring { input_forget = schema.oneOf(0) },
  function(a, x, w, r, b, lengths, firstH, firstC, peepholes)
    local function cell(direction, weight, bias)
      local f, g, squash = activationsOf(a, direction, { "Sigmoid", "Tanh", "Tanh" })
      local peeps = peepholes and { parts(peepholes:select(1, direction), 3, 1) }
      local function gate(i, sum, c) return f(peeps and sum + peeps[i] * c or sum) end
      return function(share, h, c)
        local input, output, forget, new = parts(share + nn.linear(h, weight, bias), 4, 2)
        c = gate(3, forget, c) * c + gate(1, input, c) * g(new)
        return gate(2, output, c) * squash(c), c
      end
    end
    return recur(a, 4, cell, x, w, r, b, lengths, { firstH or false, firstC or false })
  end
)

op.GRU = schema.row(
  "x, w, r, b?, lengths?, h? -> 2",
  recurring { linear_before_reset = schema.flag(false) },
  function(a, x, w, r, b, lengths, firstH)
    local function cell(direction, weight, bias)
      local f, g = activationsOf(a, direction, { "Sigmoid", "Tanh" })
      local weights, biases = { parts(weight, 3, 1) }, bias and { parts(bias, 3, 1) } or {}
      return function(share, h)
        local function hidden(i, from) return nn.linear(from, weights[i], biases[i]) end
        local update, reset, new = parts(share, 3, 2)
        update, reset = f(update + hidden(1, h)), f(reset + hidden(2, h))
        new = g(new + (a.linear_before_reset and reset * hidden(3, h) or hidden(3, reset * h)))
        return new + update * (h - new)
      end
    end
    return recur(a, 3, cell, x, w, r, b, lengths, { firstH or false })
  end
)

return op
