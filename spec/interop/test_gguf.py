"""GGUF files against the `gguf` package: its blocks, its metadata, its reader and its writer."""

import gguf
import numpy as np
import pytest
from gguf import GGMLQuantizationType as Blocks
from gguf import GGUFValueType as Value
from safetensors.numpy import load_file, save_file

from support import LuaError, run_lua

ISAS = ["base", "avx2", "avx512"]  # A processor that lacks one uses the best that it has.

# Where in a block its f16 scales lie.
SCALES = {
    Blocks.Q4_0: [0],
    Blocks.Q4_1: [0, 2],
    Blocks.Q5_0: [0],
    Blocks.Q5_1: [0, 2],
    Blocks.Q8_0: [0],
    Blocks.Q2_K: [80, 82],
    Blocks.Q3_K: [108],
    Blocks.Q4_K: [0, 2],
    Blocks.Q5_K: [0, 2],
    Blocks.Q6_K: [208],
}


def write(path, tensors, fill=lambda writer: None, **options):
    writer = gguf.GGUFWriter(path, "test", **options)
    fill(writer)
    for name, (array, blocks) in tensors.items():
        writer.add_tensor(name, array, raw_dtype=blocks)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def random_blocks(blocks, rows):
    """Any bytes are a block, so these reach every bit of every field. Only the scales are kept finite."""
    rng = np.random.default_rng(blocks.value)
    data = rng.integers(0, 256, (rows * 3, gguf.GGML_QUANT_SIZES[blocks][1]), np.uint8)
    for at in SCALES[blocks]:
        data[:, at + 1] &= np.uint8(0xFB)
    return data.reshape(rows, -1)


def assert_same_bytes(actual, expected, name):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), name
    assert actual.tobytes() == expected.tobytes(), name


@pytest.mark.parametrize("isa", ISAS)
def test_every_block_type_has_the_same_values(isa, tmp_path):
    # Large enough to be read in several pieces.
    tensors = {b.name: (random_blocks(b, 400_001 // gguf.GGML_QUANT_SIZES[b][0]), b) for b in SCALES}
    run_lua(
        """local folder = ...
        local whole = sp.load(folder .. "/in.gguf")
        whole:save(folder .. "/out.safetensors")
        assert(sp.load(folder .. "/in.gguf", { dtype = "bf16" }) == whole:to "bf16")""",
        write(tmp_path / "in.gguf", tensors).parent,
        env={"STATEPACK_ISA": isa},
    )
    loaded = load_file(tmp_path / "out.safetensors")
    for name, (data, blocks) in tensors.items():
        assert_same_bytes(loaded[name], gguf.dequantize(data, blocks), name)


def awkward_weights():
    rng = np.random.default_rng(0)
    normal = rng.standard_normal((2501, 960), np.float32)
    return {
        "normal": normal,
        "bf16": (normal.view(np.uint32) & 0xFFFF0000).view(np.float32),  # full of ties in rounding
        "f16": normal[:301].astype(np.float16),
        "ties": rng.integers(-4, 5, (33, 3, 64)).astype(np.float32),  # the extreme value, with both signs
        "halves": np.append(np.arange(-15, 16) + 0.5, 127).astype(np.float32).reshape(1, 32),
        "zeros": np.array([[0.0] * 32, [-0.0] * 32], np.float32),
        "scales": normal[:30, :32] * np.logspace(-25, 4, 30, dtype=np.float32)[:, None],
    }


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize("blocks", [Blocks.Q8_0, Blocks.Q4_0], ids=lambda b: b.name)
def test_quantizing_gives_the_same_bytes(blocks, isa, tmp_path):
    weights = awkward_weights()
    save_file(weights, tmp_path / "in.safetensors")
    run_lua(
        """local folder, quantize = ...
        local state = sp.load(folder .. "/in.safetensors")
        state = state:flatMap(function(x, name) return name == "bf16" and x:to "bf16" or x end)
        state = state:push(state:get("normal"):narrow(1, 2, 96):transpose(1, 2), "strided")
        state:save(folder .. "/out.gguf", { quantize = quantize })""",
        tmp_path,
        blocks.name.lower(),
        env={"STATEPACK_ISA": isa},
    )
    weights["strided"] = weights["normal"][1:97].T.copy()
    tensors = gguf.GGUFReader(tmp_path / "out.gguf").tensors
    assert {t.name for t in tensors} == set(weights)
    for t in tensors:
        assert t.tensor_type == blocks
        assert_same_bytes(t.data, gguf.quantize(weights[t.name].astype(np.float32), blocks), t.name)


def add_every_type(writer):
    scalars = {
        Value.UINT8: 200,
        Value.INT8: -100,
        Value.UINT16: 60000,
        Value.INT16: -30000,
        Value.UINT32: 2**32 - 1,
        Value.INT32: 7,
        Value.UINT64: 2**64 - 59,
        Value.INT64: -(2**63) + 1,
        Value.FLOAT32: 10000.0,
        Value.FLOAT64: 0.1,
        Value.BOOL: True,
        Value.STRING: "naïve\0text",
    }
    for kind, value in scalars.items():
        writer.add_key_value(f"one.{kind.name}", value, kind)
        item = 5 if kind in (Value.UINT64, Value.INT64) else value
        writer.add_key_value(f"list.{kind.name}", [item, item], Value.ARRAY, sub_type=kind)
    writer.add_custom_alignment(64)


def fields(reader):
    return {name: (f.types, [p.tobytes() for p in f.parts]) for name, f in reader.fields.items()}


@pytest.mark.parametrize(
    "copy",
    [
        "local state, metadata = sp.load(from) state:save(to, { metadata = metadata })",
        "sp.stream({ from }, to, function(x) return x end)",
        "sp.transform(from, to, function(x) return x end)",
    ],
)
def test_a_copy_keeps_every_type(copy, tmp_path):
    kinds = (np.float64, np.float32, np.float16, np.int64, np.int32, np.int16, np.int8)
    tensors = {kind.__name__: (np.arange(30).astype(kind).reshape(2, 3, 5), None) for kind in kinds}
    tensors["bf16"] = (gguf.quantize(np.arange(7, dtype=np.float32), Blocks.BF16), Blocks.BF16)
    write(tmp_path / "in.gguf", tensors, add_every_type)
    run_lua(
        f"local from, to = ... {copy} assert(sp.load(to):get('int8'):get(2, 1, 4) == 18)",
        tmp_path / "in.gguf",
        tmp_path / "out.gguf",
    )
    theirs, ours = (gguf.GGUFReader(tmp_path / name) for name in ("in.gguf", "out.gguf"))
    assert fields(ours) == fields(theirs)
    for a, b in zip(ours.tensors, theirs.tensors, strict=True):
        assert (a.name, a.tensor_type, a.data_offset) == (b.name, b.tensor_type, b.data_offset)
        assert_same_bytes(a.data, b.data, a.name)


def test_a_split_model_loads_whole(tmp_path):
    tensors = {f"t{i}": (np.full((2, 3), i, np.float32), None) for i in range(5)}
    write(tmp_path / "m.gguf", tensors, split_max_tensors=2, small_first_shard=True)
    script = """local state, metadata = sp.load(...)
        print(#state, state:toVector():sum(), metadata["general.architecture"], metadata["split.count"])"""
    count, total, *rest = run_lua(script, tmp_path / "m-00001-of-00004.gguf").split()
    assert (int(count), float(total), rest) == (5, 60, ["test", "nil"])


def test_other_blocks_are_refused_by_name(tmp_path):
    tensors = {"w": (np.ones(3, np.float32), None), "iq": (np.zeros((2, 136), np.uint8), Blocks.IQ4_XS)}
    path = write(tmp_path / "m.gguf", tensors)
    with pytest.raises(LuaError, match='"iq" is of type IQ4_XS'):
        run_lua("sp.load(...)", path)
    assert run_lua('print(#sp.load(..., { only = "w" }))', path) == "1\n"
