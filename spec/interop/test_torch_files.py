"""PyTorch's files, as torch.save writes them."""

import collections
import os
import pickle
import zipfile

import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file

from support import LuaError, assert_same_bits, run_lua
from test_files import COPY, every_type


@pytest.fixture(params=["zip", "legacy", "zip, protocol 5", "legacy, protocol 4"])
def save(request, tmp_path):
    def write(value):
        path = tmp_path / "checkpoint.PTH"
        protocol = int(request.param[-1]) if "protocol" in request.param else 2
        torch.save(
            value, path, pickle_protocol=protocol, _use_new_zipfile_serialization="zip" in request.param
        )
        return path

    return write


def through_lua(path):
    out = path.with_name("out.safetensors")
    run_lua(COPY, path, out)
    with safe_open(out, "pt") as file:
        return load_file(out), file.metadata()


def test_every_type(save):
    tensors = every_type()
    assert_same_bits(through_lua(save(tensors))[0], tensors)


def test_views_keep_their_values_and_share_memory(save):
    base = torch.arange(60.0)
    views = {
        "base": base,
        "tied": base,
        "slice": base[7:31:3],
        "transposed": base.view(6, 10).T,
        "expanded": base[5:6].expand(4, 3),
        "parameter": torch.nn.Parameter(base[11:15]),
        "labelled": base[:3],
    }
    views["labelled"].label = "an attribute"
    path = save(views)
    assert_same_bits(
        through_lua(path)[0],
        {name: t.detach().clone(memory_format=torch.contiguous_format) for name, t in views.items()},
    )
    run_lua(
        """for _, mmap in ipairs { false, true } do
          local s = sp.load(arg[1], { mmap = mmap })
          for name, t in s:entries() do assert(sp.load(arg[1], { only = name, mmap = mmap })[1] == t, name) end
          s:get("base"):fill_(-1)
          for name, t in s:entries() do assert(t:max() == -1, name) end
        end""",
        path,
    )


def test_a_training_checkpoint_flattens(save):
    model = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.BatchNorm1d(4))
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-4)
    schedule = torch.optim.lr_scheduler.MultiStepLR(optimizer, [30, 60])
    model(torch.randn(5, 3)).sum().backward()
    optimizer.step()
    plain = {
        "epoch": 7,
        "seed": -(2**40),
        "run": "é",
        "done": False,
        "best": np.float64(0.1 + 0.2),
        "none": None,
    }
    plain |= {
        "device": torch.device("cuda", 1),
        "dtype": torch.bfloat16,
        "size": torch.Size([2, 9]),
        "raw": b"\xff",
    }
    plain |= {"history": collections.defaultdict(list, loss=[np.float32(1.5)]), "tags": {"only"}}
    path = save(
        {"model": model.state_dict(), "optim": optimizer.state_dict(), "schedule": schedule.state_dict()}
        | plain
    )

    tensors, metadata = through_lua(path)
    expected = {f"model.{name}": t for name, t in model.state_dict().items()}
    for index, slots in optimizer.state_dict()["state"].items():
        expected |= {f"optim.state.{index}.{name}": t for name, t in slots.items()}
    assert_same_bits(tensors, expected)
    assert run_lua('print(table.concat(sp.load(arg[1]):names(), " "))', path).split() == list(expected)
    assert {
        "epoch": "7",
        "seed": str(-(2**40)),
        "run": "é",
        "done": "false",
        "best": "0.30000000000000004",
        "device": "cuda:1",
        "dtype": "bfloat16",
        "size.1": "9",
        "history.loss.0": "1.5",
        "tags.0": "only",
        "optim.param_groups.0.lr": "0.0003",
        "optim.param_groups.0.betas.1": "0.999",
        "schedule.milestones.60": "1",
    }.items() <= metadata.items()


def test_a_lone_tensor(save):
    run_lua("assert(sp.load(arg[1]) == sp.State { sp.tensor { 1.5, 2 } })", save(torch.tensor([1.5, 2])))


class MakesAFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_a_vast_view_is_refused(save):
    with pytest.raises(LuaError, match="the limit for a file of"):
        run_lua("sp.load(arg[1])", save({"w": torch.ones(1).expand(2**40)}))


def test_nothing_is_executed(save, tmp_path):
    _, metadata = through_lua(save({"w": MakesAFolder(tmp_path / "made")}))
    assert metadata["w.__class__"].endswith(".mkdir")
    assert not (tmp_path / "made").exists()


def test_an_archive_that_was_zipped_again(tmp_path):
    tensors = {"w": torch.arange(5000.0)[100:], "b": torch.ones(3, dtype=torch.int16)}
    torch.save(tensors, tmp_path / "a.pt")
    with (
        zipfile.ZipFile(tmp_path / "a.pt") as old,
        zipfile.ZipFile(tmp_path / "b.pt", "w", zipfile.ZIP_DEFLATED) as new,
    ):
        for name in reversed(old.namelist()):
            new.writestr("another " + name, old.read(name))
    assert_same_bits(through_lua(tmp_path / "b.pt")[0], tensors)


def test_a_plain_pickle_says_what_it_is(tmp_path):
    (tmp_path / "a.pt").write_bytes(pickle.dumps({"w": [1.0]}))
    with pytest.raises(LuaError, match="plain Python pickle"):
        run_lua("sp.load(arg[1])", tmp_path / "a.pt")


@pytest.mark.parametrize("name", ["a.pt", "a.pth", "pytorch_model.bin"])
def test_pytorch_opens_what_we_save(tmp_path, name):
    tensors = every_type()
    torch.save(tensors, tmp_path / "theirs.pt")
    run_lua("sp.load(arg[1]):save(arg[2])", tmp_path / "theirs.pt", tmp_path / name)
    for mmap in [False, True]:
        loaded = torch.load(tmp_path / name, weights_only=True, mmap=mmap)
        assert list(loaded) == list(tensors)
        assert_same_bits(loaded, tensors)
    assert all(t.data_ptr() % 64 == 0 for t in loaded.values())
    with zipfile.ZipFile(tmp_path / name) as archive:
        assert archive.testzip() is None


def test_tied_weights_stay_tied(tmp_path):
    table, bits = torch.randn(301, 17), torch.arange(9).to(torch.uint16)
    tensors = {"head": table.T, "embedding": table, "rows": table[5:9], "copy": table.clone()}
    tensors |= {"bits": bits, "last bits": bits[4:]}
    torch.save(tensors, tmp_path / "theirs.pt")
    run_lua("sp.load(arg[1]):save(arg[2])", tmp_path / "theirs.pt", tmp_path / "ours.pt")
    loaded = torch.load(tmp_path / "ours.pt", weights_only=True)
    assert_same_bits(loaded, tensors)
    storages = [t.untyped_storage().data_ptr() for t in loaded.values()]
    assert [storages.index(storage) for storage in storages] == [0, 0, 0, 3, 4, 4]


def test_pytorch_opens_more_members_than_16_bits_count(tmp_path):
    run_lua(
        """local list = {}
        for i = 1, 70000 do list[i] = { "w" .. i, sp.tensor(i, "i32") } end
        sp.State(list):save(arg[1])""",
        tmp_path / "a.pt",
    )
    reader = torch._C.PyTorchFileReader(str(tmp_path / "a.pt"))  # torch.load would take many seconds.
    assert reader.get_record("data/69999") == (70000).to_bytes(4, "little")
    assert len(zipfile.ZipFile(tmp_path / "a.pt").namelist()) == 70003


def test_a_stream_past_four_gigabytes(tmp_path):
    path, length = tmp_path / "large.pt", 2**32 + 5
    try:
        peak = run_lua(
            """local huge = sp.tensor({ 7 }, "u8"):expand { tonumber(arg[2]) }
            local state = sp.State { { "before", sp.ones { 3 } }, { "huge", huge }, { "after", sp.tensor { 1, 2 } } }
            sp.stream({ state }, arg[1], function(x) return x end)
            assert(sp.load(arg[1], { only = "after" })[1] == state:get "after")
            print(sp.memory().peak)""",
            path,
            length,
        )
        assert int(peak) < 2**26
        loaded = torch.load(path, weights_only=True, mmap=True)
        assert loaded["huge"].shape == (length,)
        assert loaded["huge"][[0, 2**31, -1]].tolist() == [7, 7, 7]
        assert loaded["after"].tolist() == [1, 2]
    finally:
        path.unlink(missing_ok=True)
