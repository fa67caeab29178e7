"""Every public call that computes or moves values, against PyTorch, on inputs that take the large paths.

Matrices have R by C elements, both prime, which as f32 is past 16 MiB:

    a   f32, columns of a wider matrix     i   i32                     v   an f32 row
    t   f32, transposed                    j   i16, transposed         w   37 rows of t, scaled down
    p   f32, positive                      m   bool, transposed        x   f32 images with channels last
    h   bf16                               at  i64 indices up to R     S, T  containers of t or a, a row and a bf16
"""

import math

import einops
import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import save_file

import torch_merges
from large_cases import CONTAINERS, NOT_COMPUTING, STATES, TENSOR_CASES
from session import Session, assert_agree

R, C = 2053, 2063

PRELUDE = """
local given = sp.load(folder .. "/inputs.safetensors")
for name, tensor in given:entries() do _ENV[name] = tensor:setFlag_ "readonly" end
a, t, j, m, x = a:narrow(2, 2, C), t:transpose(), j:transpose(), m:transpose(), x:permute { 1, 4, 2, 3 }
w, nn, file = t:narrow(1, 1, 37) / 64, sp.nn, folder .. "/out.safetensors"
states = { sp.State { { "w", t }, { "b", v }, { "h", h } }, sp.State { { "w", a }, { "b", p[1] }, { "h", h:flip(1) } } }

function copy(y) return y:stride(1) == 1 and y:transpose():clone():transpose() or y:pad(2, 1, 0):narrow(2, 2, C) end
function marked(y) return y:nDimension() == 2 and copy(y):set_(-1, -2, 100) or y end
function part(...) return w:flatten():narrow(1, 1, sp.zeros(...):nElement()):view(...) end
function square(y) return y * y end
function times(y, z) return y * z end
function one(y) return sp.State { ["fc.weight"] = y } end
function centered(avg) return sp.optim.CenteredState.new(copy(a), copy(avg or t)) end
function trained(optimizer)
  local parameter = copy(t)
  optimizer:step(parameter, a)
  optimizer:load(optimizer:state()):step(parameter, h)
  return parameter
end
"""


def philox(seed, count):
    """The first words of Philox4x32-10, for a seed below 2^32."""
    low = 0xFFFFFFFF
    first = torch.arange(math.ceil(count / 4))
    words = [first, first * 0, first * 0, first * 0]
    for n in range(10):
        p, q = words[0] * 0xD2511F53, words[2] * 0xCD9E8D57
        key = [(seed + n * 0x9E3779B9) & low, (n * 0xBB67AE85) & low]
        words = [(q >> 32 & low) ^ words[1] ^ key[0], q & low, (p >> 32 & low) ^ words[3] ^ key[1], p & low]
    return torch.stack(words, 1).flatten()[:count]


def uniform(seed, like):
    return ((philox(seed, like.numel()) >> 8) / 2**24).view(like.shape)


def normal(seed, like):
    first, second = philox(seed, like.numel() + like.numel() % 2).view(-1, 2).T
    radius, angle = (
        (-2 * (((first >> 1).float() + 0.5).double() / 2**31).log()).sqrt(),
        second.double() * math.tau / 2**32,
    )
    pairs = torch.stack([radius * angle.cos(), radius * angle.sin()], 1)
    return pairs.flatten()[: like.numel()].float().view(like.shape)


def marked(y):
    y = y.clone()
    y[-1, -2] = 100
    return y


def python_names(given):
    """What the Python of a case can use: the same inputs and helpers as PRELUDE gives Lua."""
    a, t, h = given["a"][:, 1:-1], given["t"].T, given["h"]
    w = t[:37] / 64

    def trained(kind, **options):
        parameter = t.clone()
        optimizer = kind([parameter], **options)
        for parameter.grad in a, h.float():
            optimizer.step()
        return parameter

    return given | {
        "a": a, "t": t, "w": w, "j": given["j"].T, "m": given["m"].T, "x": given["x"].permute(0, 3, 1, 2),
        "S": [t, given["v"], h], "T": [a, given["p"][0], h.flip(0)],
        "R": R, "C": C, "torch": torch, "F": F, "einops": einops, "merges": torch_merges,
        "uniform": uniform, "normal": normal, "marked": marked, "trained": trained,
        "part": lambda *shape: w.flatten()[: math.prod(shape)].view(shape),
        "vector": lambda entries: torch.cat([entry.flatten() for entry in entries]),
        "from_one": lambda pair: (pair[0], pair[1] + 1),
        "reduced": lambda f, y: [f(y.double()), *(f(y.double(), dim=d).float() for d in (0, 1))],
    }  # fmt: skip


class Bench:
    """Both sides, with their inputs."""

    def __init__(self, lua, folder):
        torch.manual_seed(0)
        given = {
            "a": torch.randn(R, C + 2),
            "t": torch.randn(C, R),
            "p": torch.rand(R, C) + 0.5,
            "h": torch.randn(R, C).bfloat16(),
            "i": torch.randint(-1000, 1000, (R, C), dtype=torch.int32),
            "j": torch.randint(-100, 100, (C, R), dtype=torch.int16),
            "m": torch.rand(C, R) < 0.5,
            "at": torch.randint(R, (R, C)) + 1,
            "v": torch.randn(C),
            "x": torch.randn(3, 449, 457, 7),
        }
        save_file(given, folder / "inputs.safetensors")
        lua.run(f"folder, R, C = [[{folder}]], {R}, {C}" + PRELUDE)
        self.lua, self.names, self.called = lua, python_names(given), {}

    def ours(self, kind, case):
        start = f"local Kind = sp.{kind} local S, T = Kind(states[1]), Kind(states[2])"
        values = self.lua.run(f"{start} return {{ {case.lua} }}")
        # The two kinds of container share functions, so a call counts only for the kind that it was made on.
        other = {"State": "TensorPack.", "TensorPack": "State."}[kind]
        self.called[kind, case] = {name for name in self.lua.called if not name.startswith(other)}
        return values


@pytest.fixture(scope="module")
def bench(tmp_path_factory):
    with Session() as lua:
        yield Bench(lua, tmp_path_factory.mktemp("large"))


RUNS = [("State", case) for case in TENSOR_CASES + CONTAINERS + STATES] + [
    ("TensorPack", c) for c in CONTAINERS
]


@pytest.mark.parametrize(("kind", "case"), RUNS, ids=lambda value: getattr(value, "lua", value))
def test_agrees_with_pytorch(bench, kind, case):
    expected = eval(case.python, bench.names)
    assert_agree(bench.ours(kind, case), expected, atol=case.tolerance, rtol=case.tolerance)


def test_every_public_call_has_a_case_or_computes_nothing(bench):
    listing = (
        'local names = {} for name in pairs(require "spec.fuzz.api.surface") do names[#names + 1] = name end'
    )
    public = set(
        bench.lua.run(listing + ' return { table.concat(names, " ") }')[0].numpy().tobytes().decode().split()
    )
    for run in set(RUNS) - set(bench.called):
        bench.ours(*run)
    exempt = {
        f"{owner}.{name}"
        for owners, names in NOT_COMPUTING.items()
        for owner in owners.split()
        for name in names.split()
    }
    assert sorted(public - exempt.union(*bench.called.values())) == []
    assert sorted(exempt - public) == []
