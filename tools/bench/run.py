"""Times statepack beside PyTorch, JAX, NumPy and memcpy, in one run.

A row's ratio is the fastest other contestant's time over ours, so above 1 we are ahead.
A group's figure is the geometric mean of its rows.
"""

import argparse
import platform
import statistics
from collections import defaultdict
from collections.abc import Iterator
from contextlib import nullcontext
from importlib.metadata import version
from itertools import chain
from pathlib import Path

# First, because it sets up the environment that the peers read as they load.
from timing import Lua, looped, on_one_core, race  # isort: skip

import torch

from calls import calls
from chart import draw
from graphs import GRAPHS
from nets import NETS
from state_rows import state_rows
from studies import STUDIES
from sweep import sweep_rows
from tensor_rows import operand_rows, pattern_rows, whole_rows
from training import TRAINING

CHARTED = {
    "map": "Mapping whole models",
    "swarm": "600 tiny tensors",
    "callback": "600 tiny tensors, by a plain callback",
    "optim": "Optimizer steps",
    "call": "One tiny call",
    "rearrange": "Rearranging into new memory",
    "into": "Rearranging into old memory, against memcpy",
    "operands": "Awkward operands and callbacks",
    "one": "A single agent's net",
    "crowd": "Hundreds of agents",
    "whole": "100 million values",
}

SERIAL = {"call", "callback"}


def results(wanted: list[str], seed: int) -> Iterator[tuple[str, str, dict[str, float]]]:
    lua = Lua()
    ours = lua.ask("local c = sp.config() return ('%s (%s, %d threads)'):format(c.version, c.isa, c.threads)")
    peers = ", ".join(f"{name} {version(name)}" for name in ("torch", "jax", "numpy", "einops"))
    print(
        f"statepack {ours} on {platform.machine()}; {peers}; PyTorch uses {torch.backends.cpu.get_cpu_capability()}"
    )
    for row in chain(state_rows(), pattern_rows(), operand_rows(), whole_rows(), sweep_rows(seed)):
        if not wanted or row.group in wanted or any(part in row.name for part in wanted):
            contestants = {name: looped(work) for name, work in row.peers().items()}
            contestants["statepack"] = lua.prepare(row.setup, row.work)
            with on_one_core(lua, contestants) if row.group in SERIAL else nullcontext():
                times = race(contestants)
            yield row.group, row.name, times
    lua.ask("work = nil")
    if not wanted or "calls" in wanted:
        yield from (("calls", name, times) for name, times in calls(seed))
    for group, study in (STUDIES | NETS | GRAPHS | TRAINING).items():
        if not wanted or group in wanted:
            yield from ((group, name, times) for name, times in study())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wanted", nargs="*", help="groups, or parts of rows' names; everything by default")
    parser.add_argument("--chart", type=Path, help="an .svg or .png file to draw the ratios in")
    parser.add_argument("--seed", type=int, default=1, help="of the random rows in sweep and calls")
    arguments = parser.parse_args()

    ratios: dict[str, dict[str, float]] = defaultdict(dict)
    for group, name, times in results(arguments.wanted, arguments.seed):
        ours = times.pop("statepack")
        ratios[group][name] = min(times.values()) / ours
        others = "".join(f"  {peer} {seconds * 1e3:.4g}" for peer, seconds in times.items())
        print(f"{name:24} {ratios[group][name]:6.2f}x  statepack {ours * 1e3:.4g} ms {others}", flush=True)
    for group, rows in ratios.items():
        worst = min(rows, key=rows.get)
        print(
            f"{group:10} {statistics.geometric_mean(rows.values()):6.2f}x  worst {rows[worst]:.2f}x ({worst})"
        )
    if arguments.chart:
        draw(ratios, CHARTED, arguments.chart)


if __name__ == "__main__":
    main()
