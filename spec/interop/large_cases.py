"""The cases of test_large.py: Lua expressions, each with the Python that must give the same values.

Both see the inputs that test_large.py describes. In Python, a container is a list.
"""

from typing import NamedTuple


class Case(NamedTuple):
    lua: str
    python: str
    tolerance: float = 0  # absolute and relative


def cases(rows, tolerance=0):
    return [Case(lua, python, tolerance) for lua, python in rows]


def methods(calls, tolerance=0):
    """Calls that PyTorch spells as we do, but for the colon."""
    return cases([(call, call.replace(":", ".")) for call in calls.split()], tolerance)


ELEMENTWISE = [
    *methods("a:add(h) t:sub(i) a:mul(v) h:div(p) t:neg() h:abs() t:sign() a:relu() t:floor() a:ceil() t:round()"),
    *methods("a:minimum(t) h:maximum(a) t:clamp(-1,0.5) a:lt(h) t:le(v) i:gt(a) j:ge(i) i:eq(j) j:ne(3)"),
    *methods("a+t i-j t*h a/p -t i&j i|j ~j i%7 i//7"),
    *methods("p:sqrt() p:rsqrt() t:exp() a:expm1() p:log() p:log1p() t:sin() a:cos() t:tanh() a:erf()", 1e-6),
    *methods("t:sigmoid() t:atan2(a) p:pow(a) a:lerp(t,0.3)", 1e-6),
    *cases([("t:silu()", "F.silu(t)"), ("a:softplus()", "F.softplus(a)"), ("p ^ 1.5", "p ** 1.5"),
            ("t:gelu(), a:gelu { tanh = true }", "F.gelu(t), F.gelu(a, approximate='tanh')"),
            ("copy(t):lerp_(a, 0.3)", "t.lerp(a, 0.3)")], 2e-6),
    *cases([
        ("i:idiv(j + 101), i:mod(j + 101)", "i // (j + 101), i % (j + 101)"),
        ("i:band(j), j:bor(5), i:bxor(j), i ~ j, m:bnot()", "i & j, j | 5, i ^ j, i ^ j, ~m"),
        ("i:shl(j & 7), i:shr(j & 7), j << 3, j >> 2", "i << (j & 7), i >> (j & 7), j << 3, j >> 2"),
        ("a:log():isNan(), (t / i):isFinite()", "a.log().isnan(), (t / i).isfinite()"),
        ("sp.where(m, a, h)", "torch.where(m, a, h)"),
        ("copy(t):add_(h), copy(a):sub_(v), copy(t):mul_(i), copy(a):div_(p)", "t + h, a - v, t * i, a / p"),
        ("t:to 'bf16', j:to 'f64', a:to 'i8', m:to 'f16'", "t.bfloat16(), j.double(), a.to(torch.int8), m.half()"),
        ("sp.kernel(function(x, y, c) return x * c + y end)(t, h, 3)", "t * 3 + h"),
        ("sp.kernel(function(x, y) return x * y end):into(copy(t), a, v)", "a * v"),
    ]),
]  # fmt: skip

# Accumulated in f64, which PyTorch does only if it is given that type.
REDUCTIONS = [
    *(Case(f"{x}:{op}(), {x}:{op}(1), {x}:{op}(2)", f"reduced(torch.{op}, {x})", 1e-6)
      for x, op in [("t", "sum"), ("a", "mean"), ("t", "std"), ("a", "var"), ("t", "norm")]),
    Case("(t / 64 + 1):prod(1), (a / 64 + 1):prod(2)",
         "(t / 64 + 1).double().prod(0).float(), (a / 64 + 1).double().prod(1).float()", 1e-6),
    Case("a:dot(t), h:dot(a)", "(a.double() * t).sum(), (h.double() * a).sum()", 1e-9),
    *cases([
        ("j:sum(), i:sum(1), m:sum(2)", "j.sum(), i.sum(0), m.sum(1)"),
        ("t:min(), h:min(1), a:max(), j:max(2, { keepDim = true })", "t.min().item(), h.amin(0), a.max().item(), j.amax(1, True)"),
        ("t:argmin(), h:argmin(1), j:argmax(), h:argmax(2)", "t.argmin() + 1, h.argmin(0) + 1, j.argmax() + 1, h.argmax(1) + 1"),
        ("sp.zeros({ R, 2 }, 'i32'):select(2, 2):argmax_(t, 2)", "t.argmax(1).int() + 1"),
        ("t:gt(3.5):any(1), a:lt(3.5):all(2), m:all()", "(t > 3.5).any(0), (a < 3.5).all(1), False"),
        ("t:allClose(t + 1e-9), t:allClose(marked(t))", "True, t.allclose(marked(t))"),
        ("t == t:clone(), t == marked(t)", "True, t.equal(marked(t))"),
    ]),
]  # fmt: skip

ORDER = [
    *cases([
        ("t:kthValue(1000003), h:kthValue(77, 1)", "t.flatten().kthvalue(1000003)[0].item(), h.kthvalue(77, 0)[0]"),
        ("h:sort(1)", "from_one(h.sort(dim=0, stable=True))"),
        ("j:argsort(2, { descending = true })", "j.argsort(dim=1, descending=True, stable=True) + 1"),
        ("t:topk(33, 2)", "from_one([x[:, :33] for x in t.sort(dim=1, descending=True, stable=True)])"),
        ("j:cumsum(1)", "j.cumsum(0)"),
        ("j:histogram(25, { min = -100, max = 100 })", "j.double().histc(25, -100, 100).long()"),
    ]),
    *cases([
        ("t:cumsum(2)", "t.double().cumsum(1).float()"),
        ("t:softmax(2), a:softmax(1)", "t.softmax(1), a.softmax(0)"),
        ("t:logSoftmax(2), a:logSoftmax(1)", "t.log_softmax(1), a.log_softmax(0)"),
    ], 1e-5),
]  # fmt: skip

MOVES = cases([
    ("t:clone(), a:contiguous(), t:toDevice 'cpu'", "t, a, t"),
    ("t:reshape { C, R }, a:flatten(), t:resizeAs(a:transpose())", "t.reshape(C, R), a.flatten(), t.reshape(C, R)"),
    ("copy(a):copy_(t), copy(t):copy_(h), copy(t):copy_(v)", "t, h.float(), v.expand(R, C)"),
    ("copy(t):fill_(3), marked(t)", "torch.full((R, C), 3.0), marked(t)"),
    ("t:clone():resize_ { R + 1, C }, a:clone():resizeAs_(t:pad(1, 0, 1))", "F.pad(t, (0, 0, 0, 1)), F.pad(a, (0, 0, 0, 1))"),
    ("(function(x) x[-2] = v return x end)(copy(t))", "torch.cat([t[:-2], v[None], t[-1:]])"),
    ("t:get(R, C - 1), t[R], t:narrow(1, R, 1):narrow(2, C, 1):item()", "t[-1, -2].item(), t[-1], t[-1, -1].item()"),
    ("sp.fromBytes({ R, C }, t:toBytes()), t:bitcast 'i32', a:bitcast 'u8'", "t, t.view(torch.int32), a.view(torch.uint8)"),
    ("sp.fromList({ R, C }, t:toList()), sp.vector(j:toList(), 'i64')", "t, j.flatten().long()"),
    ("sp.tensor(t:toTable()), sp.matrix(a:toTable(), 'bf16'), sp.cuboid { t:toTable() }", "t, a.bfloat16(), t[None]"),
    ("sp.zeros { R, C }, sp.ones({ R, C }, 'i64'), sp.full({ R, C }, 0.1)", "t * 0, (t * 0 + 1).long(), t * 0 + 0.1"),
    ("sp.arange(R * C, 'i32'), sp.eye(R, C)", "torch.arange(R * C).int(), torch.eye(R, C)"),
    ("sp.fromStorage(sp.Storage(R * C), 1, { R, C })", "t * 0"),
    ("sp.cat { v:unsqueeze(1), a, t, h }, sp.cat({ a, h, j, t }, 2)", "torch.cat([v[None], a, t, h]), torch.cat([a, h, j, t], 1)"),
    ("sp.stack { a, t }, sp.stack({ a, h }, 2), sp.stack({ p, p }, 3)", "torch.stack([a, t]), torch.stack([a, h], 1), torch.stack([p, p], 2)"),
    ("t:flip(1), t:flip(2), a:flip(1), a:flip(2)", "t.flip(0), t.flip(1), a.flip(0), a.flip(1)"),
    ("t:take(1, at[1]), a:take(1, at[1]), a:take(2, -at[2]:to 'i32')", "t[at[0] - 1], a[at[0] - 1], a[:, -at[1]]"),
    ("v:take(1, at), p:flatten():take(1, at:flatten() * C)", "v[at - 1], p.flatten()[at.flatten() * C - 1]"),
    ("t:gather(1, at), a:gather(2, at)", "t.gather(0, at - 1), a.gather(1, at - 1)"),
    ("copy(t):scatter_(1, at, a), copy(a):scatter_(2, at, h)", "t.scatter(0, at - 1, a), a.scatter(1, at - 1, h.float())"),
    ("copy(t):scatter_(1, at, a, { add = true }), copy(t):put_(1, at:select(2, 1), a, { add = true })",
     "t.scatter_add(0, at - 1, a), t.index_add(0, at[:, 0] - 1, a)"),
    ("copy(t):put_(1, 7, v), copy(a):put_(2, { 3, -1 }, 0.5)",
     "t.index_copy(0, torch.tensor([6]), v[None]), a.index_fill(1, torch.tensor([2, C - 1]), 0.5)"),
    ("a:maskedSelect(m), t:maskedSelect(v:gt(-3))", "a[m], t.masked_select(v > -3)"),
    ("t:pad(1, 3, 70, 'reflect'), a:pad(2, 9, 2, 'replicate'), t:pad(2, 70, 1, 'circular')",
     "F.pad(t.T, (3, 70), 'reflect').T, F.pad(a, (9, 2), 'replicate'), F.pad(t, (70, 1), 'circular')"),
    ("t:pad(1, 3, -2), a:pad(2, 1, 70, 0.5)", "F.pad(t, (0, 0, 3, -2)), F.pad(a, (1, 70), value=0.5)"),
    ("t:tril(5), p:triu(-5)", "t.tril(5), p.triu(-5)"),
    ("(sp.pack({ t, v, h }, '* c'))", "einops.pack([t, v, h], '* c')[0]"),
    ("sp.unpack(t, { {}, { 3, -1 } }, '* c')", "einops.unpack(t, [[], [3, -1]], '* c')"),
])  # fmt: skip

PATTERNS = cases([
    ("sp.rearrange(x, 'b c h w -> w (c b) h'), x:rearrange 'b c h w -> b h w c'",
     "einops.rearrange(x, 'b c h w -> w (c b) h'), x.permute(0, 2, 3, 1)"),
    ("sp.rearrange 'n r c -> c (r n)' { a, h }", "einops.rearrange([a, h.float()], 'n r c -> c (r n)')"),
    ("sp.rearrange('r c -> c r'):into(copy(t):transpose(), a)", "a.T"),
    ("sp.reduce(x, 'b c h w -> w c', 'max'), x:reduce('b c h w -> h b', 'min')",
     "einops.reduce(x, 'b c h w -> w c', 'max'), einops.reduce(x, 'b c h w -> h b', 'min')"),
    ("sp.rep(t, 'r c -> r (c 2)'), h:rep 'r c -> c 3 r'",
     "einops.repeat(t, 'r c -> r (c 2)'), einops.repeat(h, 'r c -> c 3 r')"),
])  # fmt: skip

# `w` is 37 rows of `t`, scaled so that products stay near 1.
LAYERS = cases([
    ("a:matmul(w:transpose()), sp.matmul(h, w[1]), t:narrow(2, 1, 37):matmul(w)", "a @ w.T, h.float() @ w[0], t[:, :37] @ w"),
    ("copy(t):matmul_(a:narrow(2, 1, 37), w)", "a[:, :37] @ w"),
    ("(select(2, t:matmul(w:transpose()):matmul(w):svd { rank = 37 })) / 100", "torch.linalg.svdvals(t @ w.T @ w)[:37] / 100"),
    ("sp.einsum(t, w, 'r c, k c -> k r')", "einops.einsum(t, w, 'r c, k c -> k r')"),
    ("sp.compile(function(x, y) return (x:matmul(y:transpose()) + 1):relu(), x * 2 end)(t, w)", "(t @ w.T + 1).relu(), t * 2"),
    ("sp.compile(function(x) return x - x:mean(1) end):into(copy(t), a)", "a - a.mean(0)"),
    ("nn.linear(t, w, v:narrow(1, 1, 37))", "F.linear(t, w, v[:37])"),
    ("nn.embedding(at[1], t)", "F.embedding(at[0] - 1, t)"),
    ("nn.layerNorm(t, v, w[1]), nn.rmsNorm(a, v)", "F.layer_norm(t, [C], v, w[0]), F.rms_norm(a, [C], v)"),
    ("nn.batchNorm(t, v, p[1], w[1], w[2])", "F.batch_norm(t, v, p[0], w[0], w[1])"),
    ("nn.conv2d(x, part(5, 7, 3, 3), part(5), { padding = 1 })", "F.conv2d(x, part(5, 7, 3, 3), part(5), padding=1)"),
    ("nn.convTranspose2d(x, part(7, 3, 4, 3), part(3), { stride = 2 })", "F.conv_transpose2d(x, part(7, 3, 4, 3), part(3), 2)"),
    ("nn.convTranspose1d(t, part(R, 3, 5), { stride = 3 })", "F.conv_transpose1d(t, part(R, 3, 5), stride=3)"),
    ("nn.rope(t:narrow(2, 1, 2), 1)", "torch.view_as_real(torch.complex(t[:, 0], t[:, 1]) * (1j * torch.arange(len(t))).exp())"),
    ("nn.conv1d(t, part(3, R, 3), { stride = 2 })", "F.conv1d(t, part(3, R, 3), stride=2)"),
    ("nn.maxPool2d(x, 3, { stride = 2 }), nn.avgPool2d(x, 3, { padding = 1 })", "F.max_pool2d(x, 3, 2), F.avg_pool2d(x, 3, padding=1)"),
    ("nn.adaptiveAvgPool2d(x, { 7, 12 }), nn.groupNorm(x, 7, part(7))", "F.adaptive_avg_pool2d(x, (7, 12)), F.group_norm(x, 7, part(7))"),
    ("nn.interpolate(x, { scaleFactor = 2, mode = 'linear' })", "F.interpolate(x, scale_factor=2, mode='bilinear')"),
    ("nn.leakyRelu(t), nn.elu(a), nn.hardsigmoid(t), nn.hardswish(a)", "F.leaky_relu(t), F.elu(a), F.hardsigmoid(t), F.hardswish(a)"),
    ("nn.gruCell(t, a:narrow(2, 1, 9), part(27, C), part(27, 9))", "torch.gru_cell(t, a[:, :9], part(27, C), part(27, 9))"),
    ("nn.lstmCell(t, a:narrow(2, 1, 9), t:narrow(2, 1, 9), part(36, C), part(36, 9))",
     "torch.lstm_cell(t, [a[:, :9], t[:, :9]], part(36, C), part(36, 9))"),
    ("nn.attention(a:narrow(2, 1, 17), t:narrow(2, 1, 17), p:narrow(2, 1, 5), { causal = true })",
     "F.scaled_dot_product_attention(a[:, :17], t[:, :17], p[:, :5], is_causal=True)"),
], 5e-5)  # fmt: skip

TRAINING = cases([
    ("(sp.grad(function(y) return (nn.linear(y, w):tanh() * v:narrow(1, 1, 37)):sum() + y:max(1):sum() end)(a))",
     "torch.func.grad(lambda y: (F.linear(y, w).tanh() * v[:37]).sum() + y.amax(0).sum())(a)"),
    ("nn.crossEntropy(t, at:select(2, 1), { labelSmoothing = 0.1 })", "F.cross_entropy(t, at[:, 0] - 1, label_smoothing=0.1).item()"),
    ("nn.mseLoss(t, h), nn.huberLoss(a, t)", "F.mse_loss(t, h.float()).item(), F.huber_loss(a, t).item()"),
    ("nn.bceWithLogits(t, m, { reduction = 'none' })", "F.binary_cross_entropy_with_logits(t, m.float(), reduction='none')"),
    ("nn.batchNorm(t, nil, nil, v, { training = true })", "F.batch_norm(t, None, None, v, training=True)"),
    ("nn.dropout(t, 0.25, sp.rng(7))", "t / 0.75 * (uniform(7, t) >= 0.25)"),
    ("nn.init({ weight = { R, C } }, sp.rng(7))", "(2 * uniform(7, t) - 1) / C**0.5"),
], 1e-5)  # fmt: skip

RANDOM = [
    *cases([
        ("sp.rng(7):uniform(t), copy(t):uniform_(sp.rng(7))", "[uniform(7, t)] * 2"),
        ("sp.rng(7):bernoulli(t, 0.25)", "uniform(7, t) < 0.25"),
    ]),
    Case("sp.rng(7):normal(t), copy(t):normal_(sp.rng(7), 1, 2)", "normal(7, t), 1 + 2 * normal(7, t)", 2e-5),
    Case("sp.rng(7):categorical(v:narrow(1, 1, 5):expand { R * C, 5 }):histogram(5, { min = 1, max = 6 }) / (R * C)",
         "v[:5].softmax(0)", 1e-3),
]  # fmt: skip

# These run on States and on packs, which `Kind` makes.
CONTAINERS = [
    Case("S:to('f32'):clipNorm_(700)", "[s.float() * (700 / vector(S).double().norm()) for s in S]", 1e-6),
    *cases([
        ("S:clone(), S:toDevice 'cpu', S:to 'f16'", "S, S, [s.half() for s in S]"),
        ("S:add(T), S + T, S:clone():add_(T)", "[[s + t for s, t in zip(S, T)]] * 3"),
        ("S:sub(T), S - T, S:clone():sub_(T)", "[[s - t for s, t in zip(S, T)]] * 3"),
        ("S:scale(3), S * 3, S:clone():scale_(3)", "[[s * 3 for s in S]] * 3"),
        ("S / 4, -S", "[s / 4 for s in S], [-s for s in S]"),
        ("S:clone():copy_(T), S:clone():fill_(2), Kind.full(S, 2)", "T, [[s * 0 + 2 for s in S]] * 2"),
        ("Kind.zeros(S)", "[s * 0 for s in S]"),
        ("S:map(square), S:clone():map_(square)", "[[s * s for s in S]] * 2"),
        ("S:zipWith(T, times), S:clone():zipWith_(T, times), sp.zipWith({ S, T }, times)", "[[s * t for s, t in zip(S, T)]] * 3"),
        ("S:toVector()", "vector(S)"),
        ("S:fromVector(T:toVector()), S:clone():fromVector_(T:toVector())", "T, T"),
        ("Kind.stackLeading({ 2 }, { S, T })", "[torch.stack(pair) for pair in zip(S, T)]"),
        ("S:digest() == S:clone():digest(), S:digest() == S:map(marked):digest()", "True, False"),
        ("S == S:clone(), S:allClose(S:clone()), S == S:map(marked), S:allClose(S:map(marked))", "True, True, False, False"),
        ("S:clone():uniform_(sp.rng(7))[1]", "uniform(7, S[0])"),
        ("(sp.decode(S:encode())), S:save(file) and (sp.load(file))", "S, S"),
    ]),
    Case("S:clone():normal_(sp.rng(7))[1]", "normal(7, S[0])", 2e-5),
    Case("S:lerp(T, 0.25), S:clone():lerp_(T, 0.25)", "[[s.lerp(t, 0.25) for s, t in zip(S, T)]] * 2", 1e-6),
    Case("S:norm(), S:dot(T)", "vector(S).double().norm(), vector(S).double() @ vector(T).double()", 1e-9),
]  # fmt: skip

STATES = [
    *cases([
        ("sp.TensorPack.zero(S), sp.TensorPack.fill(S, 2)", "[s * 0 for s in S], [s * 0 + 2 for s in S]"),
        ("sp.diff(S, T).changed[1].count, sp.diff(S, S:map(marked)).changed[1].count", "(t != a).sum(), 1"),
        ("S:set(1, t:log()):summary():gsub(',', ''):match 'total.-(%d+) NaN' + 0", "(t < 0).sum()"),
        ("sp.stream({ S, T }, file, times) or (sp.load(file))", "[s * t for s, t in zip(S, T)]"),
        ("S:save(file) and sp.transform(file, file, square) or (sp.load(file))", "[s * s for s in S]"),
        ("centered():clone().avg, centered():toDevice('cpu').gradAvg, centered():copy_(centered(a)).avg", "t, a, a"),
        ("S:split(1) == S:clone():split(1), S:split(1) == S:map(marked):split(1)", "True, False"),
        ("centered() == centered(), centered() == centered(marked(t))", "True, False"),
    ]),
    *cases([
        ("trained(sp.optim.sgd { momentum = 0.9 })", "trained(torch.optim.SGD, momentum=0.9)"),
        ("trained(sp.optim.rmsprop { momentum = 0.5 })", "trained(torch.optim.RMSprop, momentum=0.5)"),
        ("trained(sp.optim.adam())", "trained(torch.optim.Adam)"),
        ("trained(sp.optim.adamw { lr = 0.1 })", "trained(torch.optim.AdamW, lr=0.1)"),
        ("sp.merge.mean({ one(t), one(a) }, { weights = { 3, 1 } })", "merges.mean([t, a], [3, 1])"),
        ("sp.merge.slerp(one(t), one(a), 0.3)", "merges.slerp(t, a, 0.3)"),
        ("sp.merge.taskArithmetic(one(t), { one(a), one(h) }, { scale = 0.4 })", "merges.task_arithmetic(t, [a, h], 0.4)"),
        ("sp.merge.ties(one(t), { one(a), one(p) })", "merges.ties([t], [[a], [p]], 0.2)"),
        ("sp.merge.dare(one(t), { one(a) }, { density = 0.25 })", "t + (a - t) * 4 * (uniform(0, t) < 0.25)"),
        ("sp.merge.lora(one(t), sp.merge.extractLora(one(t), one(t + a:narrow(2, 1, 5):matmul(w:narrow(1, 1, 5))), { rank = 5 }))", "t + a[:, :5] @ w[:5]"),
        ("sp.merge.nuslerp(one(a), one(p), 0.3, { base = one(t), dim = -1 })", "merges.nuslerp_rows(t, a, p, 0.3)"),
        ("sp.merge.multislerp { one(t), one(t + a), one(h) }", "merges.karcher([t, t + a, h], 0)"),
        ("sp.merge.karcher({ one(t), one(t + a), one(h) }, { maxIter = 3 })", "merges.karcher([t, t + a, h], 3)"),
        ("sp.merge.modelStock(one(t), { one(a), one(h) })", "merges.model_stock(t, a, h)"),
        ("sp.merge.nearswap(one(t), one(h), 0.5)", "t + (h - t).clamp(-0.5, 0.5)"),
        ("sp.merge.sce(one(t), { one(a), one(p) })", "merges.sce(t, [a, p])"),
        ("sp.merge.breadcrumbs(one(t), { one(a) })", "t + merges.middle(a - t, 0.1, 0.01)"),
        ("sp.merge.breadcrumbsTies(one(t), { one(h) }, { density = 0.7, weights = { 2 } })", "t + merges.middle(h - t, 0.7, 0.01)"),
        ("sp.merge.lora(one(t), sp.State { ['fc.lora_A.weight'] = w, ['fc.lora_B.weight'] = a:narrow(2, 1, 37) })", "t + a[:, :37] @ w"),
    ], 1e-5),
    # The shares of values that are taken: by row, and among the larger half of normal changes.
    Case("sp.merge.arceeFusion(one(t), one(t * 2)):get(1):ne(t):mean(2)", "merges.fused(t, t * 2).float().mean(1)", 1e-3),
    *(Case(f"sp.merge.{call}(one(t * 0), {{ one(t) }}, {{ epsilon = 0.4 }}):get(1):ne(0):maskedSelect(t:abs():gt(0.6745)):mean()",
           "0.7", 2e-3) for call in ("della", "dellaLinear")),
]  # fmt: skip

TENSOR_CASES = ELEMENTWISE + REDUCTIONS + ORDER + MOVES + PATTERNS + LAYERS + TRAINING + RANDOM

# The public calls that neither compute nor move more than one value, as their owners and their names.
NOT_COMPUTING = {
    "sp": """Layout State TensorPack broadcast config devices empty flatten inspect memory parseShape readJson
        scalar setAutoCollect setMemoryLimit setTimeLimit setThreads unflatten""",
    "sp.onnx": "decode load",  # test_onnx.py runs what they give.
    "sp.State": "empty fromTensorPack",
    "sp.TensorPack": "cons empty pair singleton",
    "sp.optim.CenteredState": "new unflatten",
    "Tensor": """__close __le __len __lt __tostring alias chunk clearFlag_ detach device dtype expand free isContiguous
        isFloat isSetTo isSize nDimension nElement narrow parseShape permute select setFlag_ setStorage_ setTo_
        shape size sizeDesc split squeeze squeeze_ storage storageOffset stride strides transpose unfold unsqueeze
        unsqueeze_ view""",
    "State TensorPack": """__close __index __len __newindex __pairs __tostring append cast dtype entries free get
        layout nElement select shapes split""",
    "State": "drop filter flatMap has names push rename set toTensorPack update",
    "TensorPack": "head snoc tail unsnoc",
    "Storage": "__close __eq __index __len __newindex __tostring dtype free size",
    "Layout": "__eq __len __tostring get nElement names",
    "Partition": "__index __tostring",
    "Rearrange": "__tostring explain inverse outputShape",
    "Compiled": "__close explain free start",
    "Job": "__close cancel run",
    "Rng": "load random state",
    "Optimizer": "__index __newindex __tostring",
    "CenteredState": "__tostring flatten",
    "Diff": "__tostring",
}
