"""Checkpoints with more in them than tensors, as PyTorch, NumPy and pickle write them."""

import argparse
import collections
import dataclasses
import datetime
import decimal
import enum
import fractions
import functools
import io
import logging
import pathlib
import pickle
import random
import re
import types
import zipfile

import numpy as np
import pytest
import torch
from safetensors.torch import save as to_safetensors
from torch import nn

from support import LuaError, assert_same_bits, run_lua
from test_torch_files import through_lua

pytestmark = pytest.mark.filterwarnings("ignore")

W = torch.arange(6.0).view(2, 3)


@pytest.fixture(
    params=[(1, True), (1, False), (2, True), (3, True), (4, True), (5, True), (2, False), (5, False)],
    ids=str,
)
def save(request, tmp_path):
    protocol, zipped = request.param

    def write(value):
        torch.save(value, tmp_path / "a.pt", pickle_protocol=protocol, _use_new_zipfile_serialization=zipped)
        return tmp_path / "a.pt"

    return write


def names_in(path):
    return run_lua('print(table.concat(sp.load(arg[1]):names(), " "))', path).split()


def dense(tensors):
    return {name: t.detach().clone(memory_format=torch.contiguous_format) for name, t in tensors.items()}


class Color(enum.Enum):
    RED = "red"


@dataclasses.dataclass
class Config:
    depth: int
    scale: torch.Tensor


class Slotted:
    __slots__ = ("value",)

    def __getstate__(self):  # Protocol 1 demands it.
        return super().__getstate__()

    def __init__(self, value):
        self.value = value


class AttributeDict(dict):
    def __init__(self, **items):
        super().__init__(items)
        self.__dict__.update(items)


class Keyworded:
    def __getnewargs_ex__(self):
        return (), {"value": W}


class Subclass(torch.Tensor):
    pass


Pair = collections.namedtuple("Pair", "first second")


def test_nothing_beside_the_weights_stops_them(save):
    root = argparse.Namespace(name="root")
    root.children = [argparse.Namespace(parent=root, index=i) for i in range(40)]
    for child in root.children:
        child.siblings = root.children
    chain = None
    for _ in range(80):
        chain = types.SimpleNamespace(next=chain)
    others = {
        "version": torch.__version__,
        "path": pathlib.PurePosixPath("/data/run 1"),
        "windows": pathlib.PureWindowsPath("C:/runs"),
        "color": Color.RED,
        "activation": nn.functional.relu,
        "class": nn.Linear,
        "partial": functools.partial(torch.optim.SGD, lr=0.5),
        "time": datetime.datetime(2020, 1, 2, tzinfo=datetime.UTC),
        "numbers": [decimal.Decimal("1.5"), fractions.Fraction(1, 3), 1j, range(3), slice(2), ...],
        "pattern": re.compile("a+"),
        "logger": logging.getLogger("train"),
        "error": ValueError("diverged"),
        "random": random.Random(1),
        "generator": np.random.default_rng(1),
        "strings": np.array(["a", "bc"]),
        "scalars": [np.str_("a"), np.complex64(1), np.datetime64("2020"), np.bool_(True), np.dtype("f2")],
        "raw": [bytearray(b"\xff"), b"", frozenset([1]), "\ud800"],
        "keys": {(1, "a"): 1, nn.Linear: 2, Color.RED: 3, b"k": 4, 2**70: 5, 1: 6, "1": 7, object(): 8},
        "layout": [torch.strided, torch.channels_last, torch.qint8, torch.complex128],
        "seeds": [2**63, -(2**63) - 1, np.uint64(2**64 - 1), 3**2000, 2**63 - 1],
        "tree": root,
        "chain": chain,
    }
    others["self"] = others
    tensors, metadata = through_lua(save({"w": W, "x": others}))
    assert_same_bits({name: t for name, t in tensors.items() if "generator" not in name}, {"w": W})
    assert {
        "x.version": str(torch.__version__),
        "x.version.__class__": "torch.torch_version.TorchVersion",
        "x.path": "/data/run 1",
        "x.color": "red",
        "x.activation": "torch.nn.functional.relu",
        "x.numbers.0": "1.5",
        "x.strings.__class__": "numpy.ndarray",
        "x.scalars.3": "true",
        "x.scalars.4": "f2",
        "x.keys.(1, 'a')": "1",
        "x.keys.torch.nn.modules.linear.Linear": "2",
        "x.keys.red": "3",
        f"x.keys.{2**70}": "5",
        "x.seeds.0.digits": str(2**63),
        "x.seeds.1.digits": str(-(2**63) - 1),
        "x.seeds.2.digits": str(2**64 - 1),
        "x.seeds.3.digits": str(3**2000),
        "x.seeds.4": str(2**63 - 1),
        "x.tree.children.39.index": "39",
    }.items() <= metadata.items()
    assert float(metadata["x.seeds.2"]) == 2.0**64


def test_weights_inside_objects_are_entries(save, request):
    shared = Slotted(W)
    value = {
        "config": Config(3, W),
        "slots": shared,
        "again": types.SimpleNamespace(inner=shared),
        "easy": AttributeDict(w=W),
        "pair": Pair(1, W),
        "queue": collections.deque([W, W], maxlen=5),
        "user": collections.UserDict(w=W),
        "keywords": Keyworded(),
        "subclass": W.as_subclass(Subclass),
        "objects": np.array([None, {"w": W}], dtype=object),
    }
    names = "config.scale slots.value again.inner.value easy.w pair.1 queue.0 queue.1 user.data.w".split()
    tensors, metadata = through_lua(save(value))
    keywords = [name for name in tensors if name.startswith("keywords.")]  # The protocol decides its name.
    assert len(keywords) == (request.node.callspec.params["save"][0] > 1)  # Protocol 1 leaves it out.
    assert_same_bits(tensors, dict.fromkeys([*names, *keywords, "subclass", "objects.1.w"], W))
    assert (metadata["config.depth"], metadata["config.__class__"]) == ("3", f"{__name__}.Config")


def numpy_arrays():
    cube = np.random.default_rng(0).integers(0, 256, (3, 5, 7))
    arrays = {code: cube.astype(code) for code in "f8 f4 f2 i8 i4 i2 i1 u8 u4 u2 u1 ? c8 >f4 >i2 >c8".split()}
    views = {"fortran": cube.T, "strided": cube[1:, ::2], "permuted": cube.transpose(1, 2, 0)}
    frozen = np.frombuffer(b"\x80\xff", "u1")
    others = {
        "scalar": np.array(1.5),
        "empty": np.zeros((0, 2)),
        "frozen": frozen,
        "matrix": np.matrix([[1, 2]]),
    }
    return arrays | views | others


def as_tensors(arrays):
    return {
        name: torch.from_numpy(np.array(a, a.dtype.newbyteorder("="), order="C"))
        for name, a in arrays.items()
    }


def test_numpy_arrays_are_entries(save):
    arrays = numpy_arrays()
    path = save(arrays)
    assert_same_bits(through_lua(path)[0], as_tensors(arrays))
    run_lua("assert(sp.load(arg[1], { mmap = true }) == sp.load(arg[1]))", path)


@pytest.mark.parametrize("protocol", [1, 2, 3, 4, 5])
def test_a_plain_pickle_of_arrays_and_tensors(tmp_path, protocol):
    arrays = numpy_arrays()
    (tmp_path / "a.pkl").write_bytes(pickle.dumps(arrays | {"w": nn.Parameter(W.T)}, protocol))
    assert_same_bits(through_lua(tmp_path / "a.pkl")[0], as_tensors(arrays) | dense({"w": W.T}))


def test_an_array_may_be_larger_than_a_pickle_s_limit(tmp_path):
    torch.save({"w": W, "large": np.ones(101_000_000, "u1")}, tmp_path / "a.pt", pickle_protocol=4)
    run_lua("assert(sp.load(arg[1]):get('large'):sum() == 101000000)", tmp_path / "a.pt")


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.randn(4))
        self.embedding = nn.Embedding(5, 4)
        self.body = nn.Sequential(nn.Linear(4, 4, bias=False), nn.BatchNorm1d(4))
        self.memory = nn.LSTM(4, 4)
        self.head = nn.Linear(4, 5)
        self.head.weight = self.embedding.weight
        self.register_buffer("steps", torch.tensor(3))
        self.anchors = torch.ones(4)

    def forward(self, ids):
        return self.head(self.memory(self.body(self.embedding(ids)) * self.gain + self.anchors)[0])


def test_a_pickled_module_gives_its_state_dict(save):
    net = Net()
    net.register_buffer("mask", torch.ones(2), persistent=False)
    net.again = net.body
    net.table = nn.ParameterDict({"a": torch.ones(1)})
    net.normed = nn.utils.weight_norm(nn.Linear(2, 2))
    net.block = nn.TransformerEncoderLayer(4, 2, 8)
    net.trainer = types.SimpleNamespace(model=net, optimizer=torch.optim.SGD(net.parameters()))
    path = save(net)
    assert names_in(path) == list(net.state_dict())
    assert_same_bits(through_lua(path)[0], dense(net.state_dict()))

    tensors, metadata = through_lua(save({"trainer": net.trainer, "model": net}))
    assert_same_bits(
        {n[6:]: t for n, t in tensors.items() if n.startswith("model.")}, dense(net.state_dict())
    )
    assert metadata["model.head.out_features"] == "5"


@pytest.mark.parametrize("how", ["script", "trace"])
def test_torchscript_gives_its_state_dict(tmp_path, how):
    net = Net().eval()
    program = torch.jit.script(net) if how == "script" else torch.jit.trace(net, torch.tensor([0, 1]))
    program.save(tmp_path / "a.pt")
    assert_same_bits(through_lua(tmp_path / "a.pt")[0], dense(torch.jit.load(tmp_path / "a.pt").state_dict()))


def test_frozen_torchscript_gives_its_constants(tmp_path):
    layer = nn.Linear(3, 2, bias=False).eval()
    torch.jit.freeze(torch.jit.script(layer)).save(tmp_path / "a.pt")
    assert_same_bits(through_lua(tmp_path / "a.pt")[0], dense({"CONSTANTS.0": layer.weight}))


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_a_zip_of_checkpoints(tmp_path, method):
    def saved(write):
        buffer = io.BytesIO()
        write(buffer)
        return buffer.getvalue()

    with zipfile.ZipFile(tmp_path / "a.zip", "w", method) as archive:
        archive.writestr("data", "{}")
        archive.writestr("run/policy.optimizer.pth", saved(lambda f: torch.save({"w": W, "lr": 0.5}, f)))
        archive.writestr("run/b.safetensors", to_safetensors({"w": W}))
        archive.writestr("run/c.npz", saved(lambda f: np.savez_compressed(f, w=W.numpy())))
        archive.writestr("__MACOSX/run/._b.safetensors", b"\0\5\26\7")
    tensors, metadata = through_lua(tmp_path / "a.zip")
    assert_same_bits(tensors, dict.fromkeys(["policy.optimizer.w", "b.w", "c.w"], W))
    assert metadata["policy.optimizer.lr"] == "0.5"
    run_lua("assert(sp.load(arg[1], { mmap = true }) == sp.load(arg[1]))", tmp_path / "a.zip")


UNREADABLE = {
    "sparse": lambda: W.to_sparse(),
    "a sparse": lambda: nn.Parameter(W.to_sparse_csr()),
    "quantized": lambda: torch.quantize_per_tensor(W, 0.5, 0, torch.qint32),
    "a quantized": lambda: torch.quantize_per_channel(
        W, torch.ones(2), torch.zeros(2).long(), 0, torch.qint8
    ),
    "meta": lambda: W.to("meta"),
    "float4": lambda: W.to(torch.uint8).view(torch.float4_e2m1fn_x2),
    "complex128": lambda: W.to(torch.complex128),
    "conjugated": lambda: W.to(torch.complex64).conj(),
    "wide complex": lambda: np.zeros((2, 3), "c16"),
}


@pytest.mark.parametrize("kind", UNREADABLE)
@pytest.mark.parametrize("zipped", [True, False])
def test_unreadable_weights_fail_unless_left_out(tmp_path, kind, zipped):
    path = tmp_path / "a.pt"
    torch.save({"x": UNREADABLE[kind](), "w": W, "v": W + 1}, path, _use_new_zipfile_serialization=zipped)
    with pytest.raises(LuaError, match=f'entry "x" is .*{kind}'):
        run_lua("sp.load(arg[1])", path)
    note = run_lua(
        """local state = sp.load(arg[1], { only = "[wv]" })
        assert(state:get "w" == sp.arange(6, "f32"):view(2, 3) and state:get "v" == state:get "w" + 1)
        print(select(2, sp.inspect(arg[1]))["x.unreadable"])""",
        path,
    )
    assert kind in note


def test_a_quantized_module_does_not_lose_its_weights_in_silence(tmp_path):
    model = torch.ao.quantization.quantize_dynamic(nn.Sequential(nn.Linear(3, 2)))
    torch.save(model, tmp_path / "module.pt")
    torch.save(model.state_dict(), tmp_path / "state.pt")
    torch.jit.script(model).save(tmp_path / "script.pt")
    for path in tmp_path.iterdir():
        with pytest.raises(LuaError, match="is a quantized tensor"):
            run_lua("sp.load(arg[1])", path)


@pytest.mark.parametrize("wrap", [torch.fx.symbolic_trace, functools.partial(torch.compile, backend="eager")])
def test_traced_and_compiled_modules_give_their_state_dict(tmp_path, wrap):
    module = wrap(nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2)))
    torch.save(module, tmp_path / "a.pt")
    assert_same_bits(through_lua(tmp_path / "a.pt")[0], dense(module.state_dict()))


class Scaled(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc, self.scale = nn.Linear(3, 2, bias=False), nn.Parameter(torch.ones(2))

    def forward(self, x):
        return self.fc(x) * self.scale


def test_partly_frozen_torchscript_gives_all_its_weights(tmp_path):
    module = Scaled().eval()
    torch.jit.freeze(torch.jit.script(module), preserved_attrs=["scale"]).save(tmp_path / "a.pt")
    expected = dense({"scale": module.scale, "CONSTANTS.0": module.fc.weight})
    assert_same_bits(through_lua(tmp_path / "a.pt")[0], expected)


def test_a_module_packed_as_halves_keeps_its_weights(tmp_path):
    module = nn.Sequential(nn.Linear(3, 2, bias=False))
    torch.save(torch.ao.quantization.quantize_dynamic(module, dtype=torch.float16), tmp_path / "a.pt")
    (weight,) = through_lua(tmp_path / "a.pt")[0].values()
    assert torch.equal(weight, module[0].weight.half().float())


@pytest.mark.parametrize(
    "name, data",
    [("data.pkl", pickle.dumps(["cat"])), ("tokens.bin", b'{"a": 1}'), ("vocab.bin", pickle.dumps({"a": 1}))],
)
def test_other_members_of_a_zip_do_not_hide_its_checkpoints(tmp_path, name, data):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("m/model.safetensors", to_safetensors({"w": W}))
        archive.writestr(f"m/{name}", data)
    assert names_in(tmp_path / "a.zip") == ["model.w"]
