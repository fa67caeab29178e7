"""Work on single tensors: patterns, awkward operands, and whole-tensor operations."""

import ctypes
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import einops
import jax
import jax.numpy as jnp
import numpy as np
import torch

from rows import MODELS, Peers, Row
from state_rows import arrays, jitted, tensors
from timing import lua_value

TYPES = {
    "f32": (torch.float32, np.float32, jnp.float32),
    "bf16": (torch.bfloat16, np.uint16, jnp.bfloat16),
    "u8": (torch.uint8, np.uint8, jnp.uint8),
}

PATTERNS = {
    "transpose": ("i j -> j i", (4096, 4096), "f32", {}),
    "embedding": ("v d -> d v", (50257, 768), "bf16", {}),
    "nhwc": ("b c h w -> b h w c", (32, 64, 112, 112), "f32", {}),
    "frames": ("b h w c -> b c h w", (8, 1080, 1920, 3), "u8", {}),
    "conv": ("o i h w -> h w i o", (1024, 1024, 3, 3), "f32", {}),
    "heads": ("b t (h d) -> b h t d", (16, 1024, 768), "f32", {"h": 12}),
    "patches": ("b c (h p) (w q) -> b (h w) (p q c)", (64, 3, 224, 224), "f32", {"p": 16, "q": 16}),
    "shuffle": ("b (c p q) h w -> b c (h p) (w q)", (8, 64, 192, 192), "f32", {"p": 2, "q": 2}),
    "reverse6": ("a b c d e f -> f e d c b a", (24, 15, 15, 15, 15, 24), "f32", {}),
}


def einops_peers(pattern: str, shape: tuple[int, ...], dtype: str, lengths: dict[str, int]) -> Peers:
    for_torch, for_numpy, for_jax = TYPES[dtype]
    move = partial(einops.rearrange, pattern=pattern, **lengths)
    tensor, array = torch.ones(shape, dtype=for_torch), np.ones(shape, for_numpy)
    return {
        "PyTorch": lambda: move(tensor).contiguous(),
        "NumPy": lambda: np.ascontiguousarray(move(array)),
        "JAX": jitted(move, jnp.ones(shape, for_jax)),
    }


def memcpy_peer(size: int) -> Peers:
    """The limit for any copy: so many bytes, straight into memory that exists, on all threads."""
    source, target = np.ones(size, np.uint8), np.ones(size, np.uint8)
    threads = torch.get_num_threads()
    pool = ThreadPoolExecutor(threads)

    def copy_share(thread: int) -> None:
        begin, end = size * thread // threads, size * (thread + 1) // threads
        ctypes.memmove(target.ctypes.data + begin, source.ctypes.data + begin, end - begin)

    return {"memcpy": lambda: list(pool.map(copy_share, range(threads)))}


def rearrange_row(
    group: str, name: str, pattern: str, shape: tuple[int, ...], dtype: str, lengths: dict
) -> Row:
    setup = f"local t, lengths = sp.ones({lua_value(shape)}, '{dtype}'), {lua_value(lengths)}"
    peers = partial(einops_peers, pattern, shape, dtype, lengths)
    return Row(group, f"{group}/{name}", setup, f"sp.rearrange(t, '{pattern}', lengths)", peers)


def into_row(group: str, name: str, pattern: str, shape: tuple[int, ...], dtype: str, lengths: dict) -> Row:
    setup = f"""local t = sp.ones({lua_value(shape)}, '{dtype}')
        local plan = sp.rearrange('{pattern}', {lua_value(lengths)})
        local out = plan(t):clone()"""
    width = 2 if dtype == "bf16" else int(dtype[1:]) // 8
    return Row(
        group,
        f"{group}/{name}",
        setup,
        "plan:into(out, t)",
        partial(memcpy_peer, int(np.prod(shape)) * width),
    )


def pattern_rows() -> Iterator[Row]:
    yield rearrange_row("call", "rearrange", "a b c -> c (a b)", (2, 3, 4), "f32", {})
    for name, case in PATTERNS.items():
        yield rearrange_row("rearrange", name, *case)
    for name, case in PATTERNS.items():
        yield into_row("into", name, *case)


SQUARE = (4096, 4096)

# Two operands (shape and type), the Lua, and the same for PyTorch and JAX, which get their module first.
OPERANDS: dict[str, tuple[tuple, tuple, str, Callable]] = {
    "bias": ((SQUARE, "f32"), ((4096,), "f32"), "x + y", lambda _, x, y: x + y),
    "column": ((SQUARE, "f32"), ((4096, 1), "f32"), "x * y", lambda _, x, y: x * y),
    "rgb": (((5_000_000, 3), "f32"), ((3,), "f32"), "x * y", lambda _, x, y: x * y),
    "transposed": ((SQUARE, "f32"), (SQUARE, "f32"), "x + y:transpose(1, 2)", lambda _, x, y: x + y.T),
    "strided": (
        (SQUARE, "f32"),
        ((*SQUARE, 2), "f32"),
        "x + y:select(3, 1)",
        lambda _, x, y: x + y[..., 0],
    ),
    "mixed": ((SQUARE, "bf16"), (SQUARE, "f32"), "x + y", lambda _, x, y: x + y),
    "bytes": ((SQUARE, "u8"), (SQUARE, "f32"), "x * y", lambda _, x, y: x * y),
}

# The entries' type, a callback's Lua, and the same for the peers.
CALLBACKS: dict[str, tuple[str, str, Callable]] = {
    "soup-bf16": ("bf16", "0.9 * x + 0.1 * y", lambda _, x, y: 0.9 * x + 0.1 * y),
    "tanh": ("f32", "(x - y):tanh() * 0.5", lambda lib, x, y: lib.tanh(x - y) * 0.5),
    "softplus": ("f32", "(x:exp() + 1):log() * y", lambda lib, x, y: lib.log(lib.exp(x) + 1) * y),
}


def operand_peers(first: tuple, second: tuple, function: Callable) -> Peers:
    for_torch = [torch.ones(shape, dtype=TYPES[dtype][0]) for shape, dtype in (first, second)]
    for_jax = [jnp.ones(shape, TYPES[dtype][2]) for shape, dtype in (first, second)]
    return {"PyTorch": lambda: function(torch, *for_torch), "JAX": jitted(partial(function, jnp), *for_jax)}


def callback_peers(dtype: str, function: Callable) -> Peers:
    shapes, (for_torch, _, for_jax) = MODELS["resnet18"], TYPES[dtype]
    a, b = tensors(shapes, 0.5, for_torch), tensors(shapes, 0.25, for_torch)
    mapped = partial(jax.tree.map, partial(function, jnp))
    return {
        "PyTorch": lambda: list(map(partial(function, torch), a, b)),
        "JAX": jitted(mapped, arrays(shapes, 0.5, for_jax), arrays(shapes, 0.25, for_jax)),
    }


def operand_rows() -> Iterator[Row]:
    for name, (first, second, lua, function) in OPERANDS.items():
        x, y = (f"sp.ones({lua_value(shape)}, '{dtype}')" for shape, dtype in (first, second))
        peers = partial(operand_peers, first, second, function)
        yield Row("operands", f"operands/{name}", f"local x, y = {x}, {y}", f"return {lua}", peers)
    for name, (dtype, lua, function) in CALLBACKS.items():
        setup = f"""local shapes = {lua_value(MODELS["resnet18"])}
            local a, b = model(shapes, 0.5, '{dtype}'), model(shapes, 0.25, '{dtype}')
            local function f(x, y) return {lua} end"""
        yield Row(
            "operands", f"operands/{name}", setup, "a:zipWith(b, f)", partial(callback_peers, dtype, function)
        )


WHOLE_COUNT = 100_000_000

WHOLE: dict[str, tuple[str, Callable]] = {
    "sum": ("t:sum()", torch.sum),
    "max": ("t:max()", torch.max),
    "norm": ("t:norm()", torch.linalg.vector_norm),
    "cat": ("sp.cat(t:chunk(8, 1), 1)", lambda t: torch.cat(t.chunk(8))),
    "normal_": ("t:normal_(rng)", torch.Tensor.normal_),
}


def whole_rows() -> Iterator[Row]:
    def peers(function: Callable) -> Peers:
        return {"PyTorch": partial(function, torch.randn(WHOLE_COUNT))}

    for name, (lua, function) in WHOLE.items():
        setup = f"local rng = sp.rng(1) local t = rng:normal {{ {WHOLE_COUNT} }}"
        yield Row("whole", f"whole/{name}", setup, lua, partial(peers, function))
