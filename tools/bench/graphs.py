"""Whole ONNX files, through sp.onnx beside ONNX Runtime, and long attention beside PyTorch, on one thread."""

from collections.abc import Iterator
from functools import partial

from timing import looped, on_one_core, race  # isort: skip

import torch
from safetensors.torch import save_file
from torch import nn
from torch.nn import functional as F

from nets import Timed, in_onnx_runtime, session

# A row's name, its net, and the shape of its input.
Graphs = dict[str, tuple[nn.Module, tuple[int, ...]]]


class Skip(nn.Sequential):
    def forward(self, x):
        return x + super().forward(x)


class Outputs(nn.GRU):
    def forward(self, x):
        return super().forward(x)[0]


def convolution(inputs: int, outputs: int, size: int, **options: int) -> list[nn.Module]:
    return [
        nn.Conv2d(inputs, outputs, size, padding=size // 2, **options),
        nn.BatchNorm2d(outputs),
        nn.ReLU(),
    ]


def separable(inputs: int, outputs: int, stride: int) -> list[nn.Module]:
    return convolution(inputs, inputs, 3, stride=stride, groups=inputs) + convolution(inputs, outputs, 1)


def images() -> Graphs:
    stages = [
        (24, 48, 1),
        (48, 96, 2),
        (96, 96, 1),
        (96, 192, 2),
        (192, 192, 1),
        (192, 384, 2),
        (384, 384, 1),
    ]
    mobile = convolution(3, 24, 3, stride=2) + [layer for stage in stages for layer in separable(*stage)]
    tower = [Skip(*convolution(72, 72, 3), *convolution(72, 72, 3)) for _ in range(3)]
    decoder = [layer for c in (96, 48, 24) for layer in (nn.ConvTranspose2d(c, c // 2, 4, 2, 1), nn.ReLU())]
    denoiser = convolution(3, 40, 3) + convolution(40, 40, 3)
    return {
        "separable": (nn.Sequential(*mobile), (1, 3, 160, 160)),
        "board game": (nn.Sequential(*convolution(17, 72, 3), *tower), (2, 17, 19, 19)),
        "decoder": (nn.Sequential(*decoder), (1, 96, 18, 24)),
        "denoiser": (nn.Sequential(*denoiser, nn.Conv2d(40, 3, 3, padding=1)), (1, 3, 135, 240)),
    }


def sequences() -> Graphs:
    encoder = [nn.TransformerEncoderLayer(192, 6, 768, batch_first=True) for _ in range(3)]
    speech = [layer for c in (40, 56, 56) for layer in (nn.Conv1d(c, 56, 5, padding=2), nn.SiLU())]
    return {
        "transformer": (nn.Sequential(*encoder), (1, 100, 192)),
        "gru": (Outputs(40, 144), (50, 2, 40)),
        "speech": (nn.Sequential(*speech), (1, 40, 1500)),
    }


def race_graphs(group: str, graphs: Graphs) -> Iterator[Timed]:
    torch.backends.mha.set_fastpath_enabled(False)  # It cannot be exported.
    with session(1) as (lua, folder):
        for name, (net, shape) in graphs.items():
            x = torch.randn(shape)
            save_file({"x": x, "y": net.eval()(x).contiguous()}, folder / "values.safetensors")
            peer = looped(in_onnx_runtime(net, [x], folder / "net.onnx"))
            setup = f"""
                local model, values = sp.onnx.load [[{folder}/net.onnx]], sp.load [[{folder}/values.safetensors]]
                local net, w, x = sp.compile(model.forward), model.weights, values:get "x"
                local out = net(w, x)
                assert(out:allClose(values:get "y", {{ atol = 1e-4 }}), "the results differ from PyTorch's")"""
            contestants = {"onnxruntime": peer, "statepack": lua.prepare(setup, "net:into(out, w, x)")}
            with on_one_core(lua, contestants):
                times = race(contestants)
            yield f"{group}/{name}", times


def attention() -> Iterator[Timed]:
    with session(1) as (lua, _):
        for queries, keys in (3000, 3000), (1, 6000):
            q, (k, v) = torch.randn(1, 6, queries, 48), torch.randn(2, 1, 2, keys, 48)
            peer = partial(F.scaled_dot_product_attention, q, k, v, is_causal=queries > 1, enable_gqa=True)
            setup = f"""local rng, options = sp.rng(1), {{ causal = true, grouped = true, length = {keys} }}
                local q, k, v = rng:normal {{ 6, {queries}, 48 }}, rng:normal {{ 2, {keys}, 48 }}, rng:normal {{ 2, {keys}, 48 }}"""
            contestants = {
                "torch": looped(peer),
                "statepack": lua.prepare(setup, "sp.nn.attention(q, k, v, options)"),
            }
            with on_one_core(lua, contestants):
                times = race(contestants)
            yield f"attention/{queries}x{keys}", times


GRAPHS = {
    "image": lambda: race_graphs("image", images()),
    "sequence": lambda: race_graphs("sequence", sequences()),
    "attention": attention,
}
