-- The net of the checkpoints in this folder. It reads 8x8 images of digits, with values from 0 to 1, and gives ten
-- scores for each. The first is the digit 0's.
local sp = require "statepack"

local nn, net = sp.nn, {}

--- With the names of a PyTorch module's `state_dict`.
net.layout = {}
for i, filters in ipairs { { 8, 1, 3, 3 }, { 16, 8, 3, 3 } } do
  table.insert(net.layout, { ("conv%d.weight"):format(i), filters })
  for _, name in ipairs { "weight", "bias", "running_mean", "running_var" } do
    table.insert(net.layout, { ("bn%d.%s"):format(i, name), { filters[1] } })
  end
  table.insert(net.layout, { ("bn%d.num_batches_tracked"):format(i), {}, "i64" })
end
table.insert(net.layout, { "fc.weight", { 10, 256 } })
table.insert(net.layout, { "fc.bias", { 10 } })

local function block(x, conv, norm, training)
  if training then norm.num_batches_tracked:add_(1) end
  x = nn.conv2d(x, conv.weight, { padding = 1 })
  return nn.batchNorm(x, norm.running_mean, norm.running_var, norm.weight, norm.bias, { training = training })
    :relu()
end

---@param state statepack.State
---@param images statepack.Tensor `{batch, 1, 8, 8}`.
---@param training boolean?
---@return statepack.Tensor
function net.classify(state, images, training)
  local w = sp.unflatten(state)
  local x = block(block(images, w.conv1, w.bn1, training), w.conv2, w.bn2, training)
  return nn.linear(nn.maxPool2d(x, 2):flatten(2), w.fc.weight, w.fc.bias)
end

return net
