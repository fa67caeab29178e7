"""What a benchmark row is, and the models whose shapes the rows use."""

from collections.abc import Callable
from dataclasses import dataclass

Shapes = list[tuple[int, ...]]
Peers = dict[str, Callable[[], object]]


@dataclass(frozen=True)
class Row:
    group: str
    name: str
    setup: str  # Lua
    work: str  # a Lua statement
    peers: Callable[[], Peers]  # called only when the row runs, since it allocates


def gpt2() -> Shapes:
    width = 768
    norm = [(width,), (width,)]

    def linear(inputs: int, outputs: int) -> Shapes:
        return [(inputs, outputs), (outputs,)]

    attention = linear(width, 3 * width) + linear(width, width)
    perceptron = linear(width, 4 * width) + linear(4 * width, width)
    return [(50257, width), (1024, width), *(norm + attention + norm + perceptron) * 12, *norm]


def resnet18() -> Shapes:
    convolutions = [(64, 3, 7, 7)] + [(64, 64, 3, 3)] * 4
    for wide in (128, 256, 512):
        convolutions += [(wide, wide // 2, 3, 3), *[(wide, wide, 3, 3)] * 3, (wide, wide // 2, 1, 1)]
    with_norms = [shape for weight in convolutions for shape in (weight, weight[:1], weight[:1])]
    return [*with_norms, (1000, 512), (1000,)]


def agents(count: int) -> Shapes:
    """The 8-16-16-4 nets of a game's agents."""
    return [(16, 8), (16,), (16, 16), (16,), (4, 16), (4,)] * count


MODELS = {"gpt2": gpt2(), "resnet18": resnet18(), "swarm": agents(100)}
