"""Time random permutations beside a memcpy of the same bytes on all threads.

A case's ratio is memcpy's time over ours, both into memory that exists. $LUA, or else lua5.4, must be
able to require "statepack".
"""

import argparse
import ctypes
import math
import os
import random
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

DTYPES = {1: "u8", 2: "bf16", 4: "f32", 8: "f64"}
NARROW = [2, 3, 3, 4, 5, 7, 8, 9, 11, 13]
WIDE = [16, 17, 24, 31, 32, 37, 64, 67, 96, 127, 128, 251, 256, 509, 768, 1021]
ROUNDS = 5
COPIES = 2

# Answers each line: a case to set up, or a number of times to run it.
LUA_SIDE = """
local sp = require "statepack"
local plan, input, out
print(sp.config().threads)
io.stdout:flush()
for line in io.lines() do
  local request, shape, dtype = assert(load("return " .. line))()
  if shape then
    if input then input:free(); out:free() end
    plan, input = sp.rearrange(request), sp.full(shape, 1, dtype)
    out = plan(input)
  else
    for _ = 1, request do plan:into(out, input) end
  end
  print "done"
  io.stdout:flush()
end
"""


@dataclass(frozen=True)
class Case:
    shape: tuple[int, ...]
    order: tuple[int, ...]
    width: int

    @property
    def dtype(self) -> str:
        return DTYPES[self.width]

    @property
    def pattern(self) -> str:
        names = "abcdef"[: len(self.shape)]
        return " ".join(names) + " -> " + " ".join(names[d] for d in self.order)

    @property
    def bytes(self) -> int:
        return math.prod(self.shape) * self.width

    def __str__(self) -> str:
        return f"{self.dtype:4} {self.pattern:26} {list(self.shape)}"


def random_shape(rng: random.Random, rank: int, count: float) -> tuple[int, ...]:
    """Awkward extents with about this product. One axis, anywhere, makes up what the others lack."""
    while True:
        shape = [rng.choice(rng.choice([NARROW, WIDE])) for _ in range(rank - 1)]
        rest = round(count / math.prod(shape))
        if rest >= 2:
            shape.insert(rng.randrange(rank), rest)
            return tuple(shape)


def cases(count: int = 60, seed: int = 1, megabytes: float = 48) -> list[Case]:
    """Every 20 cases have each rank from 2 to 6 at each width. None leaves the axes as they are."""
    rng, result = random.Random(seed), []
    for i in range(count):
        rank, width = 2 + i % 5, list(DTYPES)[i // 5 % 4]
        order = list(range(rank))
        while order == sorted(order):
            rng.shuffle(order)
        result.append(Case(random_shape(rng, rank, megabytes * 1e6 / width), tuple(order), width))
    return result


def seconds(run: Callable[[], object]) -> float:
    time.sleep(0.01)  # The other side's threads must have stopped spinning.
    start = time.perf_counter()
    run()
    return (time.perf_counter() - start) / COPIES


def measure(chosen: list[Case]) -> Iterator[tuple[Case, float, float]]:
    """Yields each case with our seconds and memcpy's, the medians of rounds taken in turn."""
    command = [os.environ.get("LUA", "lua5.4"), "-e", LUA_SIDE]
    source = np.ones(max(case.bytes for case in chosen), np.uint8)
    target = source.copy()
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as lua:
        threads = int(lua.stdout.readline())

        def ask(request: object) -> None:
            print(request, file=lua.stdin, flush=True)
            if lua.stdout.readline() != "done\n":
                raise RuntimeError(f"statepack failed at {request}")

        def copy_share(thread: int, size: int) -> None:
            first, end = size * thread // threads, size * (thread + 1) // threads
            for _ in range(COPIES):
                ctypes.memmove(target.ctypes.data + first, source.ctypes.data + first, end - first)

        with ThreadPoolExecutor(threads) as pool:
            for case in chosen:
                ask(f'"{case.pattern}", {{{",".join(map(str, case.shape))}}}, "{case.dtype}"')
                memcpy = lambda size=case.bytes: list(pool.map(copy_share, range(threads), [size] * threads))
                rounds = [(seconds(lambda: ask(COPIES)), seconds(memcpy)) for _ in range(ROUNDS)]
                yield case, *map(statistics.median, zip(*rounds))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=60)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--megabytes", type=float, default=48)
    args = parser.parse_args()

    ratios = []
    for case, ours, memcpy in measure(cases(args.count, args.seed, args.megabytes)):
        ratios.append(memcpy / ours)
        print(f"{case!s:64} {case.bytes / ours / 1e9:5.1f} GB/s  {ratios[-1]:.2f} of memcpy", flush=True)
    print(f"geometric mean {statistics.geometric_mean(ratios):.2f} of memcpy, worst {min(ratios):.2f}")


if __name__ == "__main__":
    main()
