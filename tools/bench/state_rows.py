"""Work on whole models, beside the fastest ordinary way to write it for each peer."""

from collections.abc import Callable, Iterator
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import torch

from rows import MODELS, Peers, Row, Shapes
from timing import lua_value


def tensors(shapes: Shapes, value: float, dtype: torch.dtype = torch.float32) -> list[torch.Tensor]:
    return [torch.full(shape, value, dtype=dtype) for shape in shapes]


def arrays(shapes: Shapes, value: float, dtype: type = jnp.float32) -> list[jax.Array]:
    return [jnp.full(shape, value, dtype) for shape in shapes]


def jitted(function: Callable, *arguments: object) -> Callable[[], object]:
    compiled = jax.jit(function)
    return lambda: jax.block_until_ready(compiled(*arguments))


def donating(function: Callable, state: object, *arguments: object) -> Callable[[], object]:
    """JAX's way to work in place: the state's buffers are given up to hold the result."""
    compiled = jax.jit(function, donate_argnums=0)

    def step() -> None:
        nonlocal state
        state = jax.block_until_ready(compiled(state, *arguments))

    return step


def prune(shapes: Shapes) -> Peers:
    model = tensors(shapes, 0.5)
    views = [x.numpy() for x in model]
    return {
        "PyTorch": lambda: [torch.where(x.abs() < 0.01, 0.0, x) for x in model],
        "NumPy": lambda: [np.where(np.abs(x) < 0.01, 0, x) for x in views],
        "JAX": jitted(
            partial(jax.tree.map, lambda x: jnp.where(jnp.abs(x) < 0.01, 0, x)), arrays(shapes, 0.5)
        ),
    }


def soup(shapes: Shapes) -> Peers:
    def blend(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return 0.9 * x + 0.1 * y

    a, b = tensors(shapes, 0.5), tensors(shapes, 0.25)
    views_a, views_b = [x.numpy() for x in a], [x.numpy() for x in b]
    return {
        "PyTorch": lambda: torch._foreach_lerp(a, b, 0.1),
        "NumPy": lambda: list(map(blend, views_a, views_b)),
        "JAX": jitted(partial(jax.tree.map, blend), arrays(shapes, 0.5), arrays(shapes, 0.25)),
    }


def ema(shapes: Shapes) -> Peers:
    average, weights = tensors(shapes, 0.5), tensors(shapes, 0.25)
    step = partial(jax.tree.map, lambda x, y: x + (y - x) * 0.001)
    return {
        "PyTorch": lambda: torch._foreach_lerp_(average, weights, 0.001),
        "JAX": donating(step, arrays(shapes, 0.5), arrays(shapes, 0.25)),
    }


def bf16(shapes: Shapes) -> Peers:
    model = tensors(shapes, 0.5)
    return {
        "PyTorch": lambda: [x.bfloat16() for x in model],
        "JAX": jitted(partial(jax.tree.map, lambda x: x.astype(jnp.bfloat16)), arrays(shapes, 0.5)),
    }


def norm(shapes: Shapes) -> Peers:
    model = tensors(shapes, 0.5)
    return {
        "PyTorch": lambda: torch.nn.utils.get_total_norm(model, foreach=True),
        "JAX": jitted(lambda xs: jnp.sqrt(sum(jnp.sum(x * x) for x in xs)), arrays(shapes, 0.5)),
    }


def optimizers(shapes: Shapes, make_torch: Callable, rule: Callable) -> Peers:
    parameters = tensors(shapes, 0.5)
    for parameter, gradient in zip(parameters, tensors(shapes, 0.25), strict=True):
        parameter.grad = gradient
    state = list(zip(arrays(shapes, 0.5), arrays(shapes, 0), arrays(shapes, 0), strict=True))

    def step(entries: list, gradients: list) -> list:
        return [rule(*entry, g) for entry, g in zip(entries, gradients, strict=True)]

    return {"PyTorch": make_torch(parameters).step, "JAX": donating(step, state, arrays(shapes, 0.25))}


def rmsprop(shapes: Shapes) -> Peers:
    def rule(p: jax.Array, square: jax.Array, mean: jax.Array, g: jax.Array) -> tuple:
        square = 0.99 * square + 0.01 * g * g
        mean = 0.99 * mean + 0.01 * g
        spread = jnp.sqrt(jnp.maximum(square - mean * mean, 0))
        return p - 1e-3 * g / (spread + 1e-8), square, mean

    return optimizers(shapes, partial(torch.optim.RMSprop, lr=1e-3, centered=True), rule)


def adamw(shapes: Shapes) -> Peers:
    # JAX is spared the bias correction.
    def rule(p: jax.Array, m: jax.Array, v: jax.Array, g: jax.Array) -> tuple:
        m = 0.9 * m + 0.1 * g
        v = 0.999 * v + 0.001 * g * g
        return (1 - 1e-5) * p - 1e-3 * m / (jnp.sqrt(v) + 1e-8), m, v

    return optimizers(shapes, partial(torch.optim.AdamW, lr=1e-3, fused=True), rule)


# For each: its group, its peers, and its Lua set-up and work over the models `a` and `b`.
JOBS = {
    "prune": (
        "map",
        prune,
        "local f = spelled(function(x) return sp.where(x:abs():lt(0.01), 0, x) end)",
        "a:map(f)",
    ),
    "soup": (
        "map",
        soup,
        "local f = spelled(function(x, y) return 0.9 * x + 0.1 * y end)",
        "a:zipWith(b, f)",
    ),
    "ema": (
        "map",
        ema,
        "local f = sp.kernel(function(x, y, rate) return x + (y - x) * rate end)",
        "f:into(a, a, b, 0.001)",
    ),
    "bf16": ("map", bf16, "", "a:to 'bf16'"),
    "norm": ("map", norm, "", "a:norm()"),
    "rmsprop": (
        "optim",
        rmsprop,
        "local f = sp.optim.rmsprop { lr = 1e-3, centered = true }",
        "f:step(a, b)",
    ),
    "adamw": ("optim", adamw, "local f = sp.optim.adamw { lr = 1e-3 }", "f:step(a, b)"),
}


def job_row(job: str, name: str, shapes: Shapes, group: str | None = None) -> Row:
    own_group, peers, setup, work = JOBS[job]
    models = f"local sp, shapes = sp, {lua_value(shapes)} local a = model(shapes, 0.5) "
    if "b)" in work or "b," in work:
        models += "local b = model(shapes, 0.25) "
    # On many tiny tensors each peer is compiled or uses _foreach, so we use a kernel.
    models += f"local spelled = {'sp.kernel' if group == 'swarm' else 'function(f) return f end'} "
    return Row(group or own_group, name, models + setup, work, partial(peers, shapes))


def state_rows() -> Iterator[Row]:
    for job in JOBS:
        for model, shapes in MODELS.items():
            yield job_row(job, f"{job}/{model}", shapes, "swarm" if model == "swarm" else None)
    yield job_row("soup", "call/soup", [(16, 8), (16,), (4, 16), (4,)], "call")
    for job in "prune", "soup":
        yield job_row(job, f"callback/{job}", MODELS["swarm"], "callback")
