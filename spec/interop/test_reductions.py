"""Reductions of tensors large enough for every thread and loop, against PyTorch."""

import math

import pytest
import torch
from safetensors.torch import load_file, save_file

from support import GPT2, RESNET18, model_path, run_lua

FLOATS = [torch.float64, torch.float32, torch.float16, torch.bfloat16]
EXACT = [torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8, torch.bool]
SHAPES = [(300_007,), (40_003, 5), (33, 9_001), (2_500, 130), (31, 3, 47, 61)]

# Each takes a tensor and a dimension, with floats already in f64.
REDUCTIONS = {
    "sum": torch.sum,
    "prod": torch.prod,
    "min": torch.amin,
    "max": torch.amax,
    "argmin": lambda t, d: (t * 1).argmin(d) + 1,
    "argmax": lambda t, d: (t * 1).argmax(d) + 1,
    "any": lambda t, d: t.bool().any(d),
    "all": lambda t, d: t.bool().all(d),
    "kthValue": lambda t, d: (t * 1).kthvalue(math.ceil(t.size(d) / 3), d).values.to(t.dtype),
}
FLOAT_REDUCTIONS = {
    "mean": torch.mean,
    "std": torch.std,
    "var": torch.var,
    "norm": lambda t, d: torch.linalg.vector_norm(t, dim=d),
}

REDUCE_ALL = """
local input, output, names = ...
local results = {}
for key, base in sp.load(input):entries() do
  local t = key:find "transposed" and base:transpose(1, -1) or base
  for name in names:gmatch "%S+" do
    local function reduce(d)
      if name ~= "kthValue" then return t[name](t, d) end
      return t:kthValue(math.ceil((d and t:size(d) or t:nElement()) / 3), d)
    end
    local whole = reduce()
    local dtype = type(whole) == "boolean" and "bool" or t:isFloat() and "f64" or "i64"
    results[key .. " " .. name] = sp.tensor(whole, dtype)
    for d = 1, t:nDimension() do results[key .. " " .. name .. " " .. d] = reduce(d) end
  end
end
sp.State(results):save(output)
"""


def sample(shape, dtype):
    generator = torch.Generator().manual_seed(math.prod(shape))
    if dtype.is_floating_point:
        # Near 1 in size, so that a product of any length stays in range.
        sizes = (torch.randn(shape, generator=generator, dtype=torch.float64) / 100).exp()
        return (sizes * (torch.randint(0, 3, shape, generator=generator) * 2 - 1).sign()).to(dtype)
    if dtype == torch.bool:
        return torch.rand(shape, generator=generator) < 0.7
    limits = torch.iinfo(dtype)
    return torch.randint(limits.min, limits.max, shape, generator=generator, dtype=dtype)


def reduce_in_lua(folder, dtype, reductions, env=None):
    inputs = {f"{i}{kind}": sample(s, dtype) for i, s in enumerate(SHAPES) for kind in ("", "transposed")}
    save_file(inputs, folder / "in.safetensors")
    run_lua(REDUCE_ALL, folder / "in.safetensors", folder / "out.safetensors", " ".join(reductions), env=env)
    return inputs, folder / "out.safetensors"


@pytest.mark.parametrize("dtype", FLOATS + EXACT, ids=str)
def test_every_reduction_agrees(tmp_path, dtype):
    reductions = REDUCTIONS | (FLOAT_REDUCTIONS if dtype.is_floating_point else {})
    inputs, output = reduce_in_lua(tmp_path, dtype, reductions)
    results = load_file(output)
    for key, base in inputs.items():
        t = base.transpose(0, -1) if "transposed" in key else base
        t = t.double() if dtype.is_floating_point else t
        for name, reduce in reductions.items():
            whole = results[f"{key} {name}"]
            expected = reduce(t.flatten(), 0).to(whole.dtype)
            rtol = 1e-11 if dtype.is_floating_point else 0
            torch.testing.assert_close(whole, expected, rtol=rtol, atol=0, msg=f"{key} {name}")
            for d in range(t.dim()):
                expected, close = reduce(t, d), {"rtol": 0, "atol": 0}
                if expected.is_floating_point():
                    expected, close = (
                        expected.to(dtype),
                        {"rtol": max(torch.finfo(dtype).eps, rtol), "atol": 1e-12},
                    )
                got = results[f"{key} {name} {d + 1}"]
                torch.testing.assert_close(got, expected, **close, msg=f"{key} {name} along {d + 1}")


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32], ids=str)
def test_bits_depend_on_neither_threads_nor_instruction_set(tmp_path, dtype):
    files = set()
    for isa, threads in [("base", "1"), ("avx2", "2"), ("avx512", "5")]:
        env = {"STATEPACK_ISA": isa, "OMP_NUM_THREADS": threads}
        files.add(reduce_in_lua(tmp_path, dtype, REDUCTIONS | FLOAT_REDUCTIONS, env)[1].read_bytes())
    assert len(files) == 1


def test_sum_of_a_hundred_million_f32_values(tmp_path):
    values = torch.rand(10_000_000, generator=torch.Generator().manual_seed(0))
    save_file({"t": values}, tmp_path / "t.safetensors")
    code = 'local t = sp.load(...):get("t"); print(("%.17g"):format(t:expand({10, #t}):clone():sum()))'
    expected = 10 * math.fsum(values.tolist())
    assert float(run_lua(code, tmp_path / "t.safetensors")) == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("model", [RESNET18, GPT2])
def test_norm_dot_and_summary_of_a_real_model(model):
    code = 'local s = sp.load(...); print(("%.17g %.17g"):format(s:norm(), s:dot(s))); print(s:summary())'
    figures, _, *rows, _ = run_lua(code, model_path(model)).splitlines()
    tensors = load_file(model_path(model))
    squares = sum(t.double().square().sum().item() for t in tensors.values() if t.is_floating_point())
    assert [float(x) for x in figures.split()] == pytest.approx([math.sqrt(squares), squares], rel=1e-11)
    assert len(rows) == len(tensors)
    for row in rows:
        name, _, _, _, _, *statistics = row.split()
        t = tensors[name].double()
        expected = [t.min().item(), t.mean().item(), t.max().item(), t.std().item(), 0, 0]
        assert [math.nan if x == "-" else float(x) for x in statistics[:6]] == pytest.approx(
            expected, rel=1e-3, nan_ok=True
        ), name
