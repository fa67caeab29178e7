"""sp.nn against torch.nn.functional, and sp.einsum against einops, eagerly and compiled."""

import einops
import pytest
import torch
from safetensors.torch import load_file, save_file
from torch.nn import functional as F
from transformers.models.llama.modeling_llama import apply_rotary_pos_emb

from support import run_lua

# Each case gets its inputs dense, and then with their dimensions in reverse order in memory.
SCRIPT = """
local nn, inputs, results = sp.nn, sp.load(arg[1]), {}
local function reversed(t)
  local order = {}
  for d = t:nDimension(), 1, -1 do order[#order + 1] = d end
  return t:permute(order):clone():permute(order)
end
local function case(name, count, f)
  local dense, strided = {}, {}
  for i = 1, count do
    dense[i] = inputs:get(name .. "." .. i)
    strided[i] = reversed(dense[i])
  end
  results[name] = f(table.unpack(dense))
  assert(f(table.unpack(strided)) == results[name], name .. ": strides change the bits")
  assert(sp.compile(f)(table.unpack(dense)) == results[name], name .. ": compiling changes the bits")
  assert(sp.compile(f)(table.unpack(strided)) == results[name], name .. ": compiling with strides changes the bits")
end
%s
sp.State(results):save(arg[2])
"""
TOLERANCES = {torch.float64: 1e-11, torch.float32: 2e-5, torch.bfloat16: 1e-2, torch.float16: 2e-3}


def check(cases, dtype, folder):
    """A case is a Lua expression in a, b, c and so on, the peer's function, and the inputs' shapes."""
    torch.manual_seed(0)
    inputs = [[torch.randn(shape).to(dtype) for shape in shapes] for _, _, shapes in cases]
    named = {f"{i}.{j + 1}": tensor for i, tensors in enumerate(inputs) for j, tensor in enumerate(tensors)}
    save_file(named, folder / "in.safetensors")
    lines = [
        f'case("{i}", {len(shapes)}, function({", ".join("abcdefg"[: len(shapes)])}) return {code} end)'
        for i, (code, _, shapes) in enumerate(cases)
    ]
    run_lua(SCRIPT % "\n".join(lines), folder / "in.safetensors", folder / "out.safetensors")
    results = load_file(folder / "out.safetensors")
    for i, (code, peer, _) in enumerate(cases):
        expected, got = peer(*(tensor.double() for tensor in inputs[i])), results[str(i)]
        assert (got.dtype, got.shape) == (dtype, expected.shape), code
        if expected.numel():
            assert (got - expected).abs().max() <= TOLERANCES[dtype] * max(expected.abs().max(), 1), code


def with_options(function, **options):
    return lambda *tensors: function(*tensors, **options)


def lstm(x, h, c, *weights):
    return torch.cat(torch.lstm_cell(x, (h, c), *weights))


def rope(x):
    """Llama's, from position 3 on."""
    angles = torch.arange(3, 3 + x.shape[-2])[:, None] / 1e4 ** (
        torch.arange(0, x.shape[-1], 2).double() / x.shape[-1]
    )
    angles = angles.repeat(1, 2)[None]
    return apply_rotary_pos_emb(x, x, angles.cos(), angles.sin())[0]


sdpa = F.scaled_dot_product_attention
QKV = [(2, 3, 37, 20), (2, 3, 45, 20), (2, 3, 45, 9)]
LAYERS = [
    ("nn.linear(a, b, c)", F.linear, [(3, 211, 517), (301, 517), (301,)]),
    ("nn.linear(a, b)", F.linear, [(517,), (301, 517)]),
    ("nn.linear(a, b, c)", torch.vmap(F.linear), [(33, 5, 19), (33, 7, 19), (33, 7)]),
    ("nn.embedding({ 3, 1, 3 }, a)", lambda w: F.embedding(torch.tensor([2, 0, 2]), w), [(5, 301)]),
    ("nn.gruCell(a, b, c, d, e, f)", torch.gru_cell, [(71, 9), (71, 13), (39, 9), (39, 13), (39,), (39,)]),
    (
        "sp.cat { nn.lstmCell(a, b, c, d, e, f, g) }",
        lstm,
        [(71, 9), (71, 13), (71, 13), (52, 9), (52, 13), (52,), (52,)],
    ),
    ("nn.layerNorm(a, b, c)", lambda x, w, b: F.layer_norm(x, [301], w, b), [(7, 55, 301), (301,), (301,)]),
    ("nn.rmsNorm(a, b)", lambda x, w: F.rms_norm(x, [301], w), [(55, 301), (301,)]),
    (
        "nn.batchNorm(a, b, c:abs(), d, e, { eps = 0.1 })",
        lambda x, mean, var, w, b: F.batch_norm(x, mean, var.abs(), w, b, eps=0.1),
        [(3, 7, 31, 33), *[(7,)] * 4],
    ),
    (
        "nn.conv2d(a, b, c, { padding = 1 })",
        with_options(F.conv2d, padding=1),
        [(2, 37, 41, 29), (83, 37, 3, 3), (83,)],
    ),
    (
        "nn.conv2d(a, b, { stride = { 2, 3 }, padding = { 3, 0 }, dilation = { 1, 2 }, groups = 3 })",
        with_options(F.conv2d, stride=(2, 3), padding=(3, 0), dilation=(1, 2), groups=3),
        [(3, 6, 61, 67), (21, 2, 7, 4)],
    ),
    (
        "nn.conv2d(a, b, c, { groups = 19 })",
        with_options(F.conv2d, groups=19),
        [(2, 19, 30, 45), (19, 1, 3, 3), (19,)],
    ),
    ("nn.conv2d(a, b)", F.conv2d, [(300, 17, 16), (290, 300, 1, 1)]),
    (
        'nn.conv1d(a, b, c, { padding = "same" })',
        with_options(F.conv1d, padding="same"),
        [(2, 5, 1001), (9, 5, 4), (9,)],
    ),
    (
        "nn.maxPool2d(a, 3, { stride = 2, padding = 1 })",
        lambda x: F.max_pool2d(x, 3, 2, 1),
        [(2, 5, 113, 111)],
    ),
    ("nn.maxPool2d(a, { 2, 7 })", lambda x: F.max_pool2d(x, (2, 7)), [(5, 31, 45)]),
    (
        "nn.avgPool2d(a, { 7, 3 }, { stride = 2, padding = 1 })",
        lambda x: F.avg_pool2d(x, (7, 3), 2, 1),
        [(2, 5, 31, 45)],
    ),
    (
        "nn.convTranspose2d(a, b, c, { stride = 2, padding = 1 })",
        with_options(F.conv_transpose2d, stride=2, padding=1),
        [(2, 83, 21, 37), (83, 19, 4, 4), (19,)],
    ),
    (
        "nn.convTranspose2d(a, b, { stride = { 3, 2 }, outputPadding = { 1, 3 }, dilation = { 1, 4 }, groups = 3 })",
        with_options(F.conv_transpose2d, stride=(3, 2), output_padding=(1, 3), dilation=(1, 4), groups=3),
        [(3, 6, 11, 9), (6, 5, 2, 3)],
    ),
    (
        "nn.convTranspose1d(a, b, c, { stride = 8, padding = 4 })",
        with_options(F.conv_transpose1d, stride=8, padding=4),
        [(5, 701), (5, 3, 17), (3,)],
    ),
    ("nn.rope(a, 4)", rope, [(2, 3, 37, 20)]),
    (
        "nn.attention(a, b, c, { grouped = true, length = 601 })",
        lambda q, k, v: sdpa(q, k[..., :601, :], v[..., :601, :], enable_gqa=True),
        [(2, 6, 71, 20), (2, 2, 700, 20), (2, 2, 700, 9)],
    ),
    ("nn.attention(a, b, c)", sdpa, QKV),
    (
        "nn.attention(a, b, c, { causal = true, scale = 0.1 })",
        with_options(sdpa, is_causal=True, scale=0.1),
        QKV,
    ),
    ("nn.attention(a, b, c, { mask = d })", sdpa, [*QKV, (3, 37, 45)]),
    (
        "nn.attention(a, b, c, { mask = d:gt(2) })",
        lambda q, k, v, m: sdpa(q, k, v, m > 2),
        [*QKV, (2, 1, 37, 45)],
    ),
]

EINSUMS = {
    "row inner, inner column -> row column": [(131, 517), (517, 67)],
    "b h i d, b h j d -> b i h j": [(2, 3, 37, 20), (2, 3, 45, 20)],
    "... i j, ... j -> ... i": [(5, 1, 7, 9), (4, 9)],
    "a b c, c b d -> d a": [(11, 13, 17), (17, 13, 19)],
    "i j, j k, k l -> i l": [(9, 31), (31, 5), (5, 7)],
    "b d, b d -> b": [(301, 45), (301, 45)],
    "i, j -> j i": [(301,), (17,)],
    "b i i -> i b": [(3, 17, 17)],
    "i j k -> j": [(7, 9, 11)],
    "i j, i j ->": [(31, 33), (31, 33)],
    "i k, k j -> i j": [(3, 0), (0, 4)],
    "i k, j -> i j": [(0, 3), (4,)],
}


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("dtype", TOLERANCES)
def test_layers(dtype, tmp_path):
    check(LAYERS, dtype, tmp_path)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16])
def test_einsum(dtype, tmp_path):
    def case(pattern, shapes):
        code = f'sp.einsum({", ".join("abc"[: len(shapes)])}, "{pattern}")'
        return code, lambda *tensors: einops.einsum(*tensors, pattern), shapes

    check([case(*item) for item in EINSUMS.items()], dtype, tmp_path)


def test_long_attention_and_its_gradient_fit_in_96_mib(tmp_path):
    torch.manual_seed(0)
    inputs = {name: torch.randn(1, 2, 8000, 64, requires_grad=True) for name in "qkv"}
    save_file(inputs, tmp_path / "in.safetensors")
    script = """
    sp.setMemoryLimit(96 * 2 ^ 20)
    local gradient = sp.grad(function(w)
      return (sp.nn.attention(w:get "q", w:get "k", w:get "v", { causal = true }) ^ 2):sum()
    end)
    gradient(sp.load(arg[1])):save(arg[2])
    """
    run_lua(script, tmp_path / "in.safetensors", tmp_path / "out.safetensors")
    sdpa(*inputs.values(), is_causal=True).square().sum().backward()
    expected = {name: tensor.grad for name, tensor in inputs.items()}
    torch.testing.assert_close(load_file(tmp_path / "out.safetensors"), expected, atol=2e-4, rtol=1e-3)
