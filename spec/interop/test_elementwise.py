"""Elementwise operations, promotion and conversions give PyTorch's types, and its bits where exact."""

import itertools
import math

import pytest
import torch
from safetensors.torch import load_file, save_file

from support import run_lua
from torch_types import COMPUTING

CONVERTING = COMPUTING | {
    "u16": torch.uint16,
    "u32": torch.uint32,
    "u64": torch.uint64,
    "f8_e4m3": torch.float8_e4m3fn,
    "f8_e5m2": torch.float8_e5m2,
}
HALVES = (torch.float16, torch.bfloat16)

UNARY = {
    name: getattr(torch, name.lower())
    for name in "neg abs sign relu floor ceil round sqrt rsqrt exp log sin cos tanh erf sigmoid".split()
    + ["expm1", "log1p"]
    + ["isNan", "isFinite"]
} | {"bnot": torch.bitwise_not}
BINARY = {
    name: getattr(torch, name) for name in "add sub mul div pow minimum maximum lt le gt ge eq ne".split()
} | {
    "idiv": torch.floor_divide,
    "mod": torch.remainder,
    "band": torch.bitwise_and,
    "bor": torch.bitwise_or,
    "bxor": torch.bitwise_xor,
    "shl": torch.bitwise_left_shift,
    "shr": torch.bitwise_right_shift,
}
# PyTorch's roots may come from a vector library that does not round them correctly.
INEXACT = {"exp", "expm1", "log", "log1p", "sin", "cos", "tanh", "erf", "sigmoid", "pow", "sqrt", "rsqrt"}
# Either zero is a right answer here, and PyTorch's depends on an element's place.
ANY_ZERO = {"relu", "minimum", "maximum", "clamp", "mod"}
COUNT = 509


def sample(dtype, seed, edges=True):
    """Random values, among which are those at the type's edges."""
    generator = torch.Generator().manual_seed(seed)
    if dtype == torch.bool:
        return torch.rand(COUNT, generator=generator) < 0.5
    if dtype.is_floating_point:
        values = torch.randn(COUNT, generator=generator, dtype=torch.float64) * 4
        special = [
            0.0,
            -0.0,
            1,
            -1,
            0.5,
            1.5,
            -2.5,
            math.inf,
            -math.inf,
            math.nan,
            torch.finfo(dtype).tiny / 4,
        ]
    else:
        values = torch.randint(-100, 100, (COUNT,), generator=generator)
        special = [0, 1, -1, 2 ** (8 * dtype.itemsize - 1) - 1, -(2 ** (8 * dtype.itemsize - 1)) + 1]
    if edges:
        values[: 20 * len(special)] = torch.tensor(special * 20, dtype=values.dtype)
    return values[torch.randperm(COUNT, generator=generator)].to(dtype)


def disagreement(got, want, name):
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        return f"expected {want.dtype} {want.shape}, got {got.dtype} {got.shape}"
    if want.is_floating_point():
        info, got, want = torch.finfo(want.dtype), got.double(), want.double()
        right = (got == want) & ((got.signbit() == want.signbit()) | (name in ANY_ZERO))
        right |= got.isnan() & want.isnan()
        if name in INEXACT:
            ulps = 1 if info.bits == 16 else 4
            right |= want.isfinite() & ((got - want).abs() <= ulps * info.eps * want.abs() + info.tiny)
    else:
        right = got == want
    if right.all():
        return None
    at = (~right).flatten().nonzero()[0].item()
    return f"{(~right).sum()} differ; at {at}, expected {want.flatten()[at]}, got {got.flatten()[at]}"


@pytest.fixture
def compare(tmp_path):
    """Takes cases of (method, arguments, PyTorch's result), and runs them all in one Lua process."""

    def run(cases):
        assert cases
        inputs, lines = {}, []
        for i, (name, arguments, _) in enumerate(cases):
            texts = []
            for j, argument in enumerate(arguments):
                if torch.is_tensor(argument):
                    inputs[f"{i}.{j}"] = argument.clone()
                texts.append(f'inputs:get "{i}.{j}"' if torch.is_tensor(argument) else repr(argument))
            owner = "sp" if name == "where" else "sp.empty()"
            lines.append(f'results["{i}"] = {owner}.{name}({", ".join(texts)})')
        save_file(inputs, tmp_path / "in.safetensors")
        code = "\n".join(
            ["local inputs, results = sp.load(arg[1]), {}", *lines, "sp.State(results):save(arg[2])"]
        )
        run_lua(code, tmp_path / "in.safetensors", tmp_path / "out.safetensors")
        results, faults = load_file(tmp_path / "out.safetensors"), []
        for i, (name, arguments, want) in enumerate(cases):
            if fault := disagreement(results[str(i)], want, name):
                faults.append(f"{name}{[getattr(a, 'dtype', a) for a in arguments]}: {fault}")
        assert not faults, "\n".join(faults)

    return run


def defined(name, *arguments):
    """The case, in a list that is empty if PyTorch does not define the operation for these types."""
    function = (UNARY | BINARY)[name]
    try:
        dtype = function(*arguments).dtype
    except (RuntimeError, TypeError):
        return []
    seen = arguments
    if dtype in HALVES:
        # Halves compute in f32 and round once, which not all of PyTorch's own loops do.
        seen = [a.to(dtype).float() if torch.is_tensor(a) else a for a in arguments]
    return [(name, arguments, function(*seen).to(dtype))]


def second_operand(name, dtype):
    """Without the integers for which PyTorch raises: a divisor of 0, and a negative exponent."""
    values = sample(dtype, 2)
    if name in ("shl", "shr") and dtype != torch.bool:
        return torch.where(torch.arange(COUNT) % 2 == 0, values, values % 8)
    if dtype.is_floating_point or name not in ("idiv", "mod", "pow"):
        return values
    return (
        (values.long().abs() % 9 + 1).to(dtype) if name == "pow" else torch.where(values == 0, True, values)
    )


def test_unary_operations(compare):
    compare(
        [case for name in UNARY for dtype in COMPUTING.values() for case in defined(name, sample(dtype, 1))]
    )


@pytest.mark.parametrize("name", BINARY)
def test_binary_operation_on_every_pair_of_types(compare, name):
    cases = []
    for first, second in itertools.product(COMPUTING.values(), repeat=2):
        # PyTorch's vector remainder is NaN where the quotient overflows.
        operand = second_operand(name, second)
        if name in ("idiv", "mod") and second.is_floating_point:
            operand = torch.where((operand != 0) & (operand.abs() < 1e-4), 3, operand)
        cases += defined(name, sample(first, 1), operand)
    assert len(cases) >= 35
    compare(cases)


def test_rank_zero_and_lua_numbers_promote_as_in_pytorch(compare):
    cases = []
    for first, second in itertools.product(COMPUTING.values(), repeat=2):
        scalar = torch.tensor(3).to(second)
        cases += defined("mul", sample(first, 1), scalar) + defined("add", torch.tensor(2).to(first), scalar)
    for dtype, number, name in itertools.product(COMPUTING.values(), (3, 0.1, -2.5), BINARY):
        cases += defined(name, sample(dtype, 1, edges=False), number)
    compare(cases)


def test_a_factor_of_rank_zero_is_not_rounded_to_a_half(compare):
    cases = []
    scalars = [torch.tensor(0.1), torch.tensor(0.1, dtype=torch.float64), torch.tensor(2049)]
    for dtype, scalar, name in itertools.product((torch.float16, torch.bfloat16), scalars, ("mul", "div")):
        half = sample(dtype, 1, edges=False)
        cases += [(name, pair, BINARY[name](*pair)) for pair in ((half, scalar), (scalar, half))]
    compare(cases)


def test_special_powers(compare):
    bases = [sample(dtype, 1) for dtype in (torch.float32, torch.float64)]
    compare([("pow", (x, power), x**power) for x in bases for power in (2, 3, 0.5, -0.5, -1, -2)])


def test_where_and_clamp(compare):
    mask, cases = sample(torch.bool, 3), []
    for first, second in itertools.product(COMPUTING.values(), repeat=2):
        a, b, c = sample(first, 1), sample(second, 2), sample(second, 4)
        cases.append(("where", (mask, a, b), torch.where(mask, a, b)))
        if torch.bool not in (first, second):
            cases.append(("clamp", (a, b, c), torch.clamp(a, b, c)))
            cases.append(("clamp", (a, 1, 2.5), torch.clamp(a, 1, 2.5)))
    cases += [("where", (mask, a, b), torch.where(mask, a, b)) for a, b in ((1, 0), (0.5, 2))]
    compare(cases)


def test_lerp_is_pytorchs_formula_without_a_fused_multiply_add(compare):
    cases = []
    for dtype, weight in itertools.product((torch.float32, torch.float64), (0, 0.1, 0.5, 0.9, 1, -2)):
        a, b, w = (
            sample(dtype, 1, edges=False),
            sample(dtype, 2, edges=False),
            torch.tensor(weight, dtype=dtype),
        )
        want = a + w * (b - a) if abs(weight) < 0.5 else b - (b - a) * (1 - w)
        torch.testing.assert_close(want, torch.lerp(a, b, weight))
        cases.append(("lerp", (a, b, weight), want))
    compare(cases)


def test_conversion_of_every_pair_of_types(compare):
    cases = []
    for source, (name, target) in itertools.product(CONVERTING.values(), CONVERTING.items()):
        values = sample(source, 1)
        if source.is_floating_point and not target.is_floating_point and target != torch.bool:
            # Outside the integer's range PyTorch's result is undefined, and ours saturates.
            values = sample(source, 1, edges=False).double()
            values = (values if target.is_signed else values.abs()).to(source)
        cases.append(("to", (values, name), values.to(target)))
    compare(cases)


@pytest.mark.parametrize("name", ["f16", "bf16", "f8_e4m3", "f8_e5m2"])
def test_rounding_to_small_floats(compare, name):
    dtype = CONVERTING[name]
    every = (
        torch.arange(256**dtype.itemsize).to(torch.uint8 if dtype.itemsize == 1 else torch.int16).view(dtype)
    )
    # Every pattern of the upper 20 bits of an f32, with its neighbours, takes in all halfway points.
    upper = (torch.arange(2**20) << 12).to(torch.int32)
    floats = torch.cat([upper - 1, upper, upper + 1]).view(torch.float32)
    compare([("to", (every, "f32"), every.float()), ("to", (floats, name), floats.to(dtype))])
