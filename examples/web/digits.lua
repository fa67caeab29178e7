-- Returns a function that names the digit in the host's `pixels`. examples/checkpoints/net.lua describes the net.
local sp = require "statepack"

local nn = sp.nn
local net = sp.unflatten(sp.load "net.safetensors")

local function block(x, conv, norm)
  x = nn.conv2d(x, conv.weight, { padding = 1 })
  return nn.batchNorm(x, norm.running_mean, norm.running_var, norm.weight, norm.bias):relu()
end

local classify = sp.compile(function(image)
  local x = nn.maxPool2d(block(block(image, net.conv1, net.bn1), net.conv2, net.bn2), 2)
  return nn.linear(x:flatten(2), net.fc.weight, net.fc.bias):argmax(2) - 1
end)

local image, digit = _G.pixels, sp.zeros({ 1 }, "i64")
return function() return classify:into(digit, image)[1] end
