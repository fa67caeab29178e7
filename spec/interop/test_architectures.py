"""Whole models through the command, judged by what Transformers computes with the result."""

import json
from types import SimpleNamespace

import pytest
import torch

from architectures import (
    ARCHITECTURES,
    LAYERS,
    Refused,
    assert_close,
    bin_form,
    linear,
    mean_of,
    merge,
    restacked,
    slices,
    statepack,
)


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


@pytest.mark.parametrize("order", [1, -1], ids=["saved first", "pickle first"])
def test_merge_with_its_own_pickle(tiny, tmp_path, order):
    out = merge(linear(*(tiny.saved, tiny.pickled)[::order]), tmp_path)
    assert_close(tiny.kind.output(tiny.kind.load(out)), tiny.output)


def test_average(tiny, tmp_path):
    other = tiny.kind.make(seed=1)
    statepack("average", tmp_path / "out", tiny.pickled, tiny.kind.save(other, tmp_path / "other"))
    assert_close(
        tiny.kind.output(tiny.kind.load(tmp_path / "out")), tiny.kind.output(mean_of(tiny.model, other))
    )


def test_slices(tiny, tmp_path):
    recipe = slices(tiny.saved, [0, 2], [1, LAYERS])
    if tiny.kind.has_layers:
        expected = restacked(tiny.model, [0, 1, *range(1, LAYERS)])
        assert_close(tiny.kind.output(tiny.kind.load(merge(recipe, tmp_path))), tiny.kind.output(expected))
    else:
        with pytest.raises(Refused, match="layer"):
            merge(recipe, tmp_path)
