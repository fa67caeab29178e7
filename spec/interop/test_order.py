"""Sorting, running sums, softmax and histograms against PyTorch, with ties, NaN, size 0 and strides."""

import math

import pytest
import torch
from safetensors.torch import load_file, save_file

from support import run_lua

FLOATS = [torch.float64, torch.float32, torch.float16, torch.bfloat16]
EXACT = [torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8, torch.bool]
SHAPES = [(70_001,), (3_001, 4), (33, 901), (7, 3, 19, 21), (0, 5)]

# Runs `calls`, a Lua table of named results, on every input `t` and dimension `d`.
ALONG_EACH = """
local input, output = ...
local results = {}
for key, base in sp.load(input):entries() do
  local t = key:find "transposed" and base:transpose(1, -1) or base
  for d = 1, t:nDimension() do
    local k = math.ceil(t:size(d) / 7)
    for name, result in pairs(%s) do results[key .. " " .. d .. " " .. name] = result end
  end
end
sp.State(results):save(output)
"""


def sample(shape, dtype, awkward):
    generator = torch.Generator().manual_seed(math.prod(shape))
    values = torch.randn(shape, generator=generator, dtype=torch.float64)
    if not dtype.is_floating_point:
        return values > 0 if dtype == torch.bool else (values * 30).long().to(dtype)
    if awkward:
        values = (values * 20).round() / 8  # with ties, and both zeros
        for special in math.nan, -math.nan, math.inf, -math.inf:
            values[torch.rand(shape, generator=generator) < 0.002] = special
    return values.to(dtype)


def along_each(folder, dtype, calls, awkward):
    """Yields each input, a dimension, and a function that gives our result of that name."""
    kinds = "plain", "transposed"
    inputs = {f"{i}{kind}": sample(shape, dtype, awkward) for i, shape in enumerate(SHAPES) for kind in kinds}
    save_file(inputs, folder / "in.safetensors")
    run_lua(ALONG_EACH % calls, folder / "in.safetensors", folder / "out.safetensors")
    results = load_file(folder / "out.safetensors")
    for key, base in inputs.items():
        t = base.transpose(0, -1) if "transposed" in key else base
        for d in range(t.dim()):
            yield t, d, lambda name, prefix=f"{key} {d + 1} ": results[prefix + name]


def assert_equal(got, expected):
    torch.testing.assert_close(got, expected, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("dtype", FLOATS + EXACT, ids=str)
def test_sort_and_topk(tmp_path, dtype):
    calls = """{
      up = (t:sort(d)), upAt = select(2, t:sort(d)), downAt = t:argsort(d, { descending = true }),
      top = (t:topk(k, d)), topAt = select(2, t:topk(k, d)), bottom = (t:topk(k, d, { largest = false })),
    }"""
    for t, d, ours in along_each(tmp_path, dtype, calls, awkward=True):
        up, down = (t.sort(dim=d, stable=True, descending=descending) for descending in (False, True))
        k = math.ceil(t.size(d) / 7)
        assert_equal(ours("up"), up.values)
        assert_equal(ours("upAt"), up.indices + 1)
        assert_equal(ours("downAt"), down.indices + 1)
        # PyTorch's topk is not stable, and takes no bool.
        assert_equal(ours("topAt"), down.indices.narrow(d, 0, k) + 1)
        assert_equal(ours("top"), (t * 1).topk(k, d).values.to(dtype))
        assert_equal(ours("bottom"), (t * 1).topk(k, d, largest=False).values.to(dtype))


@pytest.mark.parametrize("awkward", [False, True])
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_softmax_and_cumsum_of_floats(tmp_path, dtype, awkward):
    calls = "{ softmax = t:softmax(d), log = t:logSoftmax(d), sums = t:cumsum(d) }"
    eps = torch.finfo(dtype).eps
    rtol = {torch.float64: 1e-12, torch.float32: 12 * eps}.get(dtype, eps)
    for t, d, ours in along_each(tmp_path, dtype, calls, awkward):
        wide, close = t.double(), {"rtol": rtol, "equal_nan": True}
        torch.testing.assert_close(ours("softmax"), wide.softmax(d).to(dtype), atol=eps * 1e-4, **close)
        torch.testing.assert_close(ours("log"), wide.log_softmax(d).to(dtype), atol=rtol, **close)
        assert_equal(ours("sums"), wide.cumsum(d).to(dtype))


@pytest.mark.parametrize("dtype", [torch.int64, torch.uint8, torch.bool], ids=str)
def test_cumsum_of_integers_and_kept_dimensions(tmp_path, dtype):
    calls = "{ sums = t:cumsum(d), kept = t:sum(d, { keepDim = true }) }"
    for t, d, ours in along_each(tmp_path, dtype, calls, awkward=False):
        assert_equal(ours("sums"), t.cumsum(d))
        assert_equal(ours("kept"), t.sum(d, keepdim=True))


@pytest.mark.parametrize("dtype", [*FLOATS, torch.int16], ids=str)
def test_histogram(tmp_path, dtype):
    calls = "{ own = t:histogram(37), given = t:histogram(10, { min = -2, max = 3 }) }"
    for t, _, ours in along_each(tmp_path, dtype, calls, awkward=True):
        wide = t.double()
        assert_equal(ours("own"), wide[wide.isfinite()].histc(37).long())
        assert_equal(ours("given"), wide.histc(10, -2, 3).long())


def test_categorical_follows_the_softmax(tmp_path):
    logits, count = torch.tensor([0.5, -math.inf, 2, -1, 1.25]), 400_000
    save_file({"logits": logits}, tmp_path / "in.safetensors")
    code = f"""
    local logits = sp.load(arg[1]):get("logits"):expand {{ {count}, 5 }}
    sp.State {{ drawn = sp.rng(1):categorical(logits) }}:save(arg[2])
    """
    run_lua(code, tmp_path / "in.safetensors", tmp_path / "out.safetensors")
    shares = (load_file(tmp_path / "out.safetensors")["drawn"] - 1).bincount(minlength=5) / count
    odds = torch.distributions.Categorical(logits=logits).probs
    assert ((shares - odds).abs() <= 5 * (odds * (1 - odds) / count).sqrt()).all()
