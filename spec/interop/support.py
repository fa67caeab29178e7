"""What the interop tests share. `make interop` sets the environment that leads Lua to the build."""

import os
import subprocess
from pathlib import Path

from huggingface_hub import snapshot_download

ROOT = Path(__file__).resolve().parents[2]
RESNET18 = "timm/resnet18.a1_in1k"
GPT2 = "openai-community/gpt2"


class LuaError(Exception):
    """The script raised an error, whose text this holds."""


def run_lua(code, *args, env=None):
    """Run `code` in a new interpreter at the repository root, and return what it printed.

    The code sees the module as `sp`, and `args` as strings in `...` and `arg`. `env` adds environment
    variables. A Lua error raises LuaError; a crash raises something else, so that no test can expect one.
    """
    done = subprocess.run(
        [os.environ["LUA"], "-", *map(str, args)],
        input='local sp = require "statepack"; ' + code,
        capture_output=True,
        encoding="utf-8",
        cwd=ROOT,
        env=os.environ | (env or {}),
        timeout=600,
        check=False,
    )
    if done.returncode == 1:
        raise LuaError(done.stderr)
    if done.returncode != 0:
        raise RuntimeError(f"Lua ended with status {done.returncode}\n{done.stderr}")
    return done.stdout


def llama(program, *arguments):
    """Run one of llama.cpp's programs, which must succeed."""
    command = [Path(os.environ["LLAMA_BIN"]) / program, *map(str, arguments)]
    done = subprocess.run(
        command, check=False, capture_output=True, encoding="utf-8", errors="replace", timeout=600
    )
    assert done.returncode == 0, done.stderr[-2000:]
    return done


def model_path(name):
    """The model.safetensors of a Hugging Face model, downloaded once. Its config.json lies beside it."""
    folder = snapshot_download(name, allow_patterns=["model.safetensors", "config.json"])
    return Path(folder) / "model.safetensors"


def assert_same_bits(actual, expected):
    """Two dictionaries of PyTorch tensors have the same names, types, shapes and bits."""
    import torch  # Here, so that tests which need only NumPy start quickly.

    assert sorted(actual) == sorted(expected)
    for name, want in expected.items():
        got = actual[name]
        assert (got.dtype, got.shape) == (want.dtype, want.shape), name
        got_bytes, want_bytes = (t.contiguous().reshape(-1).view(torch.uint8) for t in (got, want))
        assert torch.equal(got_bytes, want_bytes), f"{name}: {(got_bytes != want_bytes).sum()} bytes differ"
