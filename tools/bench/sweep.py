"""Seeded random permutations, each beside a memcpy of the same bytes."""

import math
import random
from collections.abc import Iterator

from rows import Row
from tensor_rows import into_row

DTYPES = {1: "u8", 2: "bf16", 4: "f32", 8: "f64"}
NARROW = [2, 3, 3, 4, 5, 7, 8, 9, 11, 13]
WIDE = [16, 17, 24, 31, 32, 37, 64, 67, 96, 127, 128, 251, 256, 509, 768, 1021]
CASES = 60
BYTES = 48e6


def random_shape(rng: random.Random, rank: int, count: float) -> tuple[int, ...]:
    """Awkward extents with about this product. One axis, anywhere, makes up what the others lack."""
    while True:
        shape = [rng.choice(rng.choice([NARROW, WIDE])) for _ in range(rank - 1)]
        rest = round(count / math.prod(shape))
        if rest >= 2:
            shape.insert(rng.randrange(rank), rest)
            return tuple(shape)


def sweep_rows(seed: int) -> Iterator[Row]:
    """Every 20 rows have each rank from 2 to 6 at each width. None leaves the axes as they are."""
    rng = random.Random(seed)
    for i in range(CASES):
        rank, width = 2 + i % 5, list(DTYPES)[i // 5 % 4]
        axes = list("abcdef"[:rank])
        order = axes.copy()
        while order == axes:
            rng.shuffle(order)
        shape = random_shape(rng, rank, BYTES / width)
        name = f"{DTYPES[width]}/{'x'.join(map(str, shape))}/{''.join(order)}"
        yield into_row("sweep", name, f"{' '.join(axes)} -> {' '.join(order)}", shape, DTYPES[width], {})
