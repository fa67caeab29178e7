"""Times contestants in alternating turns, so that a machine's moods fall on all of them alike."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

# Runs a piece of work so many times.
Contestant = Callable[[int], object]

ROUNDS = 7
TURN_SECONDS = 0.06
# Long enough for the last contestant's idle threads to stop spinning.
REST_SECONDS = 0.02

# Lua gets the environment as the user had it, before the peers' thread pools were told to rest.
USER_ENVIRONMENT = dict(os.environ)
os.environ.update(KMP_BLOCKTIME="1", GOMP_SPINCOUNT="100000")


def lua_value(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {lua_value(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "{" + ", ".join(lua_value(item) for item in value) + "}"
    return repr(value)


class Lua:
    """An interpreter running serve.lua."""

    def __init__(self, program: str = os.environ.get("LUA", "lua5.4"), *arguments: str) -> None:
        self.process = subprocess.Popen(
            [program, str(Path(__file__).with_name("serve.lua")), *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=USER_ENVIRONMENT,
        )

    def ask(self, code: str) -> str:
        print(" ".join(code.split()), file=self.process.stdin, flush=True)
        status, _, answer = self.process.stdout.readline().strip().partition(" ")
        if status != "ok":
            raise RuntimeError(f"Lua failed: {answer or 'the interpreter ended'}")
        return answer

    def close(self) -> int:
        """Ends the interpreter, and returns its peak resident memory in bytes."""
        self.process.stdin.close()
        return os.wait4(self.process.pid, 0)[2].ru_maxrss * (1 if sys.platform == "darwin" else 1024)

    def prepare(self, setup: str, work: str) -> Contestant:
        """`work` is a statement that may use the locals of `setup`. It replaces the work before it."""
        self.ask("work = nil")
        self.ask(f"{setup} work = function() {work} end")
        return lambda count: self.ask(f"for _ = 1, {count} do work() end")


@contextmanager
def on_one_core(lua: Lua, contestants: dict[str, Contestant]) -> Iterator[None]:
    """For serial work. Virtual cores differ in speed from moment to moment, so both sides get the same one."""
    if sys.platform != "linux":
        yield
        return
    for contestant in contestants.values():
        contestant(1)  # so that their thread pools start with every core
    cores = os.sched_getaffinity(0)
    for thread in (0, lua.process.pid):
        os.sched_setaffinity(thread, {min(cores)})
    yield
    for thread in (0, lua.process.pid):
        os.sched_setaffinity(thread, cores)


def looped(work: Callable[[], object]) -> Contestant:
    def contestant(count: int) -> None:
        for _ in range(count):
            work()

    return contestant


def time_each(contestant: Contestant, count: int) -> float:
    began = time.perf_counter()
    contestant(count)
    return (time.perf_counter() - began) / count


def runs_in_a_turn(contestant: Contestant) -> int:
    contestant(1)
    count = 1
    while (seconds := time_each(contestant, count)) * count < TURN_SECONDS / 8:
        count *= 8
    return max(2, round(TURN_SECONDS / seconds))


def race(contestants: dict[str, Contestant]) -> dict[str, float]:
    """The median seconds that each takes for one run."""
    counts = {name: runs_in_a_turn(contestant) for name, contestant in contestants.items()}
    turns: dict[str, list[float]] = {name: [] for name in contestants}
    for _ in range(ROUNDS):
        for name, contestant in contestants.items():
            time.sleep(REST_SECONDS)
            turns[name].append(time_each(contestant, counts[name]))
    return {name: statistics.median(seconds) for name, seconds in turns.items()}
