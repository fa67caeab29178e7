"""sp.onnx against ONNX's own node tests, and against ONNX Runtime on whole models."""

import re
import warnings

import torch  # isort: skip (first, or ONNX Runtime loads a libstdc++ that is too old for it)
import numpy as np
import onnx
import onnxruntime
import pytest
from huggingface_hub import hf_hub_download
from onnx import helper, numpy_helper
from onnx.backend.test.case.node import collect_testcases
from safetensors.numpy import load_file, save_file

from onnx_nets import NETS, export
from support import ROOT, run_lua

# Each job is a model and a file of inputs. Its outputs go beside those, or else its error is printed.
RUNNER = r"""
local model, compiled, loaded
for line in io.lines(arg[1]) do
  local path, inputs = line:match "(.*)\t(.*)"
  local succeeded, problem = pcall(function()
    if path ~= loaded then
      model = sp.onnx.load(path)
      compiled, loaded = sp.compile(model.forward), path
    end
    local given, arguments = sp.load(inputs), {}
    for i, input in ipairs(model.inputs) do arguments[i] = given:get(input.name) end
    local function run(forward)
      arguments[#model.inputs + 1] = sp.rng(1)
      return sp.State { forward(model.weights, table.unpack(arguments)) }
    end
    local outputs = run(model.forward)
    local traced, again = pcall(run, compiled)
    assert(traced or arg[2] == "lenient" and again:find "as a Lua number or list", again)
    assert(not traced or again == outputs, "compiling changes the bits")
    outputs:save(inputs .. ".out")
  end)
  print(succeeded and "ok" or (problem:gsub("\n", " ")))
end
"""
TYPES = {"float64", "float32", "float16", "int64", "int32", "int16", "int8", "uint8", "bool"}


def run(jobs, folder, inputs_decide_shapes=False):
    """For each pair of a path and a dictionary of inputs, the list of outputs or the error's text."""
    for i, (_, inputs) in enumerate(jobs):
        save_file({name: np.array(x, order="C") for name, x in inputs.items()}, folder / str(i))
    (folder / "jobs").write_text("".join(f"{path}\t{folder}/{i}\n" for i, (path, _) in enumerate(jobs)))
    answers = run_lua(RUNNER, folder / "jobs", "lenient" if inputs_decide_shapes else "").splitlines()
    assert len(answers) == len(jobs)

    def outputs(i):
        saved = load_file(folder / f"{i}.out")
        return [saved[f"arr_{n}"] for n in range(len(saved))]

    return [outputs(i) if answer == "ok" else answer for i, answer in enumerate(answers)]


def agree(outputs, expected, atol=1e-5, drawn=False):
    def same(got, want):
        slack = {"rtol": 4e-3, "atol": 1e-3} if want.dtype == np.float16 else {"rtol": 1e-3, "atol": atol}
        return (got.shape, got.dtype) == (want.shape, want.dtype) and (
            drawn or np.allclose(got, want, equal_nan=True, **slack)
        )

    return len(outputs) == len(expected) and all(map(same, outputs, expected))


def assert_as_onnx_runtime(jobs, folder):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # Or each session keeps threads that spin.
    sessions = {path: onnxruntime.InferenceSession(path, options) for path in {path for path, _ in jobs}}
    for (path, inputs), outputs in zip(jobs, run(jobs, folder)):
        assert not isinstance(outputs, str), f"{path}: {outputs}"
        assert agree(outputs, sessions[path].run(None, inputs), atol=1e-4), path


def operators_of(graph):
    for node in graph.node:
        yield f"{node.domain}.{node.op_type}" if node.domain else node.op_type
        for attribute in node.attribute:
            yield from operators_of(attribute.g)


def documented_operators():
    table = (ROOT / "docs/reference/onnx.md").read_text().split("|---|---|---|")[1]
    return {name for row in table.strip().splitlines() for name in row.split("|")[2].split()}


def test_the_manual_lists_every_operator():
    names = run_lua('for name in pairs(require "statepack.onnx.operators") do print(name) end')
    assert set(names.split()) == documented_operators()


def test_onnxs_node_tests(tmp_path):
    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases(None)
    known, chosen, jobs = documented_operators(), [], []
    for case in cases:
        inputs, expected = (
            [numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x for x in side]
            for side in case.data_sets[0]
        )
        arrays = all(
            isinstance(x, np.ndarray | np.generic) and x.dtype.name in TYPES for x in inputs + expected
        )
        used = set(operators_of(case.model.graph))
        if arrays and used <= known:
            onnx.save(case.model, path := tmp_path / f"{case.name}.onnx")
            jobs.append((path, {port.name: x for port, x in zip(case.model.graph.input, inputs)}))
            chosen.append(
                (case.name, expected, any(name.startswith(("Random", "Bernoulli")) for name in used))
            )

    right, wrong = 0, []
    for (name, expected, drawn), outputs in zip(chosen, run(jobs, tmp_path, inputs_decide_shapes=True)):
        if isinstance(outputs, str):
            wrong += [] if "statepack cannot " in outputs else [f"{name}: {outputs}"]
        elif agree(outputs, expected, drawn=drawn):
            right += 1
        else:
            wrong.append(name)
    assert wrong == []
    assert len(chosen) > 1000 and right >= 0.9 * len(chosen)


def ints(*values):
    return np.array(values, np.int64)


def floats(*values):
    return np.array(values, np.float32)


def corners():
    """What the node tests leave out, as an opset, an operator, its inputs and its attributes.

    A tuple is the shape of a random input, and an array is a weight.
    """
    image, steps, lengths = (2, 4, 11, 14), (5, 3, 6), np.array([5, 2, 3], np.int32)
    for layout in {"direction": "bidirectional"}, {"direction": "reverse", "clip": 0.5}:
        n = 1 + (layout["direction"] == "bidirectional")
        state, options = (n, 3, 7), layout | {"hidden_size": 7}
        yield 14, "LSTM", [steps, (n, 28, 6), (n, 28, 7), (n, 56), lengths, state, state, (n, 21)], options
        for late in 0, 1:
            inputs = [steps, (n, 21, 6), (n, 21, 7), (n, 42), lengths, state]
            yield 14, "GRU", inputs, options | {"linear_before_reset": late}
        yield 14, "RNN", [steps, (n, 7, 6), (n, 7, 7), (n, 14), lengths, state], options
        yield 14, "GRU", [steps, (n, 21, 6), (n, 21, 7), None, lengths - 2, state], options
    yield 14, "LSTM", [(40, 1, 6), (1, 28, 6), (1, 28, 7)], {"hidden_size": 7}
    yield 14, "GRU", [steps, (1, 21, 6), (1, 21, 7)], {"hidden_size": 7, "activations": ["Sigmoid", "Relu"]}
    for padding in (
        {"auto_pad": "SAME_UPPER"},
        {"auto_pad": "SAME_LOWER"},
        {"pads": [0, 2, 1, 0]},
        {"auto_pad": "VALID"},
    ):
        sliding = padding | {"strides": [2, 3]}
        yield 11, "Conv", [image, (6, 2, 2, 4), (6,)], sliding | {"group": 2}
        yield 11, "ConvTranspose", [image, (4, 3, 3, 4), (6,)], sliding | {"group": 2}
        yield 12, "MaxPool", [image], sliding | {"kernel_shape": [3, 5]}
        for counted in 0, 1:
            yield 19, "AveragePool", [image], sliding | {"kernel_shape": [3, 5], "count_include_pad": counted}
    yield (
        11,
        "ConvTranspose",
        [(2, 4, 9), (4, 3, 3), (3,)],
        {"strides": [3], "output_padding": [2], "pads": [2, 0]},
    )
    for scales in floats(1, 1, 1.7, 3), floats(1, 1, 0.6, 0.4):
        for mode in "nearest", "linear":
            yield 10, "Resize", [image, scales], {"mode": mode}
            yield 9, "Upsample", [image, scales + floats(0, 0, 1, 1)], {"mode": mode}
        for mode in "nearest", "linear", "cubic":
            for transform in "half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners":
                yield (
                    13,
                    "Resize",
                    [image, None, scales],
                    {"mode": mode, "coordinate_transformation_mode": transform},
                )
    yield 9, "Softmax", [image], {"axis": 2}
    yield 9, "Clip", [image], {"min": -0.5}
    yield 9, "Pad", [image], {"pads": [0, 0, 1, 2, 0, 1, 0, 3], "value": 1.5}
    yield 18, "Pad", [image, ints(0, 0, -2, 3, 0, 0, 4, -1)], {"mode": "reflect"}
    yield 9, "Slice", [image], {"starts": [-3, 1], "ends": [2**63 - 1, -1], "axes": [3, 1]}
    yield 13, "Slice", [image, ints(-1, 2), ints(-(2**63), 100), ints(3, 2), ints(-3, 4)], {}
    yield 13, "Slice", [image, ints(-2), ints(2**63 - 1), ints(3), ints(-1)], {}
    yield (
        12,
        "MaxPool",
        [image],
        {"kernel_shape": [2, 3], "strides": [2, 2], "auto_pad": "VALID", "ceil_mode": 1},
    )
    yield 11, "Range", [np.array(x, np.float32) for x in (-2, 3.3, 0.1)], {}
    yield 13, "GatherND", [image, ints(-1, 3, 0, -2).reshape(2, 1, 2)], {}
    yield 9, "TopK", [image], {"k": 3, "axis": 2}
    yield 9, "Unsqueeze", [image], {"axes": [5, 0]}
    yield 11, "ReduceSum", [image], {"axes": [0, -1], "keepdims": 0}
    yield 13, "Gather", [image, ints(-1, 0, 3).reshape(3, 1)], {"axis": 2}
    yield 13, "Div", [ints(7, -7, 7, -7, 6), ints(2, 2, -2, -2, -2)], {}


def test_what_the_node_tests_leave_out(tmp_path):
    rng, jobs = np.random.default_rng(0), []
    for i, (opset, operator, operands, attributes) in enumerate(corners()):
        names = ["" if x is None else f"x{n}" for n, x in enumerate(operands)]
        inputs = {
            n: rng.normal(size=x).astype(np.float32) for n, x in zip(names, operands) if isinstance(x, tuple)
        }
        outputs = ["y", "h", "c"][: {"LSTM": 3, "GRU": 2, "RNN": 2, "TopK": 2}.get(operator, 1)]
        graph = helper.make_graph(
            [helper.make_node(operator, names, outputs, **attributes)],
            "corner",
            [
                helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, x.shape)
                for name, x in inputs.items()
            ],
            [onnx.ValueInfoProto(name=name) for name in outputs],
            [numpy_helper.from_array(x, n) for n, x in zip(names, operands) if isinstance(x, np.ndarray)],
        )
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=9)
        onnx.save(model, path := tmp_path / f"{i}-{operator}.onnx")
        jobs.append((path, inputs))
    assert_as_onnx_runtime(jobs, tmp_path)


def steps_of(path, inputs_path):
    """What `explain` says of the compiled model."""
    code = """local model, given, inputs = sp.onnx.load(arg[1]), sp.load(arg[2]), {}
    for i, input in ipairs(model.inputs) do inputs[i] = given:get(input.name) end
    print(sp.compile(model.forward):explain(model.weights, table.unpack(inputs)))"""
    return set(re.findall(r"[A-Za-z_]+", run_lua(code, path, inputs_path)))


def test_minilm(tmp_path):
    path, rng, jobs = (
        hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
        np.random.default_rng(0),
        [],
    )
    for lengths in ints(9), ints(31, 4, 17):
        mask = (np.arange(lengths.max()) < lengths[:, None]).astype(np.int64)
        ids = rng.integers(1000, 30000, mask.shape)
        jobs.append((path, {"input_ids": ids, "attention_mask": mask, "token_type_ids": ids % 2}))
    assert_as_onnx_runtime(jobs, tmp_path)
    steps = steps_of(path, tmp_path / "0")
    assert {"attention", "gelu"} <= steps and not steps & {"softmax", "erf", "mean", "sqrt"}


@pytest.mark.parametrize("exporter", ["torchscript 14", "torchscript 20", "dynamo"])
@pytest.mark.parametrize("name", NETS)
def test_pytorchs_exports_with_a_batch_that_varies(name, exporter, tmp_path):
    torch.manual_seed(0)
    net, path = NETS[name]().eval(), tmp_path / "net.onnx"
    names = export(net, path, exporter)
    batches = [net.example(size) for size in (1, 5)]
    assert_as_onnx_runtime(
        [(path, {n: x.numpy() for n, x in zip(names, batch)}) for batch in batches], tmp_path
    )
    if name == "transformer":
        steps = steps_of(path, tmp_path / "0")
        assert {"attention", "gelu"} <= steps and not steps & {"softmax", "erf", "tanh", "mean", "sqrt"}


GRADIENT = """
local model, given, inputs = sp.onnx.load(arg[1]), sp.load(arg[2]), {}
for i, input in ipairs(model.inputs) do inputs[i] = given:get(input.name) end
sp.grad(function(w, ...) return model.forward(w, ...):sin():sum() end)(model.weights, table.unpack(inputs)):save(arg[3])
"""


@pytest.mark.parametrize(
    "name, exporter", [(name, "torchscript 20") for name in NETS] + [("squad", "dynamo")]
)
def test_gradients_are_pytorchs(name, exporter, tmp_path):
    torch.manual_seed(0)
    net, paths = NETS[name]().eval(), [tmp_path / file for file in ("net.onnx", "in", "out")]
    for parameter in net.parameters():  # The exporter would store equal ones once.
        parameter.data += torch.randn_like(parameter) / 10
    names, batch = export(net, paths[0], exporter), net.example(3)
    save_file({name: x.numpy() for name, x in zip(names, batch)}, paths[1])
    run_lua(GRADIENT, *paths)
    outputs = net(*batch)
    (outputs[0] if isinstance(outputs, tuple) else outputs).sin().sum().backward()
    ours = load_file(paths[2])
    kept = {name: parameter.grad for name, parameter in net.named_parameters() if name in ours}
    assert len(kept) >= 4  # The others are folded or transposed.
    for name, expected in kept.items():
        np.testing.assert_allclose(
            ours[name], expected, rtol=1e-3, atol=1e-4 * max(expected.abs().max(), 1), err_msg=name
        )
    if exporter == "dynamo":  # Its files say what is a parameter, and store the program's numbers as weights.
        numbers = [name for name, x in ours.items() if x.ndim == 0 and name != "heat"]
        assert "heat" in kept and numbers and not any(ours[name].any() for name in [*numbers, "spread"])
