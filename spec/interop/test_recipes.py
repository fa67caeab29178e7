"""`statepack merge` against mergekit: every feature on tiny models, and every method on SmolLM2."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import transformers
import yaml
from huggingface_hub import snapshot_download
from safetensors.torch import load_file, save_file

import torch_merges

sys.path.append(os.environ["MERGEKIT"])

BASE, TUNED = "HuggingFaceTB/SmolLM2-135M", "HuggingFaceTB/SmolLM2-135M-Instruct"


def statepack(*arguments):
    subprocess.run([os.environ["STATEPACK"], *map(str, arguments)], check=True)


def mergekit(recipe, out):
    from mergekit.scripts.run_yaml import main

    # Writing a model card would ask the hub about every name, those of local folders too.
    flags = ["--quiet", "--no-write-model-card", "--random-seed", "0"]
    flags += [] if "tokenizer" in recipe.read_text() else ["--no-copy-tokenizer"]
    main([str(recipe), str(out), *flags], standalone_mode=False)


def weights(folder):
    return {name: t for file in Path(folder).glob("*.safetensors") for name, t in load_file(file).items()}


def load_whole(folder):
    model, report = transformers.AutoModelForCausalLM.from_pretrained(folder, output_loading_info=True)
    assert not any(report.values()), report
    return model


def merge_both(recipe, folder):
    """Our weights and mergekit's. Transformers must find in our folder exactly what it expects."""
    path = folder / "recipe.yml"
    path.write_text(recipe)
    statepack("merge", path, folder / "ours")
    mergekit(path, folder / "theirs")
    load_whole(folder / "ours")
    return weights(folder / "ours"), weights(folder / "theirs")


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny")
    torch.manual_seed(0)
    sizes = {"vocab_size": 37, "hidden_size": 12, "num_attention_heads": 2, "num_hidden_layers": 5}

    def save(name, config, dtype=torch.float32):
        model = transformers.AutoModelForCausalLM.from_config(config)
        for parameter in model.parameters():
            torch.nn.init.normal_(parameter, std=0.5)
        model.to(dtype).save_pretrained(folder / name, max_shard_size="9KB" if name == "b" else "1GB")

    llama = sizes | {"intermediate_size": 19, "num_key_value_heads": 1}
    for name in "abcdefgh":
        save(name, transformers.LlamaConfig(**llama))
    save("half", transformers.LlamaConfig(**llama), torch.bfloat16)
    for n in "12":
        save("tied" + n, transformers.LlamaConfig(**llama, tie_word_embeddings=True))
        save("gpt" + n, transformers.GPT2Config(**sizes, n_positions=8))
    for name, size in {"tuned1": 0.2, "tuned2": 0.4, "faint1": 2e-4, "faint2": 6e-4}.items():
        model = load_whole(folder / "a")
        for parameter in model.parameters():
            parameter.data += size * (torch.randn_like(parameter) + parameter.data)
        model.save_pretrained(folder / name)
    save("qwen", transformers.Qwen2Config(**llama, use_sliding_window=True, max_window_layers=2))
    return folder


THREE = """
models:
  - {model: b, parameters: {weight: [0.3, 0.9, 0.1]}}
  - {model: c, parameters: {weight: [{filter: mlp, value: -0.4}, {filter: layers.1., value: [1, 2]}]}}
  - {model: d}
"""
SLICES = """
slices:
  - sources:
      - {model: b, layer_range: [2, 5], parameters: {%s}}
      - {model: a, layer_range: [1, 4]}
  - sources: [{model: a, layer_range: [0, 1]}, {model: c, layer_range: [4, 5]}]
    parameters: {%s}
  - base_model: d
    sources: [{model: d, layer_range: [0, 2]}, {model: b, layer_range: [0, 2]}]
base_model: a
"""
MANY = "models: " + str([{"model": name} for name in "bcdefgh"]) + "\nbase_model: a\n"
TWO = "models: [{model: tuned1, parameters: {weight: [1, 3]}}, {model: b, parameters: {weight: 2}}]\n"
TUNED_FROM_A = "models: [{model: tuned1}, {model: tuned2}, {model: b}]\nbase_model: a\n"
FAINT = "models: [{model: faint1}, {model: faint2}]\nbase_model: a\n"
STACK = (
    "slices: [{sources: [{model: %s, layer_range: [0, 3]}]}, {sources: [{model: %s, layer_range: [1, 5]}]}]\n"
)

RECIPES = [
    ("linear", THREE + "parameters: {weight: 0.7}"),
    ("linear", THREE + "base_model: a\nparameters: {weight: 7e-1, normalize: [true, false, true]}"),
    ("linear", MANY + "parameters: {weight: 1}"),
    ("linear", "models: [{model: tied1}, {model: tied2}]\nparameters: {weight: 1}"),
    (
        "linear",
        "models: [{model: tied1}, {model: a}]\nparameters: {weight: [{filter: lm_, value: 2}, {value: 1}]}",
    ),
    ("linear", "models: [{model: half}, {model: a}]\nparameters: {weight: 1}"),
    (
        "slerp",
        "models: [{model: b}]\nbase_model: a\nparameters: {t: [{filter: attn, value: [0, 1]}, {value: 0.3}]}",
    ),
    (
        "slerp",
        SLICES % ("", "t: [0.1, 0.8]")
        + "parameters: {t: [{filter: layers.1., value: 1.2}, {value: [0.5, 0]}]}",
    ),
    ("task_arithmetic", THREE + "base_model: a\nparameters: {weight: 0.7, lambda: [0.5, 1.5]}"),
    ("task_arithmetic", THREE + "base_model: d\nparameters: {weight: 0.7, normalize: true}"),
    (
        "task_arithmetic",
        SLICES % ("weight: {filter: layers.3., value: 3}", "lambda: 2") + "parameters: {weight: [1, 2]}",
    ),
    ("task_arithmetic", "models: [{model: gpt2}]\nbase_model: gpt1\nparameters: {weight: [0.2, 0.9]}"),
    ("ties", THREE + "base_model: a\nparameters: {weight: 0.7, lambda: 0.9, int8_mask: true}"),
    ("ties", MANY + "parameters: {weight: 0.3}"),
    ("dare_ties", THREE + "base_model: tied1\nparameters: {weight: 0.7}"),
    ("dare_linear", THREE + "base_model: a\nparameters: {weight: 0.7, density: [{filter: mlp, value: 0}]}"),
    ("passthrough", STACK % ("a", "b") + "parameters: {scale: [{filter: down_proj, value: [0, 0.7]}]}"),
    ("passthrough", STACK % ("tied1", "tied2")),
    ("passthrough", STACK % ("gpt1", "gpt2")),
    ("model_stock", TUNED_FROM_A),
    ("model_stock", TUNED_FROM_A + "parameters: {filter_wise: true}"),
    ("model_stock", FAINT),
    ("nuslerp", TWO),
    ("nuslerp", TWO + "base_model: a\nparameters: {nuslerp_flatten: false}"),
    ("nuslerp", TWO + "parameters: {nuslerp_flatten: false, nuslerp_row_wise: true}"),
    ("multislerp", THREE + "parameters: {weight: 0.7}"),
    ("multislerp", THREE + "base_model: a\nparameters: {weight: 0.7, normalize_weights: false}"),
    ("karcher", TUNED_FROM_A),
    ("karcher", MANY + "parameters: {max_iter: 1, tol: 1.0e-9}"),
    ("sce", TUNED_FROM_A),
    ("sce", MANY + "parameters: {select_topk: [0.1, 0.9]}"),
    ("sce", FAINT),
    ("nearswap", "models: [{model: b}]\nbase_model: a\nparameters: {t: [0.01, 0.5]}"),
    ("arcee_fusion", "models: [{model: tuned1}]\nbase_model: a"),
    ("breadcrumbs", THREE + "base_model: a\nparameters: {weight: 0.7, density: [0.3, 0.95], gamma: 0.1}"),
    ("breadcrumbs_ties", THREE + "base_model: a\nparameters: {weight: 0.7, density: 0.6, rescale: true}"),
    ("della", THREE + "base_model: a\nparameters: {weight: 0.7, lambda: 1.1}"),
    ("della_linear", THREE + "base_model: a\nparameters: {weight: 0.7}"),
]
# Halves have many equal magnitudes, which the two trim differently.
TRIMMED = [
    ("ties", THREE + "base_model: a\nparameters: {weight: 0.7, density: [0.9, 0.01]}"),
    (
        "ties",
        THREE + "base_model: a\nparameters: {weight: 0.3, density: 0.4, normalize: false, rescale: true}",
    ),
    ("ties", MANY + "parameters: {weight: 0.3, density: 0.5}"),
]
TYPES = ["dtype: bfloat16", "dtype: float16\nout_dtype: float32"]
CASES = [(*recipe, "") for recipe in RECIPES + TRIMMED]
CASES += [(*RECIPES[i], types) for i in (0, 6, 8, 16) for types in TYPES]


@pytest.mark.parametrize(("method", "body", "types"), CASES, ids=[f"{i}-{c[0]}" for i, c in enumerate(CASES)])
def test_tiny_models(tiny, tmp_path, monkeypatch, method, body, types):
    monkeypatch.chdir(tiny)
    ours, theirs = merge_both(f"merge_method: {method}\n{body}\n{types}", tmp_path)
    # mergekit rounds halves after each step, and we round once.
    tolerance = 2**-5 if "bfloat16" in types else 2**-8 if types else 1e-5
    torch.testing.assert_close(ours, theirs, atol=tolerance, rtol=tolerance)
    layers = [
        transformers.AutoConfig.from_pretrained(tmp_path / side).num_hidden_layers
        for side in ("ours", "theirs")
    ]
    assert layers[0] == layers[1]


def test_each_layer_keeps_its_type(tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(tiny)
    (tmp_path / "recipe.yml").write_text("merge_method: passthrough\n" + STACK % ("qwen", "qwen"))
    statepack("merge", tmp_path / "recipe.yml", tmp_path / "out")
    types = json.loads(Path("qwen/config.json").read_text())["layer_types"]
    assert len(set(types)) == 2
    assert load_whole(tmp_path / "out").config.layer_types == types[:3] + types[1:]


@pytest.mark.parametrize("method", ["della", "della_linear"])
def test_della_keeps_each_rank_as_often(tmp_path, method):
    """Every row has the same changes but for a factor, so a column shows the chance of its rank."""
    change = torch.tensor([3.0, -1, 2, 2, 5, -4]) * (1 + torch.rand(30_000, 1))
    for name, values in {"base": 0 * change, "tuned": change}.items():
        save_file({"w": values}, tmp_path / f"{name}.safetensors")
    parameters = {"weight": 0.8, "density": 0.55, "epsilon": 0.35}
    base, tuned = (str(tmp_path / f"{name}.safetensors") for name in ("base", "tuned"))
    recipe = {
        "merge_method": method,
        "base_model": base,
        "models": [{"model": tuned}],
        "parameters": parameters,
    }
    (tmp_path / "recipe.yml").write_text(yaml.safe_dump(recipe))
    statepack("merge", tmp_path / "recipe.yml", tmp_path / "out")
    from mergekit.merge_methods import merge_tensors

    ours = weights(tmp_path / "out")["w"]
    theirs = merge_tensors([0 * change, change], method, parameters=parameters, base_index=0)
    torch.testing.assert_close(*(m.ne(0).float().mean(0) for m in (ours, theirs)), atol=0.02, rtol=0)
    torch.testing.assert_close(ours.abs().sum(), theirs.abs().sum(), atol=0, rtol=1e-4)


@pytest.fixture(scope="module")
def smol():
    """The two models' folders."""
    return [
        snapshot_download(name, allow_patterns=["*.json", "*.txt", "model.safetensors"])
        for name in (BASE, TUNED)
    ]


def merge_smol(smol, folder, method, dtype="float32", **parameters):
    base, tuned = smol
    recipe = {"merge_method": method, "dtype": dtype, "out_dtype": "float32", "parameters": parameters}
    if method == "passthrough":
        ranges = {base: [0, 20], tuned: [14, 30]}
        recipe["slices"] = [{"sources": [{"model": m, "layer_range": r}]} for m, r in ranges.items()]
    else:
        recipe |= {"base_model": base, "models": [{"model": base}, {"model": tuned}]}
    ours, theirs = merge_both(yaml.safe_dump(recipe), folder)
    assert len(transformers.AutoTokenizer.from_pretrained(folder / "ours")) == 49152
    assert sorted(ours) == sorted(theirs)
    for side in ("ours", "theirs"):
        shutil.rmtree(folder / side)
    return ours, theirs


def largest_difference(ours, theirs):
    return max((ours[name] - theirs[name]).abs().max().item() for name in ours)


@pytest.mark.parametrize(
    ("method", "parameters"),
    [("linear", {"weight": [0.3, 0.7]}), ("task_arithmetic", {"weight": [0.3, 0.7]}), ("passthrough", {})],
)
def test_smollm2(smol, tmp_path, method, parameters):
    assert largest_difference(*merge_smol(smol, tmp_path, method, **parameters)) <= 1e-6


def test_smollm2_slerp(smol, tmp_path):
    """mergekit sums its norms in f32, which shows in the largest weights. So the exact arc is the closer judge."""
    ours, theirs = merge_smol(smol, tmp_path, "slerp", t=0.3)
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-4)
    for name, base, change in changes(smol):
        torch.testing.assert_close(ours[name], torch_merges.slerp(base, base + change, 0.3))


def changes(smol):
    base, tuned = (weights(folder) for folder in smol)
    return ((name, base[name].float(), tuned[name].float() - base[name].float()) for name in base)


def test_smollm2_ties(smol, tmp_path):
    ours, theirs = merge_smol(smol, tmp_path, "ties", weight=0.7, density=0.4)
    for name, base, change in changes(smol):
        differs = (ours[name] - theirs[name]).abs() > 1e-6
        if differs.any():
            threshold = change.abs()[theirs[name] != base].min()
            assert (change.abs()[differs] == threshold).all(), name


@pytest.mark.parametrize("method", ["dare_linear", "dare_ties"])
def test_smollm2_dare(smol, tmp_path, method):
    """Each keeps about the same share of the changes, and multiplies those by about the same number."""
    merges = merge_smol(smol, tmp_path, method, weight=0.7, density=0.4)
    for name, base, change in changes(smol):
        if change.numel() > 100_000:
            moved = [(merged[name] - base).abs() for merged in merges]
            shares = [(m.count_nonzero() / change.count_nonzero()).item() for m in moved]
            gains = [(m.sum() / (change.abs() * m.sign()).sum()).item() for m in moved]
            assert shares[0] == pytest.approx(shares[1], abs=0.012), name
            assert gains[0] == pytest.approx(gains[1], rel=0.04), name
            assert moved[0].sum().item() == pytest.approx(moved[1].sum().item(), rel=1e-4), name
