"""safetensors, shards and streams, against the reference reader and writer and transformers."""

import json
import shutil
import struct

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from support import GPT2, assert_same_bits, model_path, run_lua

TYPES = (
    "float64 float32 float16 bfloat16 int64 int32 int16 int8 uint8 bool uint16 uint32 uint64 "
    "float8_e4m3fn float8_e5m2 float8_e8m0fnu float8_e4m3fnuz float8_e5m2fnuz complex64"
).split()
COPY = "local from, to = ...; local s, m = sp.load(from); s:save(to, { metadata = m })"


def every_type():
    """Random bits of each type, in sizes that leave later entries unaligned unless they are moved."""
    generator = torch.Generator().manual_seed(1)
    tensors = {}
    for name in TYPES:
        dtype = getattr(torch, name)
        for shape in [(), (0, 3), (3, 5), (1, 7, 1)]:
            size = torch.Size(shape).numel() * dtype.itemsize
            bits = torch.randint(
                2 if name == "bool" else 256, (size,), dtype=torch.uint8, generator=generator
            )
            tensors[f"{name}.{len(shape)}"] = (
                bits.view(dtype).reshape(shape) if size else torch.empty(shape, dtype=dtype)
            )
    return tensors


def header_of(path):
    with open(path, "rb") as file:
        (length,) = struct.unpack("<Q", file.read(8))
        return length, json.loads(file.read(length))


def test_every_type_survives_and_is_aligned(tmp_path):
    tensors, metadata = every_type(), {"note": 'a "b"\n\\ é 😀 \0', "format": "flax"}
    save_file(tensors, tmp_path / "theirs.safetensors", metadata)
    run_lua(COPY, tmp_path / "theirs.safetensors", tmp_path / "ours.safetensors")
    assert_same_bits(load_file(tmp_path / "ours.safetensors"), tensors)
    with safe_open(tmp_path / "ours.safetensors", "pt") as file:
        assert file.metadata() == metadata

    run_lua(
        """local s, list = sp.load(arg[1]), {}
        for i = #s, 1, -1 do list[#list + 1] = { s:names()[i], s[i] } end
        sp.State(list):save(arg[2])""",
        tmp_path / "theirs.safetensors",
        tmp_path / "reversed.safetensors",
    )
    assert_same_bits(load_file(tmp_path / "reversed.safetensors"), tensors)
    length, header = header_of(tmp_path / "reversed.safetensors")
    assert header.pop("__metadata__") == {"format": "pt"}
    for name, entry in header.items():
        assert (8 + length + entry["data_offsets"][0]) % tensors[name].itemsize == 0, name


@pytest.mark.parametrize("shard_size", [200, 10**9])
def test_the_reference_reads_a_stream(tmp_path, shard_size):
    tensors = every_type()
    save_file(tensors, tmp_path / "in.safetensors")
    (tmp_path / "out").mkdir()
    run_lua(
        """sp.stream({ arg[1] }, arg[2], function(x) return x:dtype() == "i8" and x:to "f64" or x end,
                  { maxShardSize = tonumber(arg[3]) })""",
        tmp_path / "in.safetensors",
        tmp_path / "out/model.safetensors",
        shard_size,
    )
    found = {
        name: t for path in (tmp_path / "out").glob("*.safetensors") for name, t in load_file(path).items()
    }
    assert_same_bits(found, {name: t.double() if t.dtype == torch.int8 else t for name, t in tensors.items()})


def test_an_unnamed_state_survives_the_reference_writer(tmp_path):
    make = "local list = {} for i = 1, 12 do list[i] = sp.full({ 1 }, i) end local s = sp.State(list) "
    path = tmp_path / "unnamed.safetensors"
    run_lua(make + "s:save(arg[1])", path)
    with safe_open(path, "pt") as file:
        save_file(load_file(path), tmp_path / "sorted.safetensors", file.metadata())
    run_lua(make + "assert(sp.load(arg[1]) == s)", tmp_path / "sorted.safetensors")


def test_transformers_loads_our_shards(tmp_path):
    from transformers import GPT2LMHeadModel

    original = model_path(GPT2).parent
    shutil.copy(original / "config.json", tmp_path)
    run_lua(
        'sp.load(arg[1]):save(arg[2], { maxShardSize = "200MB" })', original, tmp_path / "model.safetensors"
    )
    assert len(list(tmp_path.glob("model-0000?-of-0000?.safetensors"))) >= 3
    tokens = torch.tensor([[464, 3139, 286, 4881, 318]])
    with torch.no_grad():
        ours, theirs = (GPT2LMHeadModel.from_pretrained(path)(tokens).logits for path in (tmp_path, original))
    assert torch.equal(ours, theirs)


def test_a_model_loads_from_its_folder_in_the_cache():
    file = model_path(GPT2)
    run_lua(
        "for i = 2, 3 do assert(sp.inspect(arg[i]) == sp.inspect(arg[1])) end",
        file,
        file.parent,
        file.parents[2],
    )


@pytest.mark.parametrize("safe", [True, False])
def test_we_load_the_hub_librarys_shards(tmp_path, safe):
    from huggingface_hub import save_torch_state_dict

    tensors = {f"layer.{i}": torch.randn(10, 10 + i) for i in range(12)}
    (tmp_path / "model").mkdir()
    save_torch_state_dict(dict(tensors), tmp_path / "model", max_shard_size=2000, safe_serialization=safe)
    assert len(list((tmp_path / "model").iterdir())) > 3
    run_lua(COPY, tmp_path / "model", tmp_path / "one.safetensors")
    assert_same_bits(load_file(tmp_path / "one.safetensors"), tensors)
