"""Gradients against PyTorch's, for the expressions in spec/grad/cases.lua."""

import math

import einops
import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import save_file

from session import Session, assert_agree
from support import run_lua

LIST = """for _, case in ipairs(require "spec.grad.cases") do print(case.lua, case.python, case.atTies) end"""
CASES = [line.split("\t") for line in run_lua(LIST).splitlines()]

# Each input becomes every other element of a transposed copy.
PREPARE = """
cases = require "spec.grad.cases"
at, w = sp.load(path):get "at", sp.load(path):drop "^at$"
if strided then
  w = w:flatMap(function(x)
    return x:nDimension() > 0 and sp.stack({ x:transpose(1, -1), x:transpose(1, -1) }, -1):select(-1, 2):transpose(1, -1) or x
  end)
end
"""

# The sizes R and C, the type, whether values are rounded so that many are equal, and the tolerance.
KINDS = {
    "strided": (7, 13, torch.float64, False, 1e-7),
    "ties": (5, 9, torch.float64, True, 1e-7),
    "f32": (33, 67, torch.float32, False, 2e-4),
}


def make_inputs(R, C, dtype, tied):
    torch.manual_seed(R)
    shapes = {
        "a": (R, C),
        "b": (R, C),
        "c": (R, 1),
        "m": (C, C),
        "p": (R, C),
        "s": (),
        "t": (2, R, C),
        "v": (C,),
    }
    shapes |= {"x": (2, 4, R, C), "z": (4 * C * C + 100,)}
    inputs = {name: torch.randn(shape, dtype=dtype) for name, shape in shapes.items()}
    inputs["p"] = torch.rand(R, C, dtype=dtype) + 0.5
    return {name: (2 * x).round() / 2 if tied else x for name, x in inputs.items()}, torch.randint(
        R, (R, C)
    ) + 1


@pytest.fixture(scope="module", params=KINDS)
def bench(request, tmp_path_factory):
    R, C, dtype, tied, tolerance = KINDS[request.param]
    inputs, at = make_inputs(R, C, dtype, tied)
    path = tmp_path_factory.mktemp("gradients") / "inputs.safetensors"
    save_file(inputs | {"at": at}, path)
    with Session() as lua:
        lua.run(f"local path, strided = [[{path}]], {str(request.param == 'strided').lower()}" + PREPARE)
        yield lua, inputs, at, tied, tolerance


def rope(x, positions):
    first, second = x.chunk(2, -1)
    angles = (positions[:, None] - 1) / 1e4 ** (torch.arange(first.shape[-1]).double() / first.shape[-1])
    return torch.cat(
        [first * angles.cos() - second * angles.sin(), second * angles.cos() + first * angles.sin()], -1
    )


def torch_gradients(expression, inputs, at):
    w = {name: x.double().requires_grad_() for name, x in inputs.items()}
    names = w | {
        "at": at, "R": at.shape[0], "C": at.shape[1], "S": [w["a"], w["v"]], "T": [w["b"], w["m"][0]],
        "rope": rope, "torch": torch, "F": F, "einops": einops, "attend": F.scaled_dot_product_attention,
        "part": lambda *shape: w["z"][1 : 1 + math.prod(shape)].view(shape) / 4,
        "vector": lambda entries: torch.cat([entry.flatten() for entry in entries]),
    }  # fmt: skip
    values = torch.cat([value.flatten() for value in eval(f"[{expression}]", names)])
    loss = values @ torch.arange(len(values), dtype=torch.float64).cos()
    return loss.item(), torch.autograd.grad(loss, list(w.values()), materialize_grads=True)


@pytest.mark.parametrize("index", range(len(CASES)), ids=[case[0] for case in CASES])
def test_gradients_agree_with_pytorch(bench, index):
    lua, inputs, at, tied, tolerance = bench
    _, expression, at_ties = CASES[index]
    if tied and at_ties == "false":
        pytest.skip("PyTorch promises no choice among equal values")
    want_loss, want = torch_gradients(expression, {name: x.clone() for name, x in inputs.items()}, at)
    *got, loss = lua.run(
        f"""local grads, loss = sp.grad(cases.loss(cases[{index + 1}]))(w, at)
        return {{ {", ".join(f"grads:get '{name}'" for name in inputs)}, loss }}"""
    )
    scale = max(1, *(g.abs().max().item() for g in want))
    assert loss.item() == pytest.approx(want_loss, rel=tolerance, abs=10 * tolerance * scale)
    assert_agree(got, [g.to(inputs["a"].dtype) for g in want], atol=tolerance * scale, rtol=tolerance)
