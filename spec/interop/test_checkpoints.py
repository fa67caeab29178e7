"""Real checkpoints, blended, rearranged and cast in Lua, hold the bits that PyTorch computes."""

import pytest
import torch
from safetensors.torch import load_file, save_file

from support import GPT2, RESNET18, ROOT, assert_same_bits, model_path, run_lua

JOB = """
local first, second, folder = ...
local soup = sp.load(first):zipWith(sp.load(second), function(x, y)
  if not x:isFloat() then return x end
  return 0.9 * x + 0.1 * y
end)
soup:save(folder .. "/soup.safetensors")

local patterns = { [2] = "o i -> i o", [4] = "o i h w -> h w i o" }
local converted = soup:flatMap(function(x)
  local pattern = patterns[x:nDimension()]
  return pattern and sp.rearrange(x, pattern) or x
end)
converted:to("bf16"):save(folder .. "/converted.safetensors")
"""
PERMUTATIONS = {2: (1, 0), 4: (2, 3, 1, 0)}
SHIPPED = ROOT / "examples/checkpoints"


def perturbed(state):
    """A stand-in for a fine-tune, in which every entry differs, counters too."""
    generator = torch.Generator().manual_seed(0)
    return {
        name: x + 0.02 * torch.randn(x.shape, generator=generator) if x.is_floating_point() else x + 1
        for name, x in state.items()
    }


def converted(x):
    x = x.permute(PERMUTATIONS[x.dim()]) if x.dim() in PERMUTATIONS else x
    return x.to(torch.bfloat16) if x.is_floating_point() else x


def check_job(first, second, folder):
    run_lua(JOB, first, second, folder)

    a, b = load_file(first), load_file(second)
    soup = {name: 0.9 * x + 0.1 * b[name] if x.is_floating_point() else x for name, x in a.items()}
    # The f32 blend is compared too, since rounding to bf16 would hide a wrong last bit.
    assert_same_bits(load_file(folder / "soup.safetensors"), soup)
    assert_same_bits(load_file(folder / "converted.safetensors"), {k: converted(x) for k, x in soup.items()})


@pytest.mark.parametrize("model", [RESNET18, GPT2])
def test_published_model(model, tmp_path):
    first, second = model_path(model), tmp_path / "tuned.safetensors"
    save_file(perturbed(load_file(first)), second)
    check_job(first, second, tmp_path)


def test_shipped_fine_tunes(tmp_path):
    check_job(SHIPPED / "tuned-a.safetensors", SHIPPED / "tuned-b.safetensors", tmp_path)


def run_demo(*args):
    return run_lua('arg[0] = "examples/demo.lua"; assert(loadfile(arg[0]))(...)', *args)


def test_demo_takes_a_published_model():
    assert "-> bf16 [3,3,512,512]" in run_demo(model_path(RESNET18))


@pytest.mark.parametrize(
    "dtype",
    [torch.float64, torch.float16, torch.bfloat16, torch.float8_e4m3fn, torch.uint16, torch.bool],
    ids=str,
)
def test_demo_takes_any_checkpoint(dtype, tmp_path):
    shapes = {"conv": (2, 3, 4, 5), "empty": (0, 3), "scalar": ()}
    save_file(
        {name: torch.ones(shape).to(dtype) for name, shape in shapes.items()}, tmp_path / "m.safetensors"
    )
    assert "[4,5,3,2]" in run_demo(tmp_path / "m.safetensors")
