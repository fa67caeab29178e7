"""ONNX initializers, against the onnx package."""

import numpy as np
import onnx
import pytest
import torch
from huggingface_hub import hf_hub_download
from onnx import TensorProto, helper, numpy_helper

from support import assert_same_bits, run_lua

TYPES = (
    "FLOAT UINT8 INT8 UINT16 INT16 INT32 INT64 BOOL FLOAT16 DOUBLE UINT32 UINT64 COMPLEX64 BFLOAT16 "
    "FLOAT8E4M3FN FLOAT8E4M3FNUZ FLOAT8E5M2 FLOAT8E5M2FNUZ FLOAT8E8M0"
).split()


def as_tensor(initializer):
    array = numpy_helper.to_array(initializer)
    dtype = getattr(torch, array.dtype.name)
    if array.size == 0:
        return torch.empty(array.shape, dtype=dtype)
    return torch.frombuffer(bytearray(array.tobytes()), dtype=dtype).reshape(array.shape)


def check(path, out):
    run_lua(
        """local state = sp.load(arg[1])
        assert(state == sp.load(arg[1], { mmap = true }) and state:layout() == sp.inspect(arg[1]))
        state:save(arg[2])""",
        path,
        out,
    )
    ours = torch.load(out, weights_only=True)
    theirs = {initializer.name: as_tensor(initializer) for initializer in onnx.load(path).graph.initializer}
    assert list(ours) == list(theirs)
    assert_same_bits(ours, theirs)


def every_type(raw):
    generator, initializers = np.random.default_rng(0), []
    for name in TYPES:
        number = getattr(TensorProto, name)
        for shape in [(1,) if "M0" in name else (), (0, 3), (37, 11)]:  # onnx fails on a scalar of E8M0.
            values = generator.integers(1 if "U" in name or "M0" in name else -100, 100, shape)
            array = np.asarray(values).astype(helper.tensor_dtype_to_np_dtype(number))
            initializers.append(
                helper.make_tensor(f"{name}.{len(shape)}.{array.size}", number, shape, array, raw)
            )
    return helper.make_model(helper.make_graph([], "graph", [], [], initializers))


@pytest.mark.parametrize("where", ["lists", "raw", "one file", "a file each"])
def test_every_type_wherever_its_values_lie(tmp_path, where):
    onnx.save(
        every_type(raw=where != "lists"),
        tmp_path / "a.onnx",
        save_as_external_data="file" in where,
        all_tensors_to_one_file=where == "one file",
        size_threshold=0,
    )
    check(tmp_path / "a.onnx", tmp_path / "a.pt")


def test_a_real_model(tmp_path):
    check(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), tmp_path / "a.pt")
