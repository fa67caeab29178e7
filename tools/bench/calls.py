"""Ordinary tensor calls beside PyTorch, on one thread each, to find slow corners.

Each row is a call on a random type, layout and size, so another seed looks in other corners.
Alone, this prints the rows under 0.7x, and exits 1 if they are over 3% of all, or any is under 0.35x.
"""

import argparse
import math
import random
import statistics
import sys
from collections.abc import Iterator

# First, because it sets up the environment that the peers read as they load.
from timing import Lua, looped, lua_value, on_one_core, time_each  # isort: skip

import torch

FLOATS = {"f64": torch.float64, "f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
INTEGERS = {"i64": torch.int64, "i32": torch.int32, "i16": torch.int16, "i8": torch.int8, "u8": torch.uint8}
DTYPES = FLOATS | INTEGERS

# The operands: matrices x and y of one layout; `positive` and `mask`, like them; a `row` and a `column` that
# broadcast to them; `rows` and `columns`, random indices; and `weight`, which x can be multiplied by.
ON_ANY_TYPE = {
    "x + y": "x + y",
    "x - row": "x - row",
    "column * x": "column * x",
    "x * 5": "x * 5",
    "x / positive": "x / positive",
    "x % positive": "x % positive",
    "x:idiv(3)": "x // 3",
    "positive ^ 5": "positive**5",
    "x:abs()": "x.abs()",
    "x:minimum(y)": "x.minimum(y)",
    "x:clamp(1, 2)": "x.clamp(1, 2)",
    "x:ge(row)": "x >= row",
    "sp.where(mask, x, 0)": "torch.where(mask, x, 0)",
    "x:sum()": "x.sum()",
    "x:sum(1)": "x.sum(0)",
    "x:sum(2)": "x.sum(1)",
    "x:min(1)": "x.amin(0)",
    "x:argmin(2)": "x.argmin(1)",
    "x:cumsum(2)": "x.cumsum(1)",
    "x:topk(2, 2)": "x.topk(2, 1)",
    "x:sort(2)": "x.sort(dim=1, stable=True)",
    "x:clone()": "x.clone(memory_format=torch.contiguous_format)",
    "x:flip(2)": "x.flip(1)",
    "x:take(1, rows)": "x.index_select(0, rows)",
    "x:take(2, columns)": "x.index_select(1, columns)",
    "sp.cat({x, y}, 2)": "torch.cat([x, y], 1)",
    "sp.stack({x, y}, 3)": "torch.stack([x, y], 2)",
    **{f'positive:to "{name}"': f"positive.to({dtype}, copy=True)" for name, dtype in DTYPES.items()},
}
ON_FLOATS = {
    **{f"x:{name}()": f"x.{name}()" for name in "exp expm1 cos tanh erf sigmoid ceil".split()},
    **{f"positive:{name}()": f"positive.{name}()" for name in "log log1p sqrt rsqrt".split()},
    **{f"x:{name}()": f"F.{name}(x)" for name in "relu gelu silu softplus".split()},
    "x:gelu {tanh = true}": "F.gelu(x, approximate='tanh')",
    "positive ^ -2": "positive**-2",
    "positive ^ y": "positive**y",
    "x:lerp(y, 0.25)": "x.lerp(y, 0.25)",
    "x:mean(2)": "x.mean(1)",
    "x:var(1)": "x.var(0)",
    "x:norm()": "x.norm()",
    "x:softmax(2)": "x.softmax(1)",
    "x:logSoftmax(1)": "x.log_softmax(0)",
    "x:matmul(row)": "x @ row",
    "x:matmul(weight)": "x @ weight",
}
ON_INTEGERS = {"x:band(y)": "x & y", "x:shl(2)": "x << 2", "x:shr(1)": "x >> 1"}

# A view of a new matrix: how many columns more it needs, and how Lua and PyTorch then spell it.
LAYOUTS = {
    "dense": (0, "", ""),
    "sliced": (3, ":narrow(2, 2, columns)", "[:, 1 : columns + 1]"),
    "transposed": (0, ":transpose(1, 2):clone():transpose(1, 2)", ".T.contiguous().T"),
}
TRIALS_OF_EACH_CALL = 4
TURNS = 5


def prepare_lua(lua: Lua, dtype: str, layout: str, rows: int, columns: int) -> None:
    extra, view, _ = LAYOUTS[layout]
    lua.ask(f"""
        local rng = sp.rng(1)
        do
          local columns = {columns}
          local function draw(shape, low, high) return rng:uniform(shape) * (high - low) + low end
          local function values(shape) return draw(shape, {lua_value(value_range(dtype))[1:-1]}) end
          local function laid(t) return t{view} end
          local shape = {{{rows}, columns + {extra}}}
          x, y = laid(values(shape):to "{dtype}"), laid(values(shape):to "{dtype}")
          positive, mask = laid(draw(shape, 1, 9):to "{dtype}"), laid(draw(shape, 0, 1):lt(0.5))
          row, column = values {{columns}}:to "{dtype}", values {{{rows}, 1}}:to "{dtype}"
          weight = values {{columns, 24}}:to "{dtype}"
        end
        rows, columns = (rng:uniform {{{rows}}} * {rows - 1}):to "i64" + 1,
          (rng:uniform {{{columns}}} * {columns - 1}):to "i64" + 1
    """)


def torch_operands(dtype: str, layout: str, rows: int, columns: int) -> dict[str, object]:
    extra, _, view = LAYOUTS[layout]
    shape = (rows, columns + extra)

    def draw(shape: tuple[int, ...], low: float, high: float) -> torch.Tensor:
        return (torch.rand(shape) * (high - low) + low).to(DTYPES[dtype])

    def laid(t: torch.Tensor) -> torch.Tensor:
        return eval("t" + view, {"t": t, "columns": columns})

    bounds = value_range(dtype)
    return {
        "torch": torch,
        "F": torch.nn.functional,
        "x": laid(draw(shape, *bounds)),
        "y": laid(draw(shape, *bounds)),
        "positive": laid(draw(shape, 1, 9)),
        "mask": laid(torch.rand(shape) < 0.5),
        "row": draw((columns,), *bounds),
        "column": draw((rows, 1), *bounds),
        "weight": draw((columns, 24), *bounds),
        "rows": torch.randint(rows, (rows,)),
        "columns": torch.randint(columns, (columns,)),
    }


def value_range(dtype: str) -> tuple[int, int]:
    return (-4, 4) if dtype in FLOATS else (0, 120)


def random_case(rng: random.Random, dtypes: list[str]) -> tuple[str, str, int, int]:
    """A type, a layout, and a shape of about a million elements, anywhere from tall to wide."""
    count = rng.randrange(500_000, 1_200_000)
    columns = round(math.exp(rng.uniform(math.log(3), math.log(count / 3))))
    return rng.choice(dtypes), rng.choices(list(LAYOUTS), [4, 1, 1])[0], count // columns, columns


def race_briefly(lua: Lua, ours: str, theirs: str, operands: dict[str, object]) -> dict[str, float]:
    """Each side's least seconds. Ours are read from Lua's own clock, since a call is not much longer than a
    message to Lua."""
    call = eval(f"lambda: {theirs}", operands)
    # Our results are contiguous, where PyTorch's may keep a transposed operand's layout.
    peer = looped((lambda: call().contiguous()) if torch.is_tensor(call()) else call)
    timed = f"""
        local began = os.clock()
        for _, result in ipairs {{ {ours} }} do if type(result) == "userdata" then result:free() end end
        return os.clock() - began
    """
    with on_one_core(lua, {}):
        turns = [(float(lua.ask(timed)), time_each(peer, 1)) for _ in range(TURNS)]
    return dict(zip(("statepack", "torch"), map(min, zip(*turns, strict=True)), strict=True))


def calls(seed: int, wanted: str = "") -> Iterator[tuple[str, dict[str, float]]]:
    """Each row's name, and the seconds that statepack and PyTorch take."""
    rng, lua, threads = random.Random(seed), Lua(), torch.get_num_threads()
    lua.ask("sp.setThreads(1)")
    torch.set_num_threads(1)
    for table, dtypes in (ON_ANY_TYPE, DTYPES), (ON_FLOATS, FLOATS), (ON_INTEGERS, INTEGERS):
        for ours, theirs in table.items():
            for case in [random_case(rng, list(dtypes)) for _ in range(TRIALS_OF_EACH_CALL)]:
                name = "{} {} [{},{}] ".format(*case) + ours
                if wanted in name:
                    prepare_lua(lua, *case)
                    yield name, race_briefly(lua, ours, theirs, torch_operands(*case))
    torch.set_num_threads(threads)
    lua.close()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wanted", nargs="?", default="", help="a part of the rows' names")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--all", action="store_true", help="print every row")
    arguments = parser.parse_args()

    ratios = []
    for name, times in calls(arguments.seed, arguments.wanted):
        ratios.append(times["torch"] / times["statepack"])
        if arguments.all or ratios[-1] < 0.7:
            print(f"{ratios[-1]:6.2f}x  {name}", flush=True)
    if not ratios:
        parser.error(f"no row's name holds {arguments.wanted!r}")
    slow = sum(ratio < 0.7 for ratio in ratios)
    mean = statistics.geometric_mean(ratios)
    print(f"{len(ratios)} calls: {mean:.2f}x; {slow} under 0.7x; the worst {min(ratios):.2f}x")
    return int(slow > 0.03 * len(ratios) or min(ratios) < 0.35)


if __name__ == "__main__":
    sys.exit(main())
