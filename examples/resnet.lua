-- Classifies a picture with timm/resnet18.a1_in1k from its downloaded folder, and prints the five likeliest of
-- ImageNet's classes, which count from 0. The picture is a binary PPM, best of 224 by 224 pixels:
--
--   magick photo.jpg -resize 224x224^ -gravity center -extent 224x224 -strip -depth 8 photo.ppm
--   lua examples/resnet.lua resnet18.a1_in1k/ photo.ppm [logits.safetensors]
local sp = require "statepack"
local nn = sp.nn

local folder, picturePath, outPath = ...
if not picturePath then
  io.stderr:write "usage: lua examples/resnet.lua FOLDER PICTURE.ppm [OUT]\n"
  os.exit(2)
end

local config = sp.readJson(folder .. "/config.json").pretrained_cfg
local mean, std = sp.vector(config.mean):view { 3, 1, 1 }, sp.vector(config.std):view { 3, 1, 1 }
local weights = sp.load(folder)

local function convAndNorm(w, conv, norm, x, stride)
  local filters = w:get(conv .. ".weight")
  local function part(name) return w:get(norm .. "." .. name) end
  x = nn.conv2d(x, filters, { stride = stride, padding = (filters:size(-1) - 1) / 2 })
  return nn.batchNorm(x, part "running_mean", part "running_var", part "weight", part "bias")
end

local function residualBlock(w, name, x, stride)
  local y = convAndNorm(w, name .. ".conv1", name .. ".bn1", x, stride):relu()
  if stride > 1 then x = convAndNorm(w, name .. ".downsample.0", name .. ".downsample.1", x, stride) end
  return (convAndNorm(w, name .. ".conv2", name .. ".bn2", y, 1) + x):relu()
end

local classify = sp.compile(function(w, pictures)
  local x = (pictures:rearrange "b h w c -> b c h w" / 255 - mean) / std
  x = nn.maxPool2d(convAndNorm(w, "conv1", "bn1", x, 2):relu(), 3, { stride = 2, padding = 1 })
  for layer = 1, 4 do
    x = residualBlock(w, "layer" .. layer .. ".0", x, layer > 1 and 2 or 1)
    x = residualBlock(w, "layer" .. layer .. ".1", x, 1)
  end
  return nn.linear(x:reduce("b c h w -> b c", "mean"), w:get "fc.weight", w:get "fc.bias")
end)

local file = assert(io.open(picturePath, "rb"))
local width, height, pixels = file:read("*a"):match "^P6%s+(%d+)%s+(%d+)%s+255%s(.*)$"
file:close()
assert(pixels, picturePath .. " is not a binary PPM with 8 bits a colour and no comments")
local pictures = sp.fromBytes({ 1, tonumber(height), tonumber(width), 3 }, pixels, "u8")

local logits = classify(weights, pictures)
local odds, classes = logits[1]:softmax(1):topk(5, 1)
for i = 1, 5 do
  print(("class %3d  %5.1f%%"):format(classes[i] - 1, 100 * odds[i]))
end
if outPath then sp.State({ logits = logits }):save(outPath) end

return classify, weights, pictures -- for the benchmark
