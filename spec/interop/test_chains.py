"""Random chains of views, operators and reductions, compared with PyTorch after every step.

Most steps must give equal values. After one that may round differently, Lua goes on from PyTorch's
result, so that no error builds up and the tolerance stays that of a single step.
"""

import math
import random
import re
from dataclasses import dataclass, field

import pytest
import torch

from support import run_lua
from torch_types import COMPUTING

NAMES = {dtype: name for name, dtype in COMPUTING.items()}
HALVES = (torch.float16, torch.bfloat16)
CHAINS, STEPS, MOST_ELEMENTS = 300, 8, 3000

PRELUDE = """
local function show(t)
  local hex = t:toBytes():gsub(".", function(c) return ("%02x"):format(c:byte()) end)
  print(t:dtype() .. ";" .. table.concat(t:shape(), ",") .. ";" .. hex)
end
local function chain(run)
  local ran, problem = pcall(run)
  print(ran and "end" or "error: " .. problem:gsub("\\n", " ") .. "\\nend")
end
"""


def table(items):
    return "{" + ",".join(map(str, items)) + "}"


def literal(value):
    """A number or a tensor, as Lua."""
    if not isinstance(value, torch.Tensor):
        return f"({value!r})"
    data = torch.empty(value.numel(), dtype=value.dtype).copy_(value.flatten()).view(torch.uint8)
    text = "".join(f"\\{byte}" for byte in data.tolist())
    return f'sp.fromBytes({table(value.shape)}, "{text}", "{NAMES[value.dtype]}")'


def parse(line):
    name, shape, data = line.split(";")
    raw = torch.tensor(list(bytes.fromhex(data)), dtype=torch.uint8)
    values = raw.view(COMPUTING[name]) if data else torch.empty(0, dtype=COMPUTING[name])
    return values.reshape([int(size) for size in shape.split(",") if size])


class Unsuitable(Exception):
    """The step has no answer in PyTorch for this tensor, or one that statepack differs from by design."""


def need(condition):
    if not condition:
        raise Unsuitable


@dataclass
class Step:
    code: str  # Lua statements that change x
    expected: torch.Tensor
    scale: float | None = None  # for a step that rounds: the size of the terms that may cancel in it


@dataclass
class Chain:
    rng: random.Random
    x: torch.Tensor = None
    steps: list[Step] = field(default_factory=list)

    def tensor(self, shape, dtype=None):
        dtype, count, rng = dtype or self.rng.choice(list(NAMES)), math.prod(shape), self.rng
        if dtype.is_floating_point:
            odd = [0.0, -0.0, 1.0, 2.5, -0.5] + (
                [math.inf, -math.inf, math.nan] if rng.random() < 0.2 else []
            )
            values = [rng.choice(odd) if rng.random() < 0.2 else rng.gauss(0, 3) for _ in range(count)]
            return torch.tensor(values, dtype=torch.float64).to(dtype).reshape(shape)
        reach = 1 if dtype == torch.bool else rng.choice([3, 9, 127])
        return torch.tensor([rng.randint(-reach, reach) for _ in range(count)]).to(dtype).reshape(shape)

    def dimension(self):
        """As PyTorch and as Lua count it."""
        need(self.x.dim() > 0)
        d = self.rng.randrange(self.x.dim())
        return d, self.rng.choice([d + 1, d - self.x.dim()])

    def operand(self, dtype=None, numbers=True):
        """A value that broadcasts to x, and the Lua for it."""
        rng = self.rng
        if numbers and rng.random() < 0.3:
            number = rng.choice([0, 1, 2, 3, 7, 0.5, -1.25, 2.5])
            return number, literal(number)
        shape = [size if rng.random() < 0.8 else 1 for size in self.x.shape][rng.choice([0, 0, 0, 1, 9]) :]
        if len(shape) > 1 and rng.random() < 0.4:
            y = self.tensor([shape[-1], *shape[1:-1], shape[0]], dtype)
            return y.transpose(0, -1), literal(y) + ":transpose(1, -1)"
        y = self.tensor(shape, dtype)
        if y.dim() == 0 and y.is_floating_point():
            # Beside halves, PyTorch rounds this to their type for some operators and not for others.
            y = y.to(torch.bfloat16).to(torch.float16).to(y.dtype)
        return y, literal(y)


def view(c):
    x, rng = c.x, c.rng
    kind = rng.choice("narrow select transpose permute unfold expand squeeze unsqueeze reshape flip".split())
    if kind == "permute":
        order = rng.sample(range(x.dim()), x.dim())
        return Step(f"x = x:permute{table(d + 1 for d in order)}", x.permute(order))
    if kind == "expand":
        shape = [rng.randint(1, 3)] + [rng.randint(0, 4) if size == 1 else size for size in x.shape]
        return Step(f"x = x:expand{table(shape)}", x.expand(shape))
    if kind == "unsqueeze":
        d = rng.randint(0, x.dim())
        return Step(f"x = x:unsqueeze({d + 1})", x.unsqueeze(d))
    if kind == "reshape":
        rows = math.gcd(x.numel(), rng.randint(1, 12))
        shape = [rows, x.numel() // rows]
        return Step(f"x = x:reshape{table(shape)}", x.reshape(shape))
    d, lua_d = c.dimension()
    size = x.size(d)
    if kind in ("squeeze", "flip"):
        return Step(f"x = x:{kind}({lua_d})", getattr(x, kind)(d))
    if kind == "transpose":
        e, lua_e = c.dimension()
        return Step(f"x = x:transpose({lua_d}, {lua_e})", x.transpose(d, e))
    need(size > 0)
    first = rng.randrange(size)
    if kind == "select":
        return Step(f"x = x:select({lua_d}, {rng.choice([first + 1, first - size])})", x.select(d, first))
    if kind == "narrow":
        length = rng.randint(rng.random() < 0.8, size - first)
        return Step(f"x = x:narrow({lua_d}, {first + 1}, {length})", x.narrow(d, first, length))
    step = rng.randint(1, 3)
    return Step(f"x = x:unfold({lua_d}, {first + 1}, {step})", x.unfold(d, first + 1, step))


def convert(c):
    dtype = c.rng.choice(list(NAMES))
    if c.x.is_floating_point() and not dtype.is_floating_point and dtype != torch.bool:
        # Out of range, PyTorch's result is whatever the processor gives.
        limits, wide = torch.iinfo(dtype), c.x.double()
        need(((wide > limits.min - 1.0) & (wide < float(limits.max))).all())
    return Step(f'x = x:to("{NAMES[dtype]}")', c.x.to(dtype, copy=True))


def unary(c):
    exact = "abs sign neg relu floor ceil round isNan isFinite bnot".split()
    name = c.rng.choice(exact + "sqrt rsqrt exp log sin cos tanh sigmoid erf".split())
    result = getattr(torch, "bitwise_not" if name == "bnot" else name.lower())(c.x)
    return Step(f"x = x:{name}()", result, None if name in exact else 0)


def floor_divide(a, b):
    """PyTorch rounds the steps of this to a half type, where statepack computes in f32."""
    dtype = torch.result_type(a, b)
    if dtype not in HALVES:
        return torch.floor_divide(a, b)
    return torch.floor_divide(a.to(dtype).float(), torch.as_tensor(b).to(dtype).float()).to(dtype)


def remainder(a, b):
    """PyTorch's vector loop gives NaN where the quotient overflows."""
    quotient = torch.as_tensor(a).double() / torch.as_tensor(b).double()
    need(largest(quotient) < 1e30)
    return torch.remainder(a, b)


OPERATORS = {
    "+": torch.add,
    "-": torch.sub,
    "*": torch.mul,
    "/": torch.true_divide,
    "%": remainder,
    "^": torch.pow,
}
METHODS = {
    "idiv": floor_divide,
    "band": torch.bitwise_and,
    "bor": torch.bitwise_or,
    "bxor": torch.bitwise_xor,
} | {name: getattr(torch, name) for name in "minimum maximum lt le gt ge eq ne".split()}


def binary(c):
    name = c.rng.choice([*OPERATORS, *OPERATORS, *METHODS])
    (a, lua_a), (b, lua_b) = (c.x, "x"), c.operand()
    if name in OPERATORS and c.rng.random() < 0.3:
        a, lua_a, b, lua_b = b, lua_b, a, lua_a
    result = (OPERATORS | METHODS)[name](a, b)
    code = f"x = {lua_a} {name} {lua_b}" if name in OPERATORS else f"x = x:{name}({lua_b})"
    return Step(code, result, 0 if name in ("/", "^") else None)


def ternary(c):
    name = c.rng.choice(["where", "clamp", "lerp"])
    if name == "where":
        (mask, lua_mask), (y, lua_y) = c.operand(torch.bool, numbers=False), c.operand()
        return Step(f"x = sp.where({lua_mask}, x, {lua_y})", torch.where(mask, c.x, y))
    if name == "clamp":
        low, high = c.rng.choice([(0, 2), (1, 5), (-0.5, 1.5)])
        return Step(f"x = x:clamp({low}, {high})", c.x.clamp(low, high))
    (y, lua_y), weight = c.operand(c.x.dtype, numbers=False), c.rng.choice([0.25, 0.75])
    need(c.x.isfinite().all() and y.isfinite().all())
    return Step(f"x = x:lerp({lua_y}, {weight})", torch.lerp(c.x, y, weight), largest(c.x) + largest(y))


def largest(t):
    return t.double().abs().nan_to_num(0, 0).max().item() if t.numel() else 0


REDUCTIONS = {
    "sum": torch.sum,
    "prod": torch.prod,
    "mean": torch.mean,
    "std": torch.std,
    "norm": lambda t, d: torch.linalg.vector_norm(t, dim=d),
    "min": torch.amin,
    "max": torch.amax,
    "argmin": lambda t, d: t.argmin(d) + 1,
    "argmax": lambda t, d: t.argmax(d) + 1,
    "any": lambda t, d: t.bool().any(d),
    "all": lambda t, d: t.bool().all(d),
}


def reduction(c):
    name = c.rng.choice([*REDUCTIONS, "kthValue"])
    whole = c.rng.random() < 0.2
    x, (d, lua_d) = (c.x.flatten(), (0, "nil")) if whole else (c.x, c.dimension())
    if name == "kthValue":
        k = c.rng.randint(1, max(x.size(d), 1))
        result, call = x.kthvalue(k, d).values, f"x:kthValue({k}, {lua_d})"
    else:
        result, call = REDUCTIONS[name](x, d), f"x:{name}({lua_d})"
    scale = None
    if result.is_floating_point() and name in ("sum", "prod", "mean", "std", "norm"):
        # PyTorch's own running totals are narrower than ours, and may overflow.
        need(largest(x) < 1e30)
        result = REDUCTIONS[name](x.double(), d).to(x.dtype)
        scale = largest(x) * x.size(d) if x.dtype == torch.float64 and name != "prod" else 0
    return Step(f'x = sp.tensor({call}, "{NAMES[result.dtype]}")' if whole else f"x = {call}", result, scale)


IN_PLACE = {"add_": torch.add, "sub_": torch.sub, "mul_": torch.mul, "copy_": lambda _, y: y}


def in_place(c):
    """Writes to part of a fresh copy of x, mostly from another part that overlaps it."""
    rng, name, x = c.rng, c.rng.choice(list(IN_PLACE)), c.x.clone()
    kind = rng.choice(["shifted", "shifted", "transposed", "slice", "itself", "apart"])
    target, lua_target, source, lua_source = x, "x", x, "x"
    if kind == "apart":
        source, lua_source = c.operand(numbers=name != "copy_")
    elif kind != "itself":
        d, lua_d = c.dimension()
        need(x.size(d) > 1)
        length = rng.randint(1, x.size(d) - 1)
        to, start = (rng.randint(0, x.size(d) - length) for _ in range(2))
        if kind == "shifted":
            target, lua_target = x.narrow(d, to, length), f"x:narrow({lua_d}, {to + 1}, {length})"
            source, lua_source = x.narrow(d, start, length), f"x:narrow({lua_d}, {start + 1}, {length})"
        elif kind == "slice":
            source, lua_source = x.narrow(d, start, 1), f"x:narrow({lua_d}, {start + 1}, 1)"
        else:
            e, lua_e = c.dimension()
            need(d != e and x.size(e) >= length)
            target = x.narrow(d, to, length).narrow(e, 0, length)
            lua_target = f"x:narrow({lua_d}, {to + 1}, {length}):narrow({lua_e}, 1, {length})"
            source, lua_source = target.transpose(d, e), f"{lua_target}:transpose({lua_d}, {lua_e})"
    result = IN_PLACE[name](target, source).clone()
    need(torch.can_cast(result.dtype, x.dtype))
    target.copy_(result)
    return Step(f"x = x:clone(); {lua_target}:{name}({lua_source})", x)


def make_chain(rng, dtype):
    c = Chain(rng)
    rank = rng.choice([0, 1, 2, 2, 3, 3, 4])
    shape = [0 if rng.random() < 0.03 else rng.choice([1, 2, 3, 4, 5, 7]) for _ in range(rank)]
    if shape and rng.random() < 0.2:
        shape[rng.randrange(rank)] = rng.choice([17, 33, 70])
    c.x = c.tensor(shape, dtype)
    c.steps.append(Step(f"x = {literal(c.x)}", c.x))
    while len(c.steps) <= STEPS:
        maker = rng.choices(
            [view, convert, unary, binary, ternary, reduction, in_place], [7, 1, 2, 4, 1, 2, 2]
        )
        try:
            step = maker[0](c)
        except (Unsuitable, RuntimeError, TypeError, IndexError):
            continue
        if step.expected.numel() <= max(MOST_ELEMENTS, c.x.numel()) and step.expected.dim() <= 6:
            c.steps.append(step)
            c.x = step.expected
    return c.steps


def lua_chain(steps):
    lines = []
    for step in steps:
        lines.append(f"{step.code}; show(x)")
        # Equal values may still be zeros of different signs, as from max.
        if step.scale is not None or "min" in step.code or "max" in step.code or "kth" in step.code:
            lines.append(f"x = {literal(step.expected)}")
    return "chain(function() local x\n" + "\n".join(lines) + "\nend)\n"


def first_fault(steps, lines):
    for i, step in enumerate(steps):
        close = {"rtol": 0, "atol": 0}
        if step.scale is not None and step.expected.is_floating_point():
            limits = torch.finfo(step.expected.dtype)
            close = {"rtol": 4 * limits.eps, "atol": limits.eps * step.scale + limits.tiny}
        try:
            assert not lines[i].startswith("error"), lines[i]
            torch.testing.assert_close(parse(lines[i]), step.expected, equal_nan=True, **close)
        except AssertionError as error:
            code = re.sub(r"(\\\d+){9,}", "...", step.code)
            before = steps[max(i - 1, 0)].expected
            return f"x: {before.dtype} {list(before.shape)} {before.flatten()[:8]}\n{code}\n{error}"
    return None


@pytest.mark.filterwarnings("ignore:std")
@pytest.mark.parametrize("dtype", COMPUTING)
def test_chains_agree_with_pytorch(dtype):
    rng = random.Random(dtype)
    chains = [make_chain(rng, COMPUTING[dtype]) for _ in range(CHAINS)]
    reports = run_lua(PRELUDE + "".join(map(lua_chain, chains))).split("end\n")[:-1]
    faults = [first_fault(steps, report.splitlines()) for steps, report in zip(chains, reports, strict=True)]
    assert not any(faults), "\n\n".join(filter(None, faults))

    tensors = [step.expected for steps in chains for step in steps]
    assert {t.dtype for t in tensors} == set(NAMES)
    assert any(t.dim() == 0 for t in tensors)
    assert any(t.numel() == 0 for t in tensors)
    assert any(not t.is_contiguous() for t in tensors)
