"""Quantizes SmolLM2-135M from an f16 GGUF file, beside llama-quantize. Run it with `make bench-gguf`.

Each side is a whole process on two threads that reads the file and writes a new one, tokenizer included.
Both quantize the same entries, since `--pure` keeps llama-quantize from giving some of them another type.
"""

import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from huggingface_hub import snapshot_download

ROUNDS = 5
THREADS = "2"
LUA = os.environ["LUA"]
LLAMA_QUANTIZE = Path(os.environ["LLAMA_BIN"]) / "llama-quantize"
EXAMPLE = Path(__file__).parents[2] / "examples/to_gguf.lua"

QUANTIZE = """local sp = require "statepack"
sp.setThreads({threads})
sp.transform([[{source}]], [[{target}]], function(x) return x end, {{ quantize = "{kind}" }})"""


def seconds(*command):
    start = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - start


def main(scratch):
    model = snapshot_download(
        "HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=["*.json", "model.safetensors"]
    )
    source, target = scratch / "f16.gguf", scratch / "out.gguf"
    seconds(LUA, EXAMPLE, model, source, "f16")
    for kind in ("q8_0", "q4_0"):
        commands = {
            "statepack": (
                LUA,
                "-e",
                QUANTIZE.format(threads=THREADS, source=source, target=target, kind=kind),
            ),
            "llama-quantize": (LLAMA_QUANTIZE, "--pure", source, target, kind, THREADS),
        }
        times = {name: [] for name in commands}
        for _ in range(ROUNDS):
            for name, command in commands.items():
                times[name].append(seconds(*command))
                target.unlink()
        ours, theirs = (statistics.median(values) for values in times.values())
        print(
            f"{kind}  {theirs / ours:5.2f}x  statepack {ours * 1e3:.0f} ms  llama-quantize {theirs * 1e3:.0f} ms"
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
