-- Prints a digest of each result that must have the same bits everywhere, for tools/mk/platforms.mk to compare.
-- Results that may differ in their last bits are checked against Lua's own arithmetic instead.
local sp = require "statepack"

local config = sp.config()
io.stderr:write(("kernels: %s, threads: %d\n"):format(config.isa, config.threads))

local FLOATS = { "f64", "f32", "f16", "bf16" }
local TYPES = { "f64", "f32", "f16", "bf16", "i64", "i32", "i16", "i8", "u8" }
local rng = sp.rng(2024)

local function show(name, value)
  if type(value) ~= "userdata" then
    value = sp.tensor(value, "f64")
  elseif not value.toBytes then
    value = value:toVector()
  end
  if value:dtype():find "^b?f%d%d$" then
    value = sp.where(value:isNan(), 12345, value) -- a NaN's sign and payload are the processor's choice
  end
  local bytes, hash = value:toBytes(), 0
  for i = 1, #bytes, 2 do
    local low, high = bytes:byte(i, i + 1)
    hash = (hash * 65599 + low + 256 * (high or 0)) % 68719476731
  end
  print(("%s %s %.0f"):format(name, value:dtype(), hash))
end

-- 37 x 29 fills whole vectors and leaves a tail, at every width.
local function sample(dtype, awkward)
  local values = rng:uniform(sp.zeros({ 37, 29 }, "f64")) * 200 - 100
  local special = { 0, 0.5, -1.5, 2.5, 2 ^ -24, 2 ^ -140, 2 ^ -1070, 65520, 3e9, -1e19, 1 / 0, -1 / 0, 0 / 0 }
  for _, value in ipairs(awkward and special or {}) do
    values:set_(rng:random(37), rng:random(29), value)
  end
  return values:to(dtype)
end

local function each(words, f)
  for word in words:gmatch "%S+" do
    f(word)
  end
end

for _, dtype in ipairs(TYPES) do
  local a, b, tame = sample(dtype, true), sample(dtype, true), sample(dtype)
  local function label(name) return name .. "/" .. dtype end
  each("add sub mul div minimum maximum lt le eq ne", function(op) show(label(op), a[op](a, b)) end)
  each("abs sign sqrt relu floor ceil round isFinite", function(op) show(label(op), a[op](a)) end)
  show(label "mod", a % b)
  show(label "floordiv", a:idiv(b))
  show(label "clamp", a:clamp(3, 40))
  show(label "where", sp.where(a:gt(b), a, b[1]))
  each("f64 f32 f16 bf16 i64 i32 i16 i8 u8 bool u16 u32 u64", function(to) show(label "to", a:to(to)) end)
  show(label "to f8", tame:abs():to "f8_e4m3")
  show(label "to f8", tame:abs():to "f8_e5m2")
  each("sum prod min max argmin argmax", function(op)
    show(label(op), tame[op](tame, 1))
    show(label(op), a[op](a, 2))
  end)
  show(label "whole sum", tame:sum())
  show(label "transpose", sp.rearrange(sp.rep(a, "h w -> (2 h) (3 w)"), "h w -> w h"))
  show(label "channels", sp.rearrange(sp.rep(a, "h w -> h w 3"), "h w c -> c h w"))
  show(label "flip", a:flip(2))
end

local fused = sp.kernel(function(x, y, rate) return x * rate + y * y / (x:abs():sqrt() + 1) end)
for _, dtype in ipairs(FLOATS) do
  local a, b = sample(dtype), sample(dtype)
  each("mean std norm", function(op)
    show(op, a[op](a))
    show(op, a[op](a, 1))
    show(op, a[op](a, 2))
  end)
  show("dot", a:flatten():dot(b:flatten()))
  show("lerp", a:lerp(b, 0.3))
  show("rsqrt", a:rsqrt())
  show("kernel", fused(a, b, 0.1))
  show("uniform", rng:uniform(a))
  show("bernoulli", rng:bernoulli(a, 0.3))
  local x, y = sp.State { w = a }, sp.State { w = b }
  each("sgd rmsprop adamw", function(name)
    local params, optimizer = x:clone(), sp.optim[name] { lr = 0.1 }
    optimizer:step(params, y)
    optimizer:step(params, x)
    show(name, params)
  end)
  show("ties", sp.merge.ties(x, { y, x + y }, { density = 0.4 }))
end

-- Enough for threads and for streaming stores.
local large = rng:uniform { 1500, 1500 }
show("large sum", large:sum())
show("large map", fused(large, large, 0.5):sum(1))
show("large transpose", sp.rearrange(large, "a b -> b a"):sum(2))

-- Small whole numbers multiply exactly, in any order.
for _, sizes in ipairs { { 200, 1, 8, 16 }, { 200, 1, 16, 4 }, { 3, 37, 29, 41 }, { 1, 130, 70, 1 } } do
  each("f32 f64 i32", function(dtype)
    local a = (rng:uniform { sizes[1], sizes[2], sizes[3] } * 16):to(dtype):floor()
    local b = (rng:uniform { sizes[1], sizes[3], sizes[4] } * 16):to(dtype):floor()
    show("matmul", a:matmul(b))
  end)
end

-- About every millionth bit pattern: all exponents, both signs, denormals and NaNs.
local everyFloat = (sp.arange(4099, "i64") * 1047811):to("i32"):bitcast "f32"
for _, dtype in ipairs { "f32", "f16", "bf16" } do
  local x = sp.cat { everyFloat, (sample("f32", true) / 8):flatten() }:to(dtype)
  each("exp expm1 log log1p sin cos tanh erf sigmoid silu softplus gelu", function(op) show(op, x[op](x)) end)
  show("atan2", x:atan2(x:flip(1)))
  show("gelu by tanh", x:gelu { tanh = true })
  show("short division", sample(dtype):idiv(sample(dtype)))
  show("short remainder", sample(dtype) % sample(dtype))
  show("normal", rng:normal(x))
  show("softmax", (sample(dtype) / 8):softmax(2))
end

for _, dtype in ipairs(FLOATS) do
  local function random(shape) return (rng:uniform(sp.zeros(shape, "f64")) - 0.5):to(dtype) end
  local a, b = random { 15, 300 }, random { 300, 70 }
  show("matmul", a:matmul(b))
  show("matmul by a transpose", a:matmul(random({ 70, 300 }):transpose(1, 2)))
  for _, factor in ipairs { b:svd { rank = 3 } } do
    show("svd", factor)
  end
  show("row by matrix", a[1]:matmul(b))
  show("matrix by vector", a:matmul(random { 300 }))
  show("vector by vector", random({ 4500 }):matmul(random { 4500 }))
  show("conv2d", sp.nn.conv2d(random { 2, 3, 9, 9 }, random { 5, 3, 3, 3 }, nil, { padding = 1 }))
  local images, filters = random { 3, 40, 7, 35 }, random { 40, 9, 3, 3 }
  show("convTranspose2d", sp.nn.convTranspose2d(images, filters, { stride = 2 }))
  show("depthwise", sp.nn.conv2d(images, filters:narrow(2, 1, 1), { groups = 40, stride = 2, padding = 1 }))
  if dtype ~= "f64" then
    local q, k, v = random { 2, 70, 20 }, random { 2, 600, 20 }, random { 2, 600, 9 }
    show("attention", sp.nn.attention(q, k, v, { causal = true, length = 590, scale = 3 }))
    show("one query", sp.nn.attention(q:narrow(2, 1, 1), k, v, { mask = random { 600 } }))
    show("rope", sp.nn.rope(q, 3))
  end
end

for _, dtype in ipairs(TYPES) do
  local a, tame = sample(dtype, true), sample(dtype)
  for d = 1, 2 do
    show("sort", (a:sort(d)))
    show("argsort", a:argsort(d, { descending = true }))
    show("topk", (select(2, a:topk(5, d))))
    show("cumsum", tame:cumsum(d))
    show("var", tame:var(d))
    if dtype ~= "f64" then show("logSoftmax", (tame:to "f32" / 8):logSoftmax(d)) end
  end
  show("histogram", a:histogram(11, { min = -50, max = 70 }))
  if dtype ~= "f64" then show("categorical", rng:categorical(tame:to "f32" / 30)) end
end

-- A thousand steps of training, in which one wrong bit would grow. The last ten are large enough for threads.
do
  local nn, optimizer = sp.nn, sp.optim.adamw { lr = 0.01 }
  local net = nn.init({ filters = { 4, 1, 3 }, qkv = { 12, 4 }, head = { 3, 24 }, bias = { 3 } }, rng)
  local gradient = sp.grad(function(w, signals)
    local x = nn.layerNorm(nn.conv1d(signals, w:get "filters"):gelu():transpose(2, 3))
    local qkv = nn.linear(nn.dropout(x, 0.1, rng), w:get "qkv"):chunk(3, -1)
    x = (x + nn.attention(qkv[1], qkv[2], qkv[3], { causal = true })):tanh():flatten(2)
    return nn.crossEntropy(
      nn.linear(x, w:get "head", w:get "bias"),
      signals:flatten(2):narrow(2, 1, 3):argmax(2)
    )
  end)
  local learn = sp.compile(function(count)
    local grads, loss = gradient(net, rng:normal { count, 1, 8 })
    optimizer:step(net, grads:clipNorm_(1))
    return loss
  end)
  for step = 1, 1000 do
    local loss = learn(step > 990 and 3001 or 9)
    if step % 250 == 0 then show("loss", loss) end
  end
  show("trained", net)
end

local function tanh(x) return 1 - 2 / (math.exp(2 * x) + 1) end
for name, oracle in pairs { exp = math.exp, log = math.log, sin = math.sin, cos = math.cos, tanh = tanh } do
  for dtype, tolerance in pairs { f32 = 1e-6, f64 = 1e-14 } do
    local x = sp.arange(100, dtype) / 8 + 0.25
    local y = x[name](x)
    for i = 1, #x do
      assert(math.abs(y[i] - oracle(x[i])) <= tolerance * math.max(1, math.abs(y[i])), name)
    end
  end
end
local normal = sp.rng(1):normal { 100000 }
assert(math.abs(normal:mean()) < 0.02 and math.abs(normal:std() - 1) < 0.02, "normal")

local policy = sp.onnx.decode(dofile("spec/support/onnx.lua").policy())
local image, memory = rng:normal { 9, 2, 6, 6 }, rng:normal { 1, 9, 5 }
for i, output in ipairs { sp.compile(policy.forward)(policy.weights, image, memory, rng) } do
  show("output " .. i .. " of an ONNX policy", output)
end

-- Saving a new file and over an old one, and loading it both ways.
local path = arg[1] .. ".npy"
for _, state in ipairs { sp.State { sample "f32" }, sp.State { sample "i16" } } do
  state:save(path)
  assert(sp.load(path):get(1) == state:get(1) and sp.load(path, { mmap = true }):get(1) == state:get(1))
  collectgarbage()
end
os.remove(path)
if config.features.jansson then
  local state = sp.State { a = sample "bf16", b = sample "i64" }
  path = arg[1] .. ".safetensors"
  state:save(path)
  assert(sp.load(path) == state)
  os.remove(path)
end
print "done"
