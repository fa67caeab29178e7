"""Whole models through the command, judged by what Transformers computes with the result."""

import json
from types import SimpleNamespace

import pytest
import torch

from architectures import ARCHITECTURES, assert_close, bin_form, statepack


@pytest.fixture(scope="module", params=ARCHITECTURES)
def tiny(request, tmp_path_factory):
    kind, folder = ARCHITECTURES[request.param], tmp_path_factory.mktemp("tiny")
    model = kind.make()
    saved = kind.save(model, folder / "saved")
    pickled = bin_form(model, saved, folder / "pickled")
    return SimpleNamespace(kind=kind, model=model, saved=saved, pickled=pickled, output=kind.output(model))


def test_copy(tiny, tmp_path):
    statepack("convert", tiny.pickled, tmp_path / "out", "--max-shard-size", "20KB")
    assert_close(tiny.kind.output(tiny.kind.load(tmp_path / "out")), tiny.output)
    assert (tmp_path / "out/config.json").read_bytes() == (tiny.saved / "config.json").read_bytes()


def test_cast(tiny, tmp_path):
    statepack("convert", tiny.saved, tmp_path / "out", "--dtype", "bf16")
    ours, theirs = tiny.kind.load(tmp_path / "out"), tiny.kind.load(tiny.saved, dtype=torch.bfloat16)
    assert ours.dtype == torch.bfloat16
    assert "float32" not in json.dumps(json.loads((tmp_path / "out/config.json").read_text()))
    assert_close(tiny.kind.output(ours), tiny.kind.output(theirs), 0.02)
