"""One Lua interpreter that stays up, so that large inputs are loaded once and results need no files."""

import math
import os
import subprocess

import torch

from support import ROOT, LuaError
from torch_types import COMPUTING

TYPES = COMPUTING | {"f8_e4m3": torch.float8_e4m3fn}


class Session:
    """Use it in a `with`. Globals last from one chunk to the next, and `sp` is one of them."""

    def __enter__(self):
        command = [os.environ["LUA"], "spec/interop/session.lua"]
        self.lua = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd=ROOT)
        self.called = set()
        return self

    def __exit__(self, *error):
        self.lua.communicate()

    def run(self, code):
        """Run a chunk, and return the tensors in the list that it returns, if any. A number is of rank 0.

        Afterwards `called` has the names of the public calls that it made.
        """
        self.lua.stdin.write(code.replace("\n", " ").encode() + b"\n")
        self.lua.stdin.flush()
        tensors = []
        while line := self.lua.stdout.readline().decode():
            kind, *words = line.split()
            if kind == "error":
                raise LuaError(line)
            if kind == "called":
                self.called = set(words)
                return tensors
            shape = [int(size) for size in words]
            data = torch.empty(math.prod(shape) * TYPES[kind].itemsize, dtype=torch.uint8)
            self.lua.stdout.readinto(data.numpy())
            tensors.append(data.view(TYPES[kind]).view(shape))
        raise RuntimeError(f"Lua ended with status {self.lua.wait()}")

    def values(self, expressions):
        return self.run(f"return {{ {expressions} }}")


def flattened(value):
    """The tensors in nested lists and tuples, with numbers as `Session` gives them."""
    if isinstance(value, list | tuple):
        return [tensor for item in value for tensor in flattened(item)]
    if isinstance(value, torch.Tensor):
        return [value]
    return [torch.tensor(value, dtype=torch.float64 if isinstance(value, float) else None)]


def assert_agree(actual, expected, **tolerances):
    """Types and shapes are equal, and the values too, unless `atol` and `rtol` are given."""
    expected = flattened(expected)
    assert [(t.dtype, t.shape) for t in actual] == [(t.dtype, t.shape) for t in expected]
    for got, want in zip(actual, expected):
        if not torch.equal(got, want):
            torch.testing.assert_close(got, want, equal_nan=True, **(tolerances or {"atol": 0, "rtol": 0}))
