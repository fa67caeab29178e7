"""Whole training steps (loss, gradients and Adam) beside PyTorch and JAX. Our side is in training.lua.

JAX keeps its pool of threads, so the rows for one thread hold the whole process to one core."""

import math
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from types import SimpleNamespace

from timing import Contestant, Lua, looped, race  # isort: skip

import jax
import jax.numpy as jnp
import torch
from safetensors.torch import save_file
from torch.nn import functional as F

from nets import Timed, session

RATE = 1e-5


def torch_recur(step, h, xs):
    for x in xs:
        h = step(x, h)
    return h


def jax_gru(x, h, w_input, w_state, b_input, b_state):
    new, old = jnp.split(x @ w_input.T + b_input, 3, 1), jnp.split(h @ w_state.T + b_state, 3, 1)
    reset, update = jax.nn.sigmoid(new[0] + old[0]), jax.nn.sigmoid(new[1] + old[1])
    return (1 - update) * jnp.tanh(new[2] + reset * old[2]) + update * h


def jax_huber(x, y):
    distance = jnp.abs(x - y)
    return jnp.where(distance < 1, distance**2 / 2, distance - 0.5).mean()


# What the losses need of a library. Attention takes {batch, tokens, heads, size}.
IN_TORCH = SimpleNamespace(
    tanh=torch.tanh, relu=F.relu, gelu=F.gelu, huber=F.huber_loss, gru=torch.gru_cell, recur=torch_recur,
    affine=F.linear, norm=lambda x: F.layer_norm(x, x.shape[-1:]), convolve=partial(F.conv2d, padding=1),
    attend=lambda *qkv: F.scaled_dot_product_attention(*(x.swapaxes(1, 2) for x in qkv), is_causal=True).swapaxes(1, 2),
    entropy=lambda scores, classes: F.cross_entropy(scores.flatten(0, -2), classes.flatten()),
)  # fmt: skip
IN_JAX = SimpleNamespace(
    tanh=jnp.tanh, relu=jax.nn.relu, gelu=partial(jax.nn.gelu, approximate=False), huber=jax_huber, gru=jax_gru,
    recur=lambda step, h, xs: jax.lax.scan(lambda h, x: (step(x, h), ()), h, xs)[0],
    affine=lambda x, w, b: x @ w.T + b, norm=jax.nn.standardize, attend=partial(jax.nn.dot_product_attention, is_causal=True),
    convolve=lambda x, w, b, stride: jax.lax.conv(x, w, (stride, stride), ((1, 1), (1, 1))) + b.reshape(-1, 1, 1),
    entropy=lambda scores, classes: -jnp.take_along_axis(jax.nn.log_softmax(scores), classes[..., None], -1).mean(),
)  # fmt: skip


def parameters(w, name):
    return w[f"{name}.weight"], w[f"{name}.bias"]


def linear(ops, w, name, x):
    weight, bias = parameters(w, name)
    return ops.affine(x, weight, bias) if weight.ndim == 2 else x @ weight.mT + bias[:, None]


def perceptron(ops, w, x):
    return linear(ops, w, "fc3", ops.relu(linear(ops, w, "fc2", ops.tanh(linear(ops, w, "fc1", x)))))


def imitation(ops, w, senses, choices):
    return ops.entropy(perceptron(ops, w, senses), choices)


def values(ops, w, senses, wanted):
    return ops.huber(perceptron(ops, w, senses), wanted)


def memory(ops, w, senses, h, choices):
    cell = w["input.weight"], w["state.weight"], w["input.bias"], w["state.bias"]
    return ops.entropy(
        linear(ops, w, "head", ops.recur(lambda x, h: ops.gru(x, h, *cell), h, senses)), choices
    )


def vision(ops, w, x, classes):
    for stride, name in enumerate(["first", "second"], 1):
        x = ops.relu(ops.convolve(x, *parameters(w, name), stride=stride))
    return ops.entropy(linear(ops, w, "head", x.reshape(len(x), -1)), classes)


def language(ops, w, ids, following):
    x = w["tokens.weight"][ids]
    qkv = linear(ops, w, "qkv", ops.norm(x)).reshape(*ids.shape, 3, 4, -1)
    x = x + linear(ops, w, "out", ops.attend(*(qkv[:, :, i] for i in range(3))).reshape(x.shape))
    x = x + linear(ops, w, "down", ops.gelu(linear(ops, w, "up", ops.norm(x))))
    return ops.entropy(linear(ops, w, "tokens", x), following)


def problems() -> Iterator[tuple[str, str, Callable, dict[str, tuple[int, ...]], list[torch.Tensor]]]:
    """Each row's group, name, loss, shapes of weights, and inputs."""
    noise, classes = torch.randn, torch.randint

    def three(inputs, width, outputs, members=()):
        sizes = {"fc1": (width, inputs), "fc2": (width, width), "fc3": (outputs, width)}
        return {name: members + shape for name, shape in sizes.items()}

    yield "small", "imitation", imitation, three(16, 48, 5), [noise(40, 16), classes(5, [40])]
    yield "small", "values", values, three(9, 72, 2), [noise(192, 9), noise(192, 2)]
    yield "small", "population", values, three(10, 16, 3, (120,)), [noise(120, 12, 10), noise(120, 12, 3)]
    cell = {"input": (168, 10), "state": (168, 56), "head": (4, 56)}
    yield "small", "memory", memory, cell, [noise(14, 28, 10), noise(28, 56), classes(4, [28])]
    yield "medium", "wide", imitation, three(600, 384, 20), [noise(160, 600), classes(20, [160])]
    filters = {"first": (24, 4, 3, 3), "second": (32, 24, 3, 3), "head": (8, 32 * 9 * 9)}
    yield "medium", "vision", vision, filters, [noise(24, 4, 18, 18), classes(8, [24])]
    block = {"tokens": (200, 144), "qkv": (432, 144), "out": (144, 144), "up": (576, 144), "down": (144, 576)}
    yield "medium", "language", language, block, [classes(200, [6, 96]), classes(200, [6, 96])]


def first_weights(shapes: dict[str, tuple[int, ...]]) -> dict[str, torch.Tensor]:
    weights = {}
    for name, shape in shapes.items():
        bias = shape[:1] if len(shape) == 4 else shape[:-1]
        weights[f"{name}.weight"] = torch.randn(shape) * math.sqrt(math.prod(bias) / math.prod(shape))
        weights[f"{name}.bias"] = torch.zeros(bias)
    return weights


def in_torch(loss, weights, inputs) -> Contestant:
    w = {name: x.clone().requires_grad_() for name, x in weights.items()}
    adam = torch.optim.Adam(w.values(), RATE, fused=True)

    @torch.enable_grad()
    def step():
        adam.zero_grad()
        loss(IN_TORCH, w, *inputs).backward()
        adam.step()

    return looped(step)


def in_jax(loss, weights, inputs) -> Contestant:
    @partial(jax.jit, donate_argnums=0)
    def step(state, *inputs):
        w, means, squares, count = state
        grads = jax.grad(partial(loss, IN_JAX))(w, *inputs)
        means = {name: 0.9 * means[name] + 0.1 * g for name, g in grads.items()}
        squares = {name: 0.999 * squares[name] + 0.001 * g**2 for name, g in grads.items()}
        rate = RATE * jnp.sqrt(1 - 0.999**count) / (1 - 0.9**count)
        w = {name: x - rate * means[name] / (jnp.sqrt(squares[name]) + 1e-8) for name, x in w.items()}
        return w, means, squares, count + 1

    w, arrays = jax.tree.map(lambda x: jnp.array(x.numpy()), (weights, inputs))
    assert math.isclose(loss(IN_JAX, w, *arrays), loss(IN_TORCH, weights, *inputs), rel_tol=1e-3)
    state = w, jax.tree.map(jnp.zeros_like, w), jax.tree.map(jnp.zeros_like, w), jnp.float32(1)

    def contestant(count: int) -> None:
        nonlocal state
        for _ in range(count):
            state = step(state, *arrays)
        jax.block_until_ready(state)

    return contestant


def in_statepack(lua: Lua, file: Path, loss, weights, inputs) -> Contestant:
    with torch.enable_grad():
        grads = torch.func.grad(partial(loss, IN_TORCH))(weights, *inputs)
    parts = {
        "w": weights,
        "g": grads,
        "x": {i + 1: x if x.is_floating_point() else x + 1 for i, x in enumerate(inputs)},
    }
    save_file({f"{part}.{key}": x.contiguous() for part in parts for key, x in parts[part].items()}, file)
    setup = f"""
        local case = sp.unflatten(sp.load [[{file}]])
        local w, x, adam = sp.flatten(case.w), case.x, sp.optim.adam {{ lr = {RATE} }}
        local gradient = sp.grad(dofile([[{Path(__file__).with_suffix(".lua")}]]).{loss.__name__})
        local close = gradient(w, x[1], x[2], x[3]):allClose(sp.flatten(case.g), {{ atol = 1e-4, rtol = 1e-3 }})
        assert(close, "the gradients differ from PyTorch's")
        local learn = sp.compile(function(v, ...) adam:step(v, (gradient(v, ...))) end)"""
    return lua.prepare(setup, "learn(w, x[1], x[2], x[3])")


@contextmanager
def on_cores(lua: Lua, count: int) -> Iterator[None]:
    """Holds every thread of both processes to so many cores."""
    cores = os.sched_getaffinity(0)

    def allow(allowed) -> None:
        for process in "self", lua.process.pid:
            for thread in os.listdir(f"/proc/{process}/task"):
                os.sched_setaffinity(int(thread), allowed)

    allow(sorted(cores)[:count])
    yield
    allow(cores)


def steps(size: str, threads: int) -> Iterator[Timed]:
    with session(threads) as (lua, folder):
        for group, name, loss, shapes, inputs in problems():
            if group != size:
                continue
            case = loss, first_weights(shapes), inputs
            contestants = {
                "torch": in_torch(*case),
                "jax": in_jax(*case),
                "statepack": in_statepack(lua, folder / "case.safetensors", *case),
            }
            with on_cores(lua, threads):
                times = race(contestants)
            yield f"train-{size}/{name}/threads={threads}", times


TRAINING = {
    f"train-{size}{suffix}": partial(steps, size, threads)
    for size in ("small", "medium")
    for suffix, threads in (("", 1), ("-2", 2))
}
