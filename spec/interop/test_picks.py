"""Picking, padding, bitcasts and packing against PyTorch and einops, on small and empty views."""

import random

import einops
import pytest
import torch
import torch.nn.functional as F

from session import Session, assert_agree
from support import LuaError
from torch_types import COMPUTING

ROUNDS = 300
NAMES = {dtype: name for name, dtype in COMPUTING.items()}


@pytest.fixture(scope="module")
def lua():
    with Session() as session:
        yield session


@pytest.fixture(autouse=True)
def seeded():
    random.seed(0)
    torch.manual_seed(0)


def table(items):
    return "{" + ", ".join(map(str, items)) + "}"


def written(view):
    """Lua for the same view of the same bytes."""
    data = "".join(f"\\{byte}" for byte in view.untyped_storage().tolist())
    count = view.untyped_storage().nbytes() // view.itemsize
    storage = f'sp.fromBytes({{{count}}}, "{data}", "{NAMES[view.dtype]}"):storage()'
    offset = view.storage_offset() if view.numel() else 0
    return f"sp.fromStorage({storage}, {offset + 1}, {table(view.shape)}, {table(view.stride())})"


def sizes(rank):
    return [random.choice([0, 1, 1, 2, 2, 3, 3, 4, 4, 5, 7, 8]) for _ in range(rank)]


def strided(values):
    """The same values with their dimensions in any order in memory, and perhaps inside a larger tensor."""
    order, margin = random.sample(range(values.dim()), values.dim()), random.randrange(2)
    whole = torch.zeros([values.shape[d] + margin for d in order], dtype=values.dtype)
    view = whole[(slice(margin, None),) * values.dim()].permute([order.index(d) for d in range(values.dim())])
    return view.copy_(values)


def tensor(shape, dtype=None):
    dtype = dtype or random.choice(list(COMPUTING.values()))
    values = torch.randint(0, 2 if dtype == torch.bool else 100, shape).to(dtype)
    if dtype.is_floating_point:
        values[values < 5] = torch.nan
    return strided(values)


def indexed():
    """A tensor, a dimension, and the shape of some indices along it."""
    shape = sizes(random.randint(1, 3))
    d = random.randrange(len(shape))
    shape[d] += 1
    return tensor(shape), d, [random.choice([size, random.randint(0, size)]) for size in shape]


def test_take_and_gather(lua):
    for _ in range(ROUNDS):
        x, d, shape = indexed()
        indices = strided(torch.randint(x.shape[d], shape) + 1)
        code = f"local x, at = {written(x)}, {written(indices)}"
        ours = lua.run(f"{code} return {{ x:gather({d + 1}, at), x:take({d + 1}, at), x:flip({d + 1}) }}")
        assert_agree(ours, [x.gather(d, indices - 1), x[(slice(None),) * d + (indices - 1,)], x.flip(d)])


def test_scatter(lua):
    for _ in range(ROUNDS):
        x, d, shape = indexed()
        indices, source = (
            strided(torch.randint(x.shape[d], shape) + 1),
            tensor([n + 1 for n in shape], x.dtype),
        )
        call = f"{written(x)}:scatter_({d + 1}, {written(indices)}, "
        expected = [x.scatter(d, indices - 1, source), x.scatter(d, indices - 1, 1)]
        assert_agree(lua.values(f"{call}{written(source)}), {call}1)"), expected)


def test_masked_select(lua):
    for _ in range(ROUNDS):
        shape = sizes(random.randint(0, 3))
        x, mask = (tensor([random.choice([n, n, 1]) for n in shape], dtype) for dtype in (None, torch.bool))
        assert_agree(lua.values(f"{written(x)}:maskedSelect({written(mask)})"), x.masked_select(mask))


def test_pad(lua):
    for _ in range(ROUNDS):
        x, d, _ = indexed()
        before = random.randint(1 - x.shape[d], 3)
        after = random.randint(1 - x.shape[d] - min(before, 0), 3)
        expected = F.pad(x, [0, 0] * (x.dim() - 1 - d) + [before, after], value=1)
        assert_agree(lua.values(f"{written(x)}:pad({d + 1}, {before}, {after}, 1)"), expected)


def test_triangles_and_eye(lua):
    for _ in range(ROUNDS):
        x, k = tensor(sizes(random.randint(2, 4))), random.randint(-8, 8)
        n, m = x.shape[:2]
        ours = lua.values(
            f'{written(x)}:tril({k}), {written(x)}:triu({k}), sp.eye({n}, {m}, "{NAMES[x.dtype]}")'
        )
        assert_agree(ours, [x.contiguous().tril(k), x.contiguous().triu(k), torch.eye(n, m, dtype=x.dtype)])


def test_bitcast(lua):
    """Whatever PyTorch views, we view alike. We also take some views that only their idle strides spoil."""
    viewed = 0
    for _ in range(3 * ROUNDS):
        x, dtype = tensor(sizes(random.randint(0, 2))), random.choice(list(NAMES)[:-1])
        try:
            expected = x.view(dtype)
        except RuntimeError:
            if min(x.shape, default=2) > 1:
                with pytest.raises(LuaError, match="cannot view"):
                    lua.values(f'{written(x)}:bitcast "{NAMES[dtype]}"')
        else:
            viewed += 1
            assert_agree(lua.values(f'{written(x)}:bitcast "{NAMES[dtype]}"'), expected)
    assert viewed > ROUNDS // 2


def test_pack_and_unpack(lua):
    for _ in range(ROUNDS):
        before, after = sizes(random.randrange(3)), sizes(random.randrange(2))
        if 0 in before + after:  # einops reshapes with a -1, which PyTorch cannot infer beside a 0.
            continue
        pattern = " ".join([*"ab"[: len(before)], "*", *"c"[: len(after)]])
        pieces = [tensor(before + sizes(random.randrange(3)) + after) for _ in range(random.randint(1, 3))]
        packed, shapes = einops.pack(pieces, pattern)
        ours = lua.run(f"""
            local packed, shapes = sp.pack({table(map(written, pieces))}, "{pattern}")
            return {{ packed, shapes, sp.unpack(packed, shapes, "{pattern}") }}""")
        assert_agree(ours, [packed, shapes, einops.unpack(packed, shapes, pattern)])
