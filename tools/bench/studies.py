"""Comparisons of statepack with itself, and with what Lua programmers do without it."""

import shutil
from collections.abc import Iterator

from rows import MODELS, agents
from state_rows import job_row
from tensor_rows import PATTERNS, rearrange_row
from timing import Lua, race

# A row's name, and the seconds of each contestant, of which "statepack" is ours.
Timed = tuple[str, dict[str, float]]


def threads() -> Iterator[Timed]:
    """All threads beside one, from the smallest work that is shared up to the largest."""
    many, one = Lua(), Lua()
    one.ask("sp.setThreads(1)")
    rows = [job_row("soup", f"soup/{count}", [(count,)]) for count in (100_000, 1_000_000)]
    rows += [job_row(job, f"{job}/resnet18", MODELS["resnet18"]) for job in ("soup", "norm", "adamw")]
    rows += [
        job_row("soup", "soup/gpt2", MODELS["gpt2"]),
        rearrange_row("rearrange", "nhwc", *PATTERNS["nhwc"]),
    ]
    for row in rows:
        contestants = {"one thread": one, "statepack": many}
        yield (
            f"threads/{row.name}",
            race({name: lua.prepare(row.setup, row.work) for name, lua in contestants.items()}),
        )


def scaling() -> Iterator[Timed]:
    """Work ten times as large, beside ten runs of the smaller work: a ratio of 1 is in proportion."""
    small, large = Lua(), Lua()
    sizes = {
        "tensors": (agents(1000), agents(10_000)),
        "values": ([(2_000_000,)] * 10, [(20_000_000,)] * 10),
    }
    for what, (few, many) in sizes.items():
        for job in ("soup", "adamw"):
            contestants, memory = {}, []
            for name, lua, shapes in (("ten small", small, few), ("statepack", large, many)):
                row = job_row(job, "", shapes)
                contestants[name] = lua.prepare(row.setup, row.work)
                used = "collectgarbage('count') * 1024 + sp.memory().live"
                measure = (
                    f"collectgarbage 'stop' work() local bytes = {used} collectgarbage 'restart' return bytes"
                )
                memory.append(float(lua.ask(measure)))
            times = race(contestants)
            times["ten small"] *= 10
            yield f"scaling/{job}/{what} (memory x{memory[1] / memory[0]:.1f})", times


def without_statepack() -> Iterator[Timed]:
    """A moving average of weights, in place, over Lua tables and over LuaJIT's FFI arrays."""
    tables, ours = Lua("lua5.4", "bare"), Lua()
    ffi = Lua("luajit", "bare") if shutil.which("luajit") else None
    for model in ("resnet18", "swarm"):
        counts = ", ".join("*".join(map(str, shape)) for shape in MODELS[model])
        setup = f"""local counts, a, b = {{ {counts} }}, {{}}, {{}}
            for k, n in ipairs(counts) do
              a[k], b[k] = NEW, NEW
              for i = 1, n do a[k][i], b[k][i] = 0.5, 0.25 end
            end"""
        work = """for k, n in ipairs(counts) do
              local x, y = a[k], b[k]
              for i = 1, n do local old = x[i] x[i] = old + (y[i] - old) * 0.001 end
            end"""
        row = job_row("ema", "", MODELS[model])
        contestants = {"Lua tables": tables.prepare(setup.replace("NEW", "{}"), work)}
        if ffi:
            contestants["LuaJIT FFI"] = ffi.prepare(
                setup.replace("NEW", "require('ffi').new('float[?]', n + 1)"), work
            )
        contestants["statepack"] = ours.prepare(row.setup, row.work)
        yield f"lua/ema/{model}", race(contestants)


STUDIES = {"threads": threads, "scaling": scaling, "lua": without_statepack}
