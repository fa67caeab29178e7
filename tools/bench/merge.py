"""Times the `statepack` command from start to end. Run it with `make bench-merge [ARGS="ls ties ..."]`.

METHOD  a recipe on SmolLM2-135M and its -Instruct in float32, against mergekit; the default is every method
        (one that needs two fine-tunes also gets a DARE of the -Instruct)
large   four of ours on models with ten times as many values; needs 11 GB free in the temporary folder
ls      `statepack ls` on GPT-2, against Python's importing safetensors.numpy
"""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import yaml
from huggingface_hub import snapshot_download

MODELS = ["HuggingFaceTB/SmolLM2-135M", "HuggingFaceTB/SmolLM2-135M-Instruct"]
PARAMETERS = {
    "linear": {"weight": 0.5},
    "slerp": {"t": 0.5},
    "task_arithmetic": {"weight": 0.5},
    "ties": {"weight": 0.5, "density": 0.5},
    "dare_linear": {"weight": 0.5, "density": 0.5},
    "dare_ties": {"weight": 0.5, "density": 0.5},
    "passthrough": {},
    "nuslerp": {"weight": 0.5},
    "multislerp": {"weight": 0.5},
    "karcher": {},
    "model_stock": {},
    "della": {"weight": 0.5, "density": 0.5},
    "della_linear": {"weight": 0.5, "density": 0.5},
    "breadcrumbs": {"weight": 0.5, "density": 0.5},
    "breadcrumbs_ties": {"weight": 0.5, "density": 0.5},
    "sce": {"select_topk": 0.5},
    "nearswap": {"t": 0.001},
    "arcee_fusion": {},
}
NEED_TWO_TUNED = {"model_stock", "sce"}
OUR_ROUNDS, MERGEKIT_ROUNDS = 5, 1
STATEPACK = os.environ["STATEPACK"]
MERGEKIT = [sys.executable, "-m", "mergekit.scripts.run_yaml", "--quiet", "--no-write-model-card"]
ENVIRONMENT = os.environ | {"PYTHONPATH": os.environ["MERGEKIT"], "HF_HUB_OFFLINE": "1"}


def measure(*command):
    """The seconds and the peak resident megabytes of one run."""
    start = time.perf_counter()
    process = subprocess.Popen(command, env=ENVIRONMENT, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        sys.exit(f"failed: {command}")
    return time.perf_counter() - start, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def medians(command, rounds, out=None):
    """Of so many runs. `out` is removed after each."""
    runs = []
    for _ in range(rounds):
        runs.append(measure(*command))
        if out:
            shutil.rmtree(out)
    return [statistics.median(column) for column in zip(*runs)]


def download():
    return [
        snapshot_download(name, allow_patterns=["*.json", "*.txt", "model.safetensors"]) for name in MODELS
    ]


def stack(slices):
    sources = [{"sources": [{"model": model, "layer_range": layers}]} for model, layers in slices]
    return {"merge_method": "passthrough", "slices": sources}


def write_recipe(folder, method, base, tuned):
    recipe = {"merge_method": method, "base_model": base, "models": [{"model": base}, {"model": tuned}]}
    if method in ("nuslerp", "multislerp"):
        del recipe["base_model"]
    elif method in NEED_TWO_TUNED:
        second = recipe | {"merge_method": "dare_linear", "parameters": PARAMETERS["dare_linear"]}
        (folder / "second.yml").write_text(yaml.safe_dump(second))
        measure(STATEPACK, "merge", folder / "second.yml", folder / "second")
        recipe["models"].append({"model": str(folder / "second")})
    elif method == "passthrough":
        recipe = stack([(base, [0, 20]), (tuned, [10, 30])])
    (folder / "recipe.yml").write_text(
        yaml.safe_dump(recipe | {"dtype": "float32", "parameters": PARAMETERS[method]})
    )
    return folder / "recipe.yml"


def compare(folder, method):
    arguments = write_recipe(folder, method, *download()), folder / "out"
    ours = medians([STATEPACK, "merge", *arguments], OUR_ROUNDS, folder / "out")
    theirs = medians([*MERGEKIT, *arguments], MERGEKIT_ROUNDS, folder / "out")
    print(
        f"{method:16} statepack {ours[0]:5.2f} s {ours[1]:4.0f} MB   mergekit {theirs[0]:5.1f} s {theirs[1]:5.0f} MB"
        f"   {theirs[0] / ours[0]:4.1f} times as fast, in {ours[1] / theirs[1]:.2f} of the memory",
        flush=True,
    )


def large(folder):
    """Memory should follow the largest entry, and so be what it is for the small models."""
    grown = [str(folder / "base"), str(folder / "tuned")]
    for model, path in zip(download(), grown):
        # Thirteen copies of the layers, with one embedding, have ten times the values.
        (folder / "grow.yml").write_text(yaml.safe_dump(stack([(model, [0, 30]) for _ in range(13)])))
        measure(STATEPACK, "merge", folder / "grow.yml", path)
    for method in ("ties", "della", "karcher", "arcee_fusion"):
        arguments = write_recipe(folder, method, *grown), folder / "large"
        seconds, megabytes = medians([STATEPACK, "merge", *arguments], 1, folder / "large")
        print(f"{method}, 1.4G values: statepack {seconds:.1f} s {megabytes:.0f} MB", flush=True)


def ls(_):
    snapshot_download("openai-community/gpt2", allow_patterns=["model.safetensors", "config.json"])
    commands = [
        [STATEPACK, "ls", "openai-community/gpt2"],
        [sys.executable, "-c", "import safetensors.numpy"],
    ]
    ours, theirs = (medians(command, 11) for command in commands)
    print(f"statepack ls {ours[0] * 1000:.0f} ms   import safetensors.numpy {theirs[0] * 1000:.0f} ms")


for name in sys.argv[1:] or [*PARAMETERS, "large", "ls"]:
    with tempfile.TemporaryDirectory() as scratch:
        if name in PARAMETERS:
            compare(Path(scratch), name)
        else:
            {"large": large, "ls": ls}[name](Path(scratch))
