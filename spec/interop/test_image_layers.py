"""Resizing, pooling, padding, group norms and the small activations against torch.nn.functional."""

import pytest
import torch
from torch.nn import functional as F

from test_nn import TOLERANCES, check, with_options

IMAGE = [(2, 6, 31, 45)]


def interpolations():
    for shape, linear in ((2, 3, 37), "linear"), ((2, 3, 13, 22), "bilinear"), ((1, 2, 5, 7, 6), "trilinear"):
        for ours, theirs in [
            ("scaleFactor = 2", {"scale_factor": 2}),
            ("scaleFactor = 1.7", {"scale_factor": 1.7}),
            ("scaleFactor = 0.45", {"scale_factor": 0.45}),
            ("size = 29", {"size": 29}),
            ("size = 1", {"size": 1}),
        ]:
            for mode, options in [
                ("", {}),
                ("mode = 'linear'", {"mode": linear}),
                (f"mode = '{linear}', alignCorners = true", {"mode": linear, "align_corners": True}),
            ]:
                peer = with_options(F.interpolate, **theirs, **options)
                yield f"nn.interpolate(a, {{ {ours}, {mode} }})", peer, [shape]


def pools():
    for ours, theirs in ("maxPool2d", F.max_pool2d), ("avgPool2d", F.avg_pool2d):
        for size, stride, padding in (2, 2, 0), (3, 2, 1), (2, 2, 1), (6, 4, 2), (4, 7, 0):
            code = f"nn.{ours}(a, {size}, {{ stride = {stride}, padding = {padding}, ceilMode = true }})"
            yield (
                code,
                with_options(theirs, kernel_size=size, stride=stride, padding=padding, ceil_mode=True),
                IMAGE,
            )
    for size in (1, 1), (7, 9), (31, 4), (40, 1):
        peer = with_options(F.adaptive_avg_pool2d, output_size=size)
        yield f"nn.adaptiveAvgPool2d(a, {{ {size[0]}, {size[1]} }})", peer, IMAGE


def paddings():
    for mode in "reflect", "replicate", "circular":
        peer = with_options(F.pad, pad=(1, 44, 7, -2), mode=mode)
        yield f"a:pad(4, 1, 44, '{mode}'):pad(3, 7, -2, '{mode}')", peer, IMAGE


LAYERS = [
    *interpolations(),
    *pools(),
    *paddings(),
    (
        "nn.groupNorm(a, 3, b, c, { eps = 0.1 })",
        lambda x, w, b: F.group_norm(x, 3, w, b, 0.1),
        [*IMAGE, (6,), (6,)],
    ),
    ("nn.groupNorm(a, 1)", lambda x: F.group_norm(x, 1), [(5, 33)]),
    (
        "nn.layerNorm(a, b, c, { dims = 2 })",
        lambda x, w, b: F.layer_norm(x, [31, 45], w, b),
        [*IMAGE, (31, 45), (31, 45)],
    ),
    ("nn.leakyRelu(a)", F.leaky_relu, IMAGE),
    ("nn.leakyRelu(a, 1.5)", lambda x: F.leaky_relu(x, 1.5), IMAGE),
    ("nn.elu(a, 0.5)", lambda x: F.elu(x, 0.5), IMAGE),
    ("nn.hardsigmoid(a * 2)", lambda x: F.hardsigmoid(x * 2), IMAGE),
    ("nn.hardswish(a * 2)", lambda x: F.hardswish(x * 2), IMAGE),
    ("a:atan2(b)", torch.atan2, [*IMAGE, (45,)]),
]


@pytest.mark.parametrize("dtype", TOLERANCES)
def test_layers(dtype, tmp_path):
    check(LAYERS, dtype, tmp_path)
