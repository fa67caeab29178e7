--- What is run under faults. A case is an expression, on one line, and its group's code makes its variables.
--- A case may change those in one call only, since a failure must leave them all as they were.
local cases = { { name = "require", code = 'return require("statepack").arange(3) + 1' } }

local function group(title, prepare, lines)
  for line in lines:gmatch "%S[^\n]*" do
    cases[#cases + 1] = { name = title .. ": " .. line, prepare = prepare, code = "return " .. line }
  end
end

group(
  "making",
  "",
  [[
  { sp.tensor { { 1, 2 }, { 3, 4 } }, sp.scalar(1), sp.vector { 1 }, sp.matrix { { 1 } }, sp.cuboid { { { 1 } } } }
  { sp.fromList({ 2 }, { 1, 2 }), sp.fromBytes({ 2 }, "ab", "u8"), sp.empty(), sp.full({ 2 }, 3), sp.arange(4) }
  { sp.fromStorage(sp.Storage(6), 1, { 0, 3 }), sp.config(), sp.devices(), sp.memory().limit }
  { sp.State.zeros { { "a", { 2 } }, { "b", {}, "i64" } }, sp.TensorPack.full({ { 2 } }, 1), sp.Layout { { 2 } } }
]]
)

local TENSORS = "t = sp.arange(16, 'f32'):view { 4, 4 } u = sp.ones({ 4, 4 }, 'f16') list = { 0, 0, 0, 0 }"

group(
  "tensors",
  TENSORS,
  [[
  { t:shape(), t:strides(), t:sizeDesc(), t:toTable(), t:toList(), u:transpose(1, 2):toBytes(), tostring(t) }
  { t[2], t:narrow(1, 2, 2), t:permute { 2, 1 }, t:unfold(1, 2, 1), t:unsqueeze(1):squeeze(), t:alias() }
  { t:split({ 1, 3 }, 1), t:chunk(2, 2), sp.broadcast { t, t[1] }, t[1]:expand { 2, 4 }, t:storage():size() }
  { t:transpose(1, 2):reshape { 16 }, t:transpose(1, 2):to "bf16", t:clone(), t:resizeAs(u:flatten()), t == u }
  { t:flip(2), t:take(1, { 3, 1 }), sp.cat({ t, u }, 2), sp.stack({ t, u }, 1) }
  { t + u, t[1] * 2, t:exp(), t:clamp(1, 2), t:lerp(u, 0.5), sp.where(t:gt(3), t, u), t:idiv(2) }
  { t:sum(), t:mean(1), t:std(2), t:norm(), t:argmax(1), u:max(), t:any(), t:allClose(u), t[1]:dot(u[1]) }
  { t:kthValue(3), t:kthValue(2, 1), t:matmul(t), u:matmul(u), t:to("i32"):matmul(t:to "i32") }
  { { t:sort(2) }, { t:topk(2, 1) }, t:cumsum(1), t:softmax(2), t:histogram(3), t:maskedSelect(t:gt(9)) }
  { t:gather(2, t:argsort(2)), t:pad(1, 1, 1), t:tril(), sp.einsum(t, t, "a b, b c -> a c") }
  t:fill_(3)
  t:set_(1, 2, 9)
  t:copy_(t:transpose(1, 2))
  t:copy_(u)
  t[2]:copy_ { 4, 3, 2, 1 }
  t[2]:toList(list)
  t:add_(t:transpose(1, 2))
  u:lerp_(t[1], 0.5)
  t:matmul_(t, t)
  u[1]:argmax_(t, 1)
  t:resize_ { 5, 5 }
  t:setTo_(u)
  t:unsqueeze_(1)
  t:setStorage_(t:storage(), 2, { 3 })
]]
)

group(
  "patterns",
  TENSORS .. " plan = sp.rearrange('(a b) c -> c (b a)', { a = 2 })",
  [[
  { sp.rearrange(t, "a b -> b a"), sp.rearrange({ t, t }, "n a b -> a (b n)"), t:rep "a b -> a 2 b" }
  { t:reduce("(a 2) b -> b a", "max"), t:parseShape "a b" }
  t:reduce("a b -> b", function(axes, dims) return axes:sum(dims[1]) end)
  { plan(t), plan:outputShape { 4, 4 }, plan:inverse { 4, 4 }, plan:explain { 4, 4 }, tostring(plan) }
  plan:into(t, t)
]]
)

group(
  "large",
  "t = sp.arange(160000, 'f32'):view { 400, 400 } u = t:transpose(1, 2)",
  [[
  { t:sum(), u:std(), t:sum(1), u:argmax(2), u:norm(), u:kthValue(7), sp.State { t, u }:norm() }
  { u:clone(), u:to "f16", u:narrow(1, 1, 40):to("i32"):matmul(t:narrow(2, 1, 40):to "i32") }
  t:add_(u)
]]
)

local STATES = [[
  a = sp.State { { "fc.weight", sp.arange(6, "f32"):view { 2, 3 } }, { "count", sp.tensor(7, "i64") } }
  a = a:push(sp.ones({ 2 }, "bf16"), "fc.bias")
  b = sp.State.full(a, 2)
]]

group(
  "containers",
  STATES .. "pack = a:toTensorPack() tied = a:push(a[1], 'tied')",
  [[
  { sp.State { x = a[1], y = a[2] }, a:set(1, b[1]), a:names(), a:shapes(), a:cast(b), a:layout(), a == b }
  { tostring(a), tostring(a:split(1)), tostring(a:layout()), a:split(2).left, sp.State.fromTensorPack(pack) }
  { pack:tail(), pack:snoc(a[1]), pack:append(pack), sp.TensorPack.cons(a[1], pack), pack:split(1), pack:unsnoc() }
  { tied:clone(), tied:to "f16", a + b, a:scale(2), a:lerp(b, 0.5), a:norm(), a:dot(b), a:allClose(b) }
  { a:toVector(), sp.State.stackLeading({ 2 }, { a, b }):select(1, 2) }
  sp.TensorPack.stackLeading({ 2 }, function() return pack end)
  a:fromVector(a:toVector() * 2)
  a:fromVector_(b:toVector())
  a:copy_(b)
  tied:add_(tied)
  a:lerp_(b, 0.5)
  { a:filter "^fc", a:rename("^fc", "out"), a:update(b:drop "bias") }
  a:flatMap(function(x, name) return { { name .. 1, x }, { name .. 2, x } } end)
  sp.unflatten(sp.flatten { model = a, list = { a[1] } })
  tostring(sp.diff(a, b:drop "bias"))
  a:summary()
]]
)

group(
  "fusing",
  STATES .. "k = sp.kernel(function(x, y, w) return x + (y - x) * w, x * y end)",
  [[
  a:zipWith(b, function(x, y) return (0.9 * x + 0.1 * y):sqrt() end)
  a:map(function(x) return (x + 1) / (x * x):sum() end)
  a:map(function(x) local y = x:clone() local z = y + x y:fill_(0) return z end)
  sp.zipWith({ a, b, a }, function(x, y, z) return x * y + z end)
  a:map_(function(x) return x * 2 end)
  a:zipWith_(b, function(_, y) return y end)
  a:map(sp.kernel(function(x, w) return x * w end), 0.5)
  sp.TensorPack.full({ { 2 }, { 3 }, { 2, 2 } }, 1):map(function(x) return x * 2 + 1 end)
  sp.TensorPack.full({ { 2 }, { 3 }, { 2, 2 } }, 1):map_(function(x) return x * 2 + 1 end)
  { k(a, b, 0.5) }
  { k(a[1], b[1][1], 2) }
  k:into({ a, b }, b, a, 0.5)
]]
)

group(
  "compiling",
  TENSORS .. " f = sp.compile(function(x, w) return sp.nn.linear(x, w):relu():softmax(-1) end)",
  [[
  f(t, t)
  f:into({ t }, t, t)
]]
)

group(
  "compiling with state",
  TENSORS
    .. [[
  local total, gain = sp.zeros(t:shape()), 2
  local inner = sp.compile(function(x) return x[1], x:sum() end)
  scale = sp.kernel(function(x, n) return n > 2 and x * gain or x / n end)
  f = sp.compile(function(x, y, mode, at, how)
    local row, sum = inner(y)
    x:put_(1, at, row * sp.tensor(#how):add_(1), { add = mode == 3 })
    return sp.State { total = total + scale(x, 3) }, sum
  end)
  outs = { sp.State { total = sp.zeros(t:shape(), "f64") }, sp.tensor(0) }
]],
  [[
  f:into(outs, t, t:flip(1), 3, 2, "slow")
  f:into(outs, t, t:transpose():transpose():narrow(1, 1, 1), 2, 2, "slow")
  scale(t, 3)
]]
)

group(
  "gradients",
  STATES
    .. [[
  gradient, opt = sp.grad(function(w) return (w[1]:tanh() * w[1][1]):sum() end), sp.optim.sgd { momentum = 0.5 }
  opt:step(a, b)
  learn = sp.compile(function(w) opt:step(w, gradient(w):clipNorm_(1)) end)
]],
  [[
  { gradient(a) }
  learn(a)
]]
)

group(
  "random",
  STATES .. "rng = sp.rng(1) other = sp.rng(2):state() a = a:drop 'count'",
  [[
  rng:uniform { 3 }
  rng:normal(a)
  rng:bernoulli(a, 0.5)
  rng:state()
  rng:load(other)
  a:normal_(rng)
  a[1]:transpose(1, 2):uniform_(rng)
]]
)

for _, rule in ipairs { "sgd { momentum = 0.9 }", "rmsprop { centered = true }", "adamw()" } do
  group(rule, STATES .. "opt = sp.optim." .. rule, "opt:step(a, b)")
end

group(
  "stepped",
  STATES .. "opt = sp.optim.adam() opt:step(a, b) state = opt:state() opt:step(a, b)",
  [[
  opt:step(a, b)
  opt:step(b, a)
  opt:state()
  opt:load(state)
  sp.optim.adam():load(state)
]]
)

group("PyTorch's optimizer", STATES .. [[
  opt, a = sp.optim.sgd { momentum = 0.5 }, a:filter "weight"
  opt:step(a, a:clone())
  state, metadata = sp.State { ["state.0.momentum_buffer"] = b[1] }, {}
  for key, value in pairs { lr = 1, momentum = 0.5, dampening = 0, weight_decay = 0, nesterov = false, ["params.0"] = 0 } do
    metadata["param_groups.0." .. key] = value
  end
]], "opt:load(state, metadata)")

group(
  "centered",
  STATES .. "C = sp.optim.CenteredState.new c, d = C(a[1], a[1] + 1), C(nil, b[1])",
  [[
  sp.optim.CenteredState.unflatten("p", c:clone():flatten "p")
  d:copy_(c)
  c:copy_(d)
]]
)

local ADAPTER = [[
  adapter = sp.State { ["fc.lora_A.weight"] = sp.ones { 1, 3 }, ["fc.lora_B.weight"] = sp.ones { 2, 1 } }
]]

group(
  "merges",
  STATES .. ADAPTER .. "rng = sp.rng(1)",
  [[
  sp.merge.mean({ a, b }, { weights = { 1, 2 } })
  sp.merge.slerp(a, b, 0.3)
  sp.merge.taskArithmetic(a, { b })
  sp.merge.ties(a, { b }, { density = 0.5 })
  sp.merge.dare(a, { b }, { density = 0.5, rng = rng })
  sp.merge.lora(a, adapter)
]]
)

group("PEFT", STATES .. ADAPTER .. [[
  adapter:save(folder .. "/adapter_model.safetensors")
  write(folder .. "/adapter_config.json", '{"lora_alpha": 4, "r": 1, "target_modules": ["fc"]}')
]], "sp.merge.lora(a, folder)")

group(
  "ONNX graphs",
  [[
  x = sp.ones { 2, 2 }
  bytes = dofile("spec/support/onnx.lua").model {
    inputs = { { "x", "f32" } }, { "Constant", sp.tensor({ -1 }, "i64"), "flat" }, { "Abs", "flat", "one" },
    { "Concat", "one flat", "shape", axis = 0 }, { "Reshape", "x shape", "y" }, outputs = "y",
  }
  model = sp.onnx.decode(bytes)
]],
  [[
  sp.onnx.decode(bytes).inputs
  sp.compile(model.forward)(model.weights, x)
]]
)

group(
  "reading",
  "",
  [[
  { sp.load "spec/fixtures/named.safetensors" }
  { sp.load("spec/fixtures/unnamed.safetensors", { mmap = true }) }
  { sp.load("spec/fixtures/sharded.safetensors", { only = "^[fc]" }) }
  { sp.load "spec/fixtures/lone.npy" }
  { sp.load("spec/fixtures/deflated.npz", { only = "ramp" }) }
  { sp.load "spec/fixtures/zipped.pt" }
  { sp.inspect "spec/fixtures/legacy.pt" }
  { sp.load("spec/fixtures/objects.pt", { only = "^[mg]" }) }
  { sp.load "spec/fixtures/script.pt" }
  { sp.load "spec/fixtures/plain.pkl" }
  { sp.load "spec/fixtures/agent.zip" }
  { sp.load "spec/fixtures/graph.onnx" }
  { sp.load "spec/fixtures/named.gguf" }
  { sp.load("spec/fixtures/quantized.gguf", { dtype = "bf16" }) }
  tostring(sp.diff("spec/fixtures/named.gguf", "spec/fixtures/named.safetensors"))
  { sp.load "spec/fixtures/settings.zip" }
  sp.readJson "spec/fixtures/sharded.safetensors.index.json"
]]
)

group(
  "writing",
  STATES .. "a = a:drop 'bias' bytes = a:encode { format = 'npz' }",
  [[
  a:encode { metadata = { step = 1, name = "x" } }
  a:encode { format = "npz" }
  sp.State { a[1]:transpose(1, 2) }:encode { format = "npy" }
  sp.decode(bytes)
  a:save(folder .. "/a.npz")
  a:push(a[1][2], "tied"):save(folder .. "/a.pt")
  a:encode { format = "gguf", metadata = { step = 1, tokens = { "a", "b" } }, metadataTypes = { step = "u64" } }
  sp.State { sp.ones { 32, 2 }:transpose(1, 2) }:encode { format = "gguf", quantize = "q4_0" }
  sp.State { ["a.bias"] = sp.ones({ 2 }, "f16") }:encode { format = "gguf", metadata = { ["general.architecture"] = "x", ["general.file_type"] = 1 } }
  a:encode { metadata = { list = { 1, { "a" } } } }
  sp.decode(sp.fromBytes({ #bytes }, bytes, "u8"), { dtype = "f16" })
  sp.transform(a, folder .. "/a.gguf", function(x, name) return { { name:rep(6), x } } end)
]]
)

group(
  "folders",
  STATES .. [[
  a:save(folder .. "/model/", { config = { layers = 1 }, variant = "fp16" })
]],
  [[
  sp.load(folder .. "/model")
  b:save(folder .. "/copy/", { like = folder .. "/model", config = { layers = 2 } })
]]
)

group("beside a hidden file that is needed", STATES .. [[
  write(folder .. "/.statepack-7fffffff-1.safetensors", a:encode())
  write(folder .. "/best.safetensors.index.json", '{"weight_map": {"count": ".statepack-7fffffff-1.safetensors"}}')
]], "b:save(path)")

local SAVES = [[
  saved:save(path)
  saved:save(path, { maxShardSize = 24 })
]]
group("over nothing", STATES .. "saved = b", SAVES)
group("over a file", STATES .. "saved = b a:save(path)", SAVES .. [[
  sp.stream({ path, b }, path, function(x, y) return x + y end)
  sp.merge.mean({ path, b }, { out = path })
]])
group(
  "over like shards",
  STATES .. "saved = b a:save(path, { maxShardSize = 24 })",
  SAVES .. "sp.load(folder)"
)
group("over other shards", STATES .. "saved = b a:save(path, { maxShardSize = 8 })", SAVES)

group(
  "limited",
  STATES .. "sp.setMemoryLimit(2 ^ 24)",
  [[
  a + b
  a:add_(b)
  a:map_(function(x) return x + 1 end)
]]
)

group(
  "embedding",
  STATES .. "lent = host.lend()",
  [[
  host.lend() + 1
  host.revoke()
  { host.hold(a), host.view(a[1]) }
  a:map(function(x) return host.view(x:to "f32" + 1) * x end)
  host.addDevice()
]]
)
group("devices", STATES .. "host.addDevice()", [[{ a:toDevice "arena", sp.devices() }]])

return cases
