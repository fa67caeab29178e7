"""Measures loading, saving, inspecting and streaming. Run it with `make bench-files [ARGS="gpt2 entries"]`.

gpt2     load and save against Python's safetensors, both into owned memory and both without fsync
entries  how time grows with the number of entries
stream   peak memory of blending two 4 GB checkpoints; needs 12 GB free in the temporary folder
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path

from timing import Lua

ROUNDS = 5


def seconds(f, *args):
    start = time.perf_counter()
    result = f(*args)
    elapsed = time.perf_counter() - start
    del result
    return elapsed


def gpt2(folder):
    from huggingface_hub import hf_hub_download
    from safetensors import numpy, torch

    path, out = hf_hub_download("openai-community/gpt2", "model.safetensors"), folder / "out.safetensors"
    arrays = numpy.load_file(path)
    tensors = {name: tensor.clone() for name, tensor in torch.load_file(path).items()}
    times = {}

    def measure(name, f, *args):
        times.setdefault(name, []).append(seconds(f, *args))
        out.unlink(missing_ok=True)

    for _ in range(ROUNDS):
        lua = Lua()  # A new one each time, so that the load gets no memory from our cache.
        lua.ask(f"path, out = [[{path}]], [[{out}]]")
        measure("load: statepack", lua.ask, "state = sp.load(path)")
        measure("load: safetensors.numpy", numpy.load_file, path)
        measure(
            "load: safetensors.torch, cloned", lambda: [t.clone() for t in torch.load_file(path).values()]
        )
        measure("save: statepack", lua.ask, "state:save(out)")
        measure("save: safetensors.numpy", numpy.save_file, arrays, out)
        measure("save: safetensors.torch", torch.save_file, tensors, out)
        measure("inspect: statepack, 100 times", lua.ask, "for _ = 1, 100 do sp.inspect(path) end")
        lua.close()
    for name, values in times.items():
        print(f"{name:34} {1000 * statistics.median(values):7.1f} ms")


def entries(folder):
    lua = Lua()
    print("entries     save     load    match   stream  (microseconds for each entry)")
    for count in (10_000, 30_000, 100_000):
        lua.ask(f"""path = [[{folder}/many.safetensors]]
            local up, down, one = {{}}, {{}}, sp.ones {{ 4 }}
            for i = 1, {count} do up[i] = {{ "layer." .. i, one }}; down[{count} + 1 - i] = up[i] end
            state, reversed = sp.State(up), sp.State(down)""")
        steps = (
            "state:save(path)",
            "state = sp.load(path)",
            "state:add(reversed)",
            "sp.stream({ path }, path, function(x) return -x end)",
        )
        print(f"{count:7}", *(f"{1e6 * seconds(lua.ask, step) / count:8.2f}" for step in steps))
    lua.close()


def stream(folder):
    lua = Lua()
    lua.ask(f"""for value, name in ipairs {{ "a", "b" }} do
          local list = {{}}
          for i = 1, 32 do list[i] = {{ "layer." .. i, sp.full({{ 8192 }}, value + i):expand {{ 4096, 8192 }} }} end
          sp.State(list):save([[{folder}/]] .. name)
        end""")
    blend = f"sp.stream({{ [[{folder}/a]], [[{folder}/b]] }}, [[{folder}/out]], function(x, y) return 0.5 * x + 0.5 * y end)"
    elapsed = seconds(lua.ask, blend)
    lua.ask(f"""local last = sp.load([[{folder}/out]], {{ only = "32" }})[1]
        assert(last:min() == 33.5 and last:max() == 33.5)""")
    size = (folder / "a").stat().st_size
    print(
        f"stream: two files of {size / 1e9:.2f} GB in {elapsed:.1f} s, peak resident memory {lua.close() / 1e6:.0f} MB"
    )


if __name__ == "__main__":
    # A child's peak counts the memory of its parent, so the stream goes before PyTorch is imported.
    for part in (stream, entries, gpt2):
        if part.__name__ in sys.argv or len(sys.argv) == 1:
            with tempfile.TemporaryDirectory() as scratch:
                part(Path(scratch))
