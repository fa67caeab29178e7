"""The functions of f32 and the halves are accurate over their whole range, and the same on every ISA."""

import math

import pytest
import torch
from safetensors.torch import load_file, save_file

from support import assert_same_bits, run_lua


def gated(x, y):
    return x.clamp(min=-1000) * y.sigmoid()


# In f64. PyTorch's own gelu and softplus lose their tails, so those are spelt out.
TRUTH = {
    f"{name}()": getattr(torch, name) for name in "exp expm1 log log1p sin cos tanh erf sigmoid".split()
} | {
    "silu()": lambda x: gated(x, x),
    "softplus()": lambda x: x.relu() + (-x.abs()).exp().log1p(),
    "gelu()": lambda x: x.clamp(min=-1000) / 2 * torch.erfc(-x * math.sqrt(0.5)),
    "gelu {tanh = true}": lambda x: gated(x, math.sqrt(8 / math.pi) * (x + 0.044715 * x**3)),
}


def with_neighbours(values):
    bits = values.float().view(torch.int32)
    return torch.cat([bits + step for step in range(-2, 3)]).view(torch.float32)


def awkward_floats():
    """Floats of every size, and many more where the functions bend, overflow or cancel."""
    quarter_turns = torch.arange(1, 200_000, 7, dtype=torch.float64) * math.pi / 2
    # The first is the float nearest to any multiple of pi / 2.
    edges = [16367173 * 2.0**72, 2.0**18, 1, 88.72284, 87.33654, 103.97208, 2.0**-126, 2.0**-24, 80, 3.4e38]
    magnitudes = torch.cat(
        [
            torch.arange(0, 2**31, 20011).to(torch.int32).view(torch.float32),
            torch.linspace(0, 16, 60001),
            torch.linspace(80, 110, 5001),
            with_neighbours(torch.cat([quarter_turns[::5], torch.tensor(edges, dtype=torch.float64)])),
            torch.tensor([0, 2.0**-149, math.inf]),
        ]
    )
    return torch.cat([magnitudes, -magnitudes])


def every(dtype):
    return torch.arange(2**16).to(torch.int16).view(dtype)


INPUTS = {"f32": awkward_floats(), "f16": every(torch.float16), "bf16": every(torch.bfloat16)}


def results_of(folder, inputs, isa=""):
    """By the input's name and the call."""
    save_file(inputs, folder / "in.safetensors")
    lines = [f'results["{name} {call}"] = inputs:get "{name}":{call}' for name in inputs for call in TRUTH]
    code = "\n".join(
        ["local inputs, results = sp.load(arg[1]), {}", *lines, "sp.State(results):save(arg[2])"]
    )
    run_lua(code, folder / "in.safetensors", folder / "out.safetensors", env={"STATEPACK_ISA": isa})
    return load_file(folder / "out.safetensors")


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    return results_of(tmp_path_factory.mktemp("accuracy"), INPUTS)


def units_in_the_last_place(got, truth):
    info = torch.finfo(got.dtype)
    unit = torch.ldexp(
        torch.full_like(truth, info.eps), truth.abs().clamp(min=info.tiny).frexp().exponent - 1
    )
    same = (got == truth.to(got.dtype)) | (got.isnan() & truth.isnan())
    return torch.where(same, 0, (got.double() - truth).abs() / unit).nan_to_num(math.inf)


@pytest.mark.parametrize("call", TRUTH)
@pytest.mark.parametrize(("name", "bound"), [("f32", 4), ("f16", 0.501), ("bf16", 0.501)])
def test_error_is_within_its_bound(results, call, name, bound):
    x, got = INPUTS[name], results[f"{name} {call}"]
    truth = TRUTH[call](x.double())
    errors = units_in_the_last_place(got, truth)
    worst = errors.argmax()
    assert errors[worst] <= bound, (
        f"at {x[worst].item()!r}: {got[worst].item()!r}, not {truth[worst].item()!r}"
    )
    assert torch.equal(got[x == 0].signbit(), truth[x == 0].signbit())


@pytest.mark.parametrize("isa", ["base", "avx2"])
def test_narrower_instruction_sets_give_the_same_bits(results, tmp_path, isa):
    def without_payloads(tensors):
        return {name: torch.where(t.isnan(), 12345, t) for name, t in tensors.items()}

    assert_same_bits(without_payloads(results_of(tmp_path, INPUTS, isa)), without_payloads(results))


def test_f64_functions_agree_with_pytorch(tmp_path):
    x = torch.cat(
        [INPUTS["f32"][::37].double() * 1.000001, torch.tensor([1e308, -1e308], dtype=torch.float64)]
    )
    for name, got in results_of(tmp_path, {"x": x}).items():
        want = TRUTH[name.removeprefix("x ")](x)
        torch.testing.assert_close(got, want, rtol=1e-12, atol=1e-300, equal_nan=True, msg=name)


def test_atan2_is_accurate_in_every_quadrant(tmp_path):
    y = INPUTS["f32"]
    special = torch.tensor([0, -0.0, 1, -1, math.inf, -math.inf, math.nan])
    pairs = torch.cartesian_prod(special, special)
    near = y * torch.empty_like(y).uniform_(-3, 3, generator=torch.manual_seed(0))
    y, x = torch.cat([y, y, pairs[:, 0]]), torch.cat([y[torch.randperm(len(y))], near, pairs[:, 1]])
    save_file({"y": y, "x": x}, path := tmp_path / "a.safetensors")
    run_lua('local s = sp.load(...); sp.State { a = s:get("y"):atan2(s:get "x") }:save(...)', path)
    got, truth = load_file(path)["a"], torch.atan2(y.double(), x.double())
    numbers = ~truth.isnan()
    assert got.isnan().equal(~numbers) and got.signbit()[numbers].equal(truth.signbit()[numbers])
    assert units_in_the_last_place(got[numbers], truth[numbers]).max() <= 4


def test_activations_are_pytorchs(results):
    functional, x = torch.nn.functional, INPUTS["f32"]
    usual = x.abs() < 30
    for call, want in {
        "gelu()": functional.gelu(x),
        "gelu {tanh = true}": functional.gelu(x, approximate="tanh"),
        "silu()": functional.silu(x),
        "softplus()": functional.softplus(x),
    }.items():
        torch.testing.assert_close(results[f"f32 {call}"][usual], want[usual])
