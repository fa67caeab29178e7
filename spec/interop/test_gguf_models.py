"""llama.cpp runs what we make of tiny, random GGUF models, and computes what it did for the original."""

import os
import subprocess
import tempfile
from pathlib import Path

import gguf
import numpy as np
import pytest

from support import ROOT, llama, run_lua

WIDTH, HIDDEN, LAYERS = 64, 96, 3
BYTES = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "▁a", "▁tiny", "▁model", "▁runs"]
SQUARE, VECTOR = (WIDTH, WIDTH), (WIDTH,)
ATTENTION = {f"attn_{part}.weight": SQUARE for part in ("q", "k", "v", "output")}
NORMS = {"attn_norm.weight": VECTOR, "ffn_norm.weight": VECTOR}


def gated(suffix="", *experts):
    up, down = (*experts, HIDDEN, WIDTH), (*experts, WIDTH, HIDDEN)
    return {f"ffn_{part}{suffix}.weight": shape for part, shape in (("gate", up), ("up", up), ("down", down))}


def norm(name):
    return {f"{name}.weight": VECTOR, f"{name}.bias": VECTOR}


# By name: the architecture, its keys, the entries outside the layers, and those of each layer.
MODELS = {
    "llama": ("llama", {}, {"output_norm.weight": VECTOR}, ATTENTION | NORMS | gated()),
    "experts": (
        "llama",
        {"expert_count": 4, "expert_used_count": 4},
        {"output_norm.weight": VECTOR},
        ATTENTION | NORMS | gated("_exps", 4) | {"ffn_gate_inp.weight": (4, WIDTH)},
    ),
    "bert": (
        "bert",
        {"attention.causal": False},
        {"token_types.weight": (2, WIDTH), "position_embd.weight": (512, WIDTH)} | norm("token_embd_norm"),
        ATTENTION
        | {name.replace("weight", "bias"): VECTOR for name in ATTENTION}
        | {"ffn_up.weight": (HIDDEN, WIDTH), "ffn_up.bias": (HIDDEN,)}
        | {"ffn_down.weight": (WIDTH, HIDDEN), "ffn_down.bias": VECTOR}
        | norm("attn_output_norm")
        | norm("layer_output_norm"),
    ),
    "mamba": (
        "mamba",
        {"ssm.conv_kernel": 4, "ssm.inner_size": 128, "ssm.state_size": 32, "ssm.time_step_rank": 32},
        {"output_norm.weight": VECTOR},
        {"attn_norm.weight": VECTOR, "ssm_in.weight": (256, WIDTH), "ssm_out.weight": (WIDTH, 128)}
        | {"ssm_conv1d.weight": (128, 4), "ssm_conv1d.bias": (128,), "ssm_x.weight": (96, 128)}
        | {"ssm_dt.weight": (128, 32), "ssm_dt.bias": (128,), "ssm_a": (128, 32), "ssm_d": (128,)},
    ),
}


def write_model(path, name, more=None):
    architecture, keys, outside, layer = MODELS[name]
    writer = gguf.GGUFWriter(path, architecture)
    sizes = {
        "context_length": 512,
        "embedding_length": WIDTH,
        "block_count": LAYERS,
        "attention.head_count": 2,
    }
    for key, value in (sizes | keys).items():
        writer.add_key_value(
            f"{architecture}.{key}",
            value,
            gguf.GGUFValueType.BOOL if value is False else gguf.GGUFValueType.UINT32,
        )
    writer.add_feed_forward_length([HIDDEN] * LAYERS)
    writer.add_layer_norm_eps(1e-5)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_file_type(gguf.LlamaFileType.ALL_F32)
    tokens = WORDS if name == "bert" else BYTES
    writer.add_tokenizer_model("bert" if name == "bert" else "llama")
    writer.add_token_list(tokens)
    if name == "bert":
        writer.add_token_type_count(2)
        for key, token in {"unknown": 1, "bos": 2, "seperator": 3, "mask": 4}.items():
            writer.add_uint32(f"tokenizer.ggml.{key}_token_id", token)

    shapes = {"token_embd.weight": (len(tokens), WIDTH)} | outside | (more or {})
    shapes |= {f"blk.{i}.{entry}": shape for i in range(LAYERS) for entry, shape in layer.items()}
    rng = np.random.default_rng(0)
    for entry, shape in shapes.items():
        values = 0.1 * rng.standard_normal(shape, np.float32)
        writer.add_tensor(entry, values + entry.endswith("norm.weight") - entry.endswith("ssm_a"))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def convert(source, target, *options):
    subprocess.run(
        [os.environ["LUA"], "tools/statepack", "convert", source, target, *options], cwd=ROOT, check=True
    )
    return target


def embedding(path):
    """From a file, since llama.cpp's programs may exit before all that they print is out."""
    with tempfile.TemporaryDirectory() as folder:
        options = ["--embedding", "--pooling", "mean", "--save-logits", "--logits-output-dir", folder]
        llama(
            "llama-debug", "-m", path, "-p", "a tiny model runs", "--no-warmup", "-c", 512, "-t", 1, *options
        )
        vector = np.fromfile(next(Path(folder).glob("*-embeddings.bin")), np.float32)
    assert vector.shape == VECTOR
    return vector / np.linalg.norm(vector)


def stored(path):
    return {t.name: (t.tensor_type.name, t.data.tobytes()) for t in gguf.GGUFReader(path).tensors}


def header(path, key):
    return gguf.GGUFReader(path).fields[key].contents()


@pytest.mark.parametrize("name", MODELS)
def test_the_command_gives_what_llama_quantize_does(name, tmp_path):
    source = write_model(tmp_path / "f32.gguf", name)
    expected = embedding(source)
    for flag, kind in [
        ("--dtype", "f16"),
        ("--dtype", "bf16"),
        ("--quantize", "q8_0"),
        ("--quantize", "q4_0"),
    ]:
        ours, theirs = convert(source, tmp_path / "ours.gguf", flag, kind), tmp_path / "theirs.gguf"
        llama("llama-quantize", "--pure", source, theirs, kind, 1)
        assert stored(ours) == stored(theirs)
        assert header(ours, "general.file_type") == header(theirs, "general.file_type")
        assert embedding(ours) @ expected > (0.9 if kind == "q4_0" else 0.999)
    assert header(ours, "general.quantization_version") == gguf.GGML_QUANT_VERSION


@pytest.mark.parametrize("name", MODELS)
def test_a_model_saved_from_halves_runs(name, tmp_path):
    source = write_model(tmp_path / "f32.gguf", name)
    script = """local source, folder = ...
        local state, metadata = sp.load(source, { dtype = "f16" })
        state:save(folder .. "/half.gguf", { metadata = metadata })
        sp.transform(source, folder .. "/q8.gguf", function(x) return x:to "bf16" end, { quantize = "q8_0" })"""
    run_lua(script, source, tmp_path)
    expected = embedding(source)
    for result, file_type in {"half.gguf": "MOSTLY_F16", "q8.gguf": "MOSTLY_Q8_0"}.items():
        assert embedding(tmp_path / result) @ expected > 0.999
        assert header(tmp_path / result, "general.file_type") == gguf.LlamaFileType[file_type]


def test_every_name_that_llama_quantize_spares_is_spared(tmp_path):
    """The entries are those of all architectures, so this file is no model."""
    names = {name.format(bid=0) + ".weight" for name in gguf.TENSOR_NAMES.values()}
    own = {f"blk.0.{entry}" for entry in MODELS["bert"][3]}
    shapes = MODELS["bert"][2].keys() | own | {"token_embd.weight"}
    source = write_model(tmp_path / "f32.gguf", "bert", dict.fromkeys(names - shapes, (2, 32)))
    llama("llama-quantize", "--pure", source, tmp_path / "theirs.gguf", "q8_0", 1)
    ours = stored(convert(source, tmp_path / "ours.gguf", "--quantize", "q8_0"))
    assert [name for name, theirs in stored(tmp_path / "theirs.gguf").items() if ours[name] != theirs] == []


@pytest.mark.parametrize("kind", ["Q4_K_M", "IQ4_NL", "Q4_0"])
def test_a_split_model_is_joined_with_its_blocks_as_stored(kind, tmp_path):
    whole = tmp_path / "whole.gguf"
    llama("llama-quantize", write_model(tmp_path / "f32.gguf", "llama"), whole, kind, 1)
    llama("llama-gguf-split", "--split-max-tensors", 10, whole, tmp_path / "m")
    joined = convert(
        tmp_path / "m-00001-of-00003.gguf", tmp_path / "joined.gguf", "--set", "general.name", "7"
    )
    assert stored(joined) == stored(whole)
    assert header(joined, "general.file_type") == gguf.LlamaFileType[f"MOSTLY_{kind}"]
    assert np.array_equal(embedding(joined), embedding(whole))


def test_a_pruned_model_runs(tmp_path):
    source, theirs = write_model(tmp_path / "f32.gguf", "llama"), tmp_path / "theirs.gguf"
    options = [
        "--drop",
        "^blk%.1%.",
        "--rename",
        "^blk%.2%.",
        "blk.1.",
        "--set",
        "llama.rope.freq_base",
        "10000",
    ]
    ours = convert(source, tmp_path / "ours.gguf", *options)
    script = """local state, metadata = sp.load(arg[1])
        local function silence(x, name) return name:find "^blk%.1%." and x * 0 or x end
        state:map(silence):save(arg[2], { metadata = metadata })"""
    run_lua(script, source, theirs)
    assert np.allclose(embedding(ours), embedding(theirs), atol=1e-6)
    assert header(ours, "llama.block_count") == LAYERS - 1
