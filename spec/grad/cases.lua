--- Expressions to differentiate, each in Lua and, after the bar, in PyTorch. The specs check them by finite
--- differences, and `make interop` against PyTorch. One that starts with ~ has no agreed derivative at ties.
---
---   a, b, p  {R, C}, and p is positive     v  {C}     c  {R, 1}     s  {}     m  {C, C}     t  {2, R, C}
---   x  images {2, 4, R, C}     part(shape...)  some of one more input     at  indices {R, C}, from 1 to R
local sp = require "statepack"

local TABLE = [=[
a + v, a - c, s - a, a * b, a * s, a / p, 2 / p, -a | a + v, a - c, s - a, a * b, a * s, a / p, 2 / p, -a
a:add(b):sub(v):mul(c):div(p):neg() | -((a + b - v) * c / p)
a:abs(), a:relu(), a:sign() * b | a.abs(), a.relu(), a.sign() * b
a:floor() * b, a:ceil() * b, a:round() * b | a.floor() * b, a.ceil() * b, a.round() * b
a:mod(p), a:idiv(p) * b | a % p, a.div(p, rounding_mode="floor") * b
a:minimum(b), a:maximum(v), a:minimum(0.5), a:maximum(0) | a.minimum(b), a.maximum(v), a.minimum(a.new_tensor(0.5)), a.maximum(a.new_tensor(0))
a:clamp(-0.5, 1), a:clamp(0, nil), a:clamp(nil, 0.5) | a.clamp(-0.5, 1), a.clamp(min=0), a.clamp(max=0.5)
a:clamp(v, b), a:clamp(b, nil), a:clamp(nil, v) | a.clamp(v, b), a.clamp(min=b), a.clamp(max=v)
a:lerp(b, 0.3), a:lerp(v, p) | a.lerp(b, 0.3), a.lerp(v, p)
sp.where(a:gt(b), a, v), sp.where(a:lt(0), 2.0, b) | torch.where(a > b, a, v), torch.where(a < 0, 2.0, b)
p:sqrt(), p:rsqrt(), a:exp(), a:expm1(), p:log(), p:log1p() | p.sqrt(), p.rsqrt(), a.exp(), a.expm1(), p.log(), p.log1p()
a:sin(), a:cos(), a:tanh(), a:erf(), a:sigmoid(), a:atan2(b) | a.sin(), a.cos(), a.tanh(), a.erf(), a.sigmoid(), a.atan2(b)
a:silu(), a:softplus(), a:gelu(), b:gelu { tanh = true } | F.silu(a), F.softplus(a), F.gelu(a), F.gelu(b, approximate="tanh")
a ^ 2, a ^ 3, a ^ 4, a ^ 1, a ^ 0, p ^ -1, p ^ -2, p ^ 0.5, p ^ 1.7 | a**2, a**3, a**4, a**1, a**0, p**-1, p**-2, p**0.5, p**1.7
p:pow(a), 2 ^ a, a:abs() ^ (p + 1) | p**a, 2**a, a.abs() ** (p + 1)
a:to "f64" * b, a * at, a:clone(), a:alias(), a:toDevice "cpu", a:resizeAs(a:transpose()) | a * b, a * at, a, a, a, a
a:sum(), a:sum(1), t:sum { 1, 3 }, a:sum(2, { keepDim = true }) * b, s:sum() | a.sum(), a.sum(0), t.sum((0, 2)), a.sum(1, True) * b, s
a:mean(), t:mean(2), a - a:mean(), (a - b:mean()) / p:sum() | a.mean(), t.mean(1), a - a.mean(), (a - b.mean()) / p.sum()
p:prod(1), a:prod(2), c:prod() | p.prod(0), a.prod(1), c.prod()
a:var(), t:var { 1, 2 }, a:std(), a:std(2), a:norm(), t:norm(1) | a.var(), t.var((0, 1)), a.std(), a.std(1), a.norm(), t.norm(dim=0)
a:max(), a:min(), a:max(1), t:min { 1, 3 } | a.max(), a.min(), a.amax(0), t.amin((0, 2))
~ a:kthValue(4), a:kthValue(2, 1), (a:topk(2, 2)) | a.flatten().kthvalue(4)[0], a.kthvalue(2, 0)[0], a.topk(2, 1)[0]
(a:sort(1)), (t:sort(3, { descending = true })) | a.sort(dim=0, stable=True)[0], t.sort(dim=2, descending=True, stable=True)[0]
a:cumsum(1), t:softmax(2), a:softmax(2), t:logSoftmax(-1), a:logSoftmax(1) | a.cumsum(0), t.softmax(1), a.softmax(1), t.log_softmax(-1), a.log_softmax(0)
a:dot(b), a:dot(a), at:dot(p) | (a * b).sum(), (a * a).sum(), (at * p).sum()
a:transpose(), t:permute { 3, 1, 2 }, t:narrow(3, 2, 2), t:select(2, -1), t[2] | a.T, t.permute(2, 0, 1), t[..., 1:3], t[:, -1], t[1]
v:expand { 2, R, C }, c:expand { R, 3 } * s, a:unsqueeze(2):squeeze(2) | v.expand(2, R, C), c.expand(R, 3) * s, a
a:reshape { C, R }, t:transpose(1, 3):flatten(), (a * b):view { -1 }, a:transpose():contiguous() | a.reshape(C, R), t.transpose(0, 2).flatten(), (a * b).flatten(), a.T
v:unfold(1, 3, 1), a:unfold(2, 2, 3), (t * t):unfold(2, 2, 1):unfold(3, 3, 2) | v.unfold(0, 3, 1), a.unfold(1, 2, 3), (t * t).unfold(1, 2, 1).unfold(2, 3, 2)
(a * b):chunk(2, 2)[2], a:split({ 1, R - 1 })[2], sp.broadcast({ v, c })[1] | (a * b).chunk(2, 1)[1], a[1:], v.expand(R, C)
t:rearrange "n r c -> c (r n)", sp.rearrange({ a, b }, "n r c -> r n c"), sp.rearrange "r c -> c r"(a) | t.permute(2, 1, 0).flatten(1), torch.stack([a, b], 1), a.T
t:reduce("n r c -> c n", "mean"), sp.reduce(t, "n r c -> r", "max") | t.mean(1).T, t.amax((0, 2))
v:rep "c -> (c 2) 3", sp.rep(a, "r c -> 2 c r") | einops.repeat(v, "c -> (c 2) 3"), a.T.expand(2, C, R)
(sp.pack({ a, v, t }, "* c")), sp.unpack(a, { {}, { -1 } }, "* c")[2] | torch.cat([a, v[None], t.flatten(0, 1)]), a[1:]
sp.cat({ a, sp.empty(), c, a }, 2), sp.stack({ a, b, a }, 2), a:pad(2, 2, -1, 0.5) | torch.cat([a, c, a], 1), torch.stack([a, b, a], 1), F.pad(a, (2, -1), value=0.5)
t:pad(3, 2, 1, "reflect"), t:pad(3, 1, 3, "replicate"), t:pad(3, 2, 2, "circular") | F.pad(t, (2, 1), "reflect"), F.pad(t, (1, 3), "replicate"), F.pad(t, (2, 2), "circular")
a:flip(1), t:tril(1), a:triu(-1), m:tril() | a.flip(0), t.tril(1), a.triu(-1), m.tril()
a:take(1, { 2, -1, 2 }), t:take(3, at), a:take(2, 2), nn.embedding(at, a) | a[[1, -1, 1]], t[..., at - 1], a[:, 1], a[at - 1]
a:gather(1, at), b:gather(2, at:narrow(1, 1, 2)) | a.gather(0, at - 1), b.gather(1, at[:2] - 1)
a:clone():scatter_(2, at:argsort(2):narrow(2, 1, 2), b), a:clone():scatter_(2, at:narrow(2, 1, 1), s) | a.scatter(1, at.argsort(dim=1, stable=True)[:, :2], b[:, :2]), a.scatter(1, at[:, :1] - 1, s.expand(R, 1))
a:clone():scatter_(1, at, b, { add = true }) | a.scatter_add(0, at - 1, b)
a:clone():put_(1, { 2, 2 }, t:select(2, 1)), a:clone():put_(1, { 2, 2 }, t:select(2, 1), { add = true }) | torch.cat([a[:1], t[1, :1], a[2:]]), a.index_add(0, torch.tensor([1, 1]), t[:, 0])
a:clone():put_(1, at, v, { add = true }), a:clone():put_(2, 3, s) | a.index_add(0, at.flatten() - 1, v.expand(R * C, C)), torch.cat([a[:, :2], s.expand(R, 1), a[:, 3:]], 1)
a:matmul(m), a:matmul(b:transpose()), a:transpose():matmul(b), sp.matmul(m, m) | a @ m, a @ b.T, a.T @ b, m @ m
a:matmul(v), v:matmul(m), v:matmul(v), t:matmul(v), v:matmul(t:transpose(2, 3)) | a @ v, v @ m, v @ v, t @ v, v @ t.mT
t:matmul(m), a:matmul(t:transpose(2, 3)), x:matmul(t:unsqueeze(2):transpose(3, 4)) | t @ m, a @ t.mT, x @ t[:, None].mT
sp.einsum(t, b, "n r c, q c -> q n"), sp.einsum(m, "i i ->"), sp.einsum(m, v, v, "i j, i, j ->") | torch.einsum("nrc,qc->qn", t, b), m.trace(), v @ m @ v
a:clone():add_(v):mul_(b):sub_(c):div_(p):lerp_(a, p) | (((a + v) * b - c) / p).lerp(a, p)
(v * 1):set_(2, s:sum()), (a * 1):copy_(v), (a * 1):fill_(b:sum()), (m * 1):matmul_(m, m) | torch.cat([v[:1], s[None], v[2:]]), v.expand(R, C), b.sum().expand(R, C), m @ m
(function(y) local z = y:sin() y[2] = v y:select(2, 1):mul_(y:select(2, 2)) return z + y * y end)(a * b) | (a * b).sin() + (lambda y: torch.cat([y[:, :1] * y[:, 1:2], y[:, 1:]], 1))(torch.cat([(a * b)[:1], v[None], (a * b)[2:]])) ** 2
(function(y) return y:add_(y:transpose()):mul_(y) end)(m:exp()) | (m.exp() + m.exp().T) ** 2
sp.kernel(function(y, z, k) return sp.where(y:gt(z), y * k, z:exp()) / (1 + k * k) end)(a, v, 0.5) | torch.where(a > v, a * 0.5, v.exp()) / 1.25
sp.kernel(function(y, z, k) return (y * z):tanh() * k ^ 2, y - z end)(a, c, p:mean()) | (a * c).tanh() * p.mean() ** 2, a - c
sp.compile(function(y, z) return y:matmul(z):tanh() end)(a, m) | (a @ m).tanh()
S:map(function(y) return (y * y):sin() - y:mean() end) | *((y * y).sin() - y.mean() for y in S),
S:zipWith(T, function(y, z) return y:lerp(z, s) * y end) | *(y.lerp(z, s) * y for y, z in zip(S, T)),
sp.zipWith({ S, T, S }, function(y, z, u) return y * z + u end) | *(y * z + y for y, z in zip(S, T)),
S:clone():map_(function(y) return y * y end):zipWith_(T, function(y, z) return y * z end) | *(y * y * z for y, z in zip(S, T)),
(S:add(T):scale(s:sum()) - T / 3):sub(-S):lerp(T, p:mean()) | *(((y + z) * s - z / 3 + y).lerp(z, p.mean()) for y, z in zip(S, T)),
S:clone():add_(T):scale_(2):sub_(S):lerp_(T, 0.25), S:to("f64"):copy_(T) | *((y + 2 * z).lerp(z, 0.25) for y, z in zip(S, T)), *T
S:norm(), S:dot(T), S:clone():clipNorm_(0.5) | vector(S).norm(), vector(S) @ vector(T), *(y * 0.5 / (vector(S).norm() + 1e-6) for y in S)
S:toVector(), T:fromVector(S:toVector():exp()), T:clone():fromVector_(S:toVector()) | vector(S), *(y.exp() for y in S), *S
sp.merge.mean({ S, T }, { weights = { 1, 3 } }), sp.merge.taskArithmetic(S, { T, T }, { scale = 0.25 }) | *(y.lerp(z, 0.75) for y, z in zip(S, T)), *(y.lerp(z, 0.5) for y, z in zip(S, T))
sp.merge.mean { S, S:clone() }, sp.merge.taskArithmetic(S, { S:map(function(y) return y:relu() end) }) | *S, *(y.relu() for y in S)
sp.State.stackLeading({ 2 }, { S, T }), S:select(1, 2) | *(torch.stack(pair) for pair in zip(S, T)), a[1], v[1]
nn.linear(a, m, v), nn.linear(t, b), nn.linear(v, m, v) | F.linear(a, m, v), F.linear(t, b), F.linear(v, m, v)
nn.linear(t, part(2, 3, C), t:select(2, 1):narrow(2, 1, 3)), nn.linear(t:select(2, 1), part(2, 3, C)) | t @ part(2, 3, C).mT + t[:, :1, :3], (t[:, :1] @ part(2, 3, C).mT)[:, 0]
nn.gruCell(a, b, part(3 * C, C), part(C, 3 * C):transpose(), part(3 * C), part(3 * C)) | torch.gru_cell(a, b, part(3 * C, C), part(C, 3 * C).T, part(3 * C), part(3 * C))
nn.lstmCell(a, b, p, part(4 * C, C), part(4 * C, C), part(4 * C)) | *torch.lstm_cell(a, [b, p], part(4 * C, C), part(4 * C, C), part(4 * C)),
nn.layerNorm(t, v, m[1]), nn.rmsNorm(a, v, { eps = 0.1 }), nn.layerNorm(c) | F.layer_norm(t, [C], v, m[0]), F.rms_norm(a, [C], v, 0.1), F.layer_norm(c, [1])
nn.batchNorm(a, at[1] / 4, at[2] / 2, m[1], m[2]) | F.batch_norm(a, at[0].double() / 4, at[1].double() / 2, m[0], m[1])
nn.batchNorm(x, nil, nil, part(4), v:narrow(1, 1, 4), { training = true }) | F.batch_norm(x, None, None, part(4), v[:4], training=True)
nn.conv2d(x, part(3, 4, 2, 3), part(3), { padding = 1, stride = { 2, 1 } }) | F.conv2d(x, part(3, 4, 2, 3), part(3), (2, 1), 1)
nn.conv2d(x, part(6, 2, 2, 2), { groups = 2, dilation = 2, padding = "same" }) | F.conv2d(x, part(6, 2, 2, 2), None, 1, "same", 2, 2)
nn.conv1d(t, part(2, R, 2), part(2), { stride = 3 }), nn.conv1d(a, part(1, R, 3)) | F.conv1d(t, part(2, R, 2), part(2), 3), F.conv1d(a, part(1, R, 3))
nn.convTranspose2d(x, part(4, 3, 2, 3), part(6), { stride = 2, padding = 1, outputPadding = 1, groups = 2 }) | F.conv_transpose2d(x, part(4, 3, 2, 3), part(6), 2, 1, 1, 2)
nn.convTranspose1d(t, part(R, 2, 3), { dilation = 2 }) | F.conv_transpose1d(t, part(R, 2, 3), dilation=2)
nn.leakyRelu(a), nn.elu(a), nn.hardsigmoid(3 * b), nn.hardswish(3 * b) | F.leaky_relu(a), F.elu(a), F.hardsigmoid(3 * b), F.hardswish(3 * b)
nn.groupNorm(x, 2, part(4), v:narrow(1, 1, 4)), nn.layerNorm(t, a, b, { dims = 2 }) | F.group_norm(x, 2, part(4), v[:4]), F.layer_norm(t, [R, C], a, b)
nn.adaptiveAvgPool2d(x, 2), nn.adaptiveAvgPool2d(x, 1) | F.adaptive_avg_pool2d(x, 2), F.adaptive_avg_pool2d(x, 1)
nn.interpolate(x, { scaleFactor = 2 }), nn.interpolate(x, { size = { 4, 7 }, mode = "linear" }) | F.interpolate(x, scale_factor=2), F.interpolate(x, (4, 7), mode="bilinear")
nn.rope(t:narrow(3, 1, 4), at:select(2, 1)) | rope(t[..., :4], at[:, 0])
nn.attention(x, t:unsqueeze(2), x:narrow(2, 1, 1), { length = 2, grouped = true }) | attend(x, t[:, None, :2], x[:, :1, :2], enable_gqa=True)
nn.maxPool2d(x, 2, { ceilMode = true }), nn.avgPool2d(x, 2, { ceilMode = true }) | F.max_pool2d(x, 2, ceil_mode=True), F.avg_pool2d(x, 2, ceil_mode=True)
nn.maxPool2d(x, 2), nn.maxPool2d(x, 3, { stride = 1, padding = 1 }), nn.maxPool2d(x, { 2, 5 }) | F.max_pool2d(x, 2), F.max_pool2d(x, 3, 1, 1), F.max_pool2d(x, (2, 5))
nn.avgPool2d(x, 2), nn.avgPool2d(x, { 3, 5 }, { stride = 1, padding = 1 }) | F.avg_pool2d(x, 2), F.avg_pool2d(x, (3, 5), 1, 1)
nn.attention(x, x:flip(3), x * x, { causal = true }), nn.attention(t, a, b, { scale = 0.3 }) | attend(x, x.flip(2), x * x, is_causal=True), attend(t, a, b, scale=0.3)
nn.attention(a, b, p, { mask = part(R, R) }), nn.attention(a, b, p, { mask = at:narrow(2, 1, R):gt(2) }) | attend(a, b, p, part(R, R)), attend(a, b, p, at[:, :R] > 2)
nn.crossEntropy(a, at:select(2, 1)), nn.crossEntropy(a, p, { reduction = "none" }) | F.cross_entropy(a, at[:, 0] - 1), F.cross_entropy(a, p, reduction="none")
nn.crossEntropy(a, at:select(2, 2), { ignore = 2, labelSmoothing = 0.2 }) | F.cross_entropy(a, at[:, 1] - 1, ignore_index=1, label_smoothing=0.2)
nn.mseLoss(a, b), nn.huberLoss(a, b, { delta = 0.5, reduction = "sum" }), nn.bceWithLogits(a, p) | F.mse_loss(a, b), F.huber_loss(a, b, "sum", 0.5), F.binary_cross_entropy_with_logits(a, p)
nn.dropout(a, 0, sp.rng(1)) | a
]=]

local cases = {}

for line in TABLE:gmatch "[^\n]+" do
  local mark, lua, python = line:match "^(~?) *(.*) | (.*)$"
  cases[#cases + 1] = { lua = lua, python = python, atTies = mark == "" }
end

--- The shapes of the inputs. R is at least 3, and C at least 5 and no less than R.
function cases.layout(R, C)
  local matrix = { R, C }
  local shapes = { a = matrix, b = matrix, p = matrix, v = { C }, c = { R, 1 }, s = {}, m = { C, C } }
  shapes.t, shapes.x, shapes.z = { 2, R, C }, { 2, 4, R, C }, { 4 * C * C + 100 }
  return shapes
end

--- Adds up all the values of tensors, containers and numbers, each with a weight of its own.
local function total(...)
  local sum, count = 0, 0
  local function add(value)
    local values = type(value) == "number" and sp.tensor(value, "f64") or value:to "f64"
    sum = sum + values:flatten():dot((sp.arange(values:nElement(), "f64") + count):cos())
    count = count + values:nElement()
  end
  for _, result in ipairs { ... } do
    if type(result) == "number" or not result.entries then
      add(result)
    else
      for _, entry in result:entries() do
        add(entry)
      end
    end
  end
  return sum
end

--- A case as a loss, of a State of the inputs and the indices.
function cases.loss(case)
  local expression = assert(load([[
    local sp, w, at = ...
    local nn, R, C = sp.nn, at:size(1), at:size(2)
    local a, b, p, v, c = w:get "a", w:get "b", w:get "p", w:get "v", w:get "c"
    local s, m, t, x, z = w:get "s", w:get "m", w:get "t", w:get "x", w:get "z"
    local S, T = sp.State { a = a, v = v }, sp.State { a = b, v = m[1] }
    local function part(...) return z:narrow(1, 2, sp.Layout({ { ... } }):nElement()):reshape { ... } / 4 end
    return ]] .. case.lua))
  return function(w, at) return total(expression(sp, w, at)) end
end

return cases
