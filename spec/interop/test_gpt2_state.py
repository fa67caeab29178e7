"""Joins and merges of GPT-2's real checkpoint, with two stand-ins for fine-tunes of it, against PyTorch."""

import pytest
import torch
from safetensors.torch import load_file, save_file

import torch_merges as merges
from session import Session, assert_agree
from support import GPT2, model_path

CLOSE = {"atol": 1e-6, "rtol": 1e-6}


class Family:
    """In Lua, `base` and `tuned` are States, and `files` the latter's paths. Here a model is a list of entries."""

    def __init__(self, lua, folder):
        torch.manual_seed(0)
        state, files = load_file(model_path(GPT2)), [folder / f"{i}.safetensors" for i in range(2)]
        listing = lua.run(
            f'base = sp.load [[{model_path(GPT2)}]] return {{ table.concat(base:names(), " ") }}'
        )
        self.lua, self.names = lua, listing[0].numpy().tobytes().decode().split()
        self.base = [state[name] for name in self.names]
        self.tuned = [[t + 0.02 * torch.randn(t.shape) for t in self.base] for _ in files]
        for model, file in zip(self.tuned, files):
            save_file(dict(zip(self.names, model)), file)
        lua.run(
            f"files = {{ [[{files[0]}]], [[{files[1]}]] }} tuned = {{ (sp.load(files[1])), (sp.load(files[2])) }}"
        )

    def check(self, expression, expected, **tolerances):
        """One entry at a time, so that only Lua holds a whole result."""
        assert self.lua.run(f"result = {expression} return {{ #result }}") == [len(self.names)]
        for i, want in enumerate(expected, 1):
            assert_agree(self.lua.values(f"result[{i}]"), want, **tolerances)
        self.lua.run("result = nil")


@pytest.fixture(scope="module")
def family(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gpt2")
    with Session() as lua:
        yield Family(lua, folder)
    for file in folder.iterdir():
        file.unlink()


def test_to_vector_and_back(family):
    assert_agree(family.lua.values("base:toVector()"), torch.cat([t.flatten() for t in family.base]))
    family.check("base:to('bf16'):fromVector(base:toVector())", (t.bfloat16() for t in family.base))


def test_stack_leading(family):
    expected = map(torch.stack, zip(family.base, *family.tuned))
    family.check("sp.State.stackLeading({ 3 }, { base, tuned[1], tuned[2] })", expected)


def test_mean(family):
    expected = (merges.mean(entries, [1, 2, 5]) for entries in zip(family.base, *family.tuned))
    family.check("sp.merge.mean({ base, files[1], tuned[2] }, { weights = { 1, 2, 5 } })", expected, **CLOSE)


def test_slerp(family):
    expected = (merges.slerp(a, b, 0.3) for a, b in zip(family.base, family.tuned[0]))
    family.check("sp.merge.slerp(base, tuned[1], 0.3)", expected, **CLOSE)


def test_task_arithmetic(family):
    expected = (merges.task_arithmetic(b, tuned, 0.4) for b, *tuned in zip(family.base, *family.tuned))
    family.check("sp.merge.taskArithmetic(base, files, { scale = 0.4 })", expected, **CLOSE)


def test_ties(family):
    family.check(
        "sp.merge.ties(base, tuned, { density = 0.2 })", merges.ties(family.base, family.tuned, 0.2), **CLOSE
    )


def test_dare(family):
    """Each value is the base's, or has four times its change, and a quarter of them are the latter."""
    family.lua.run("result = sp.merge.dare(base, { tuned[1] }, { density = 0.25 })")
    for i, (base, tuned) in enumerate(zip(family.base, family.tuned[0]), 1):
        (got,) = family.lua.values(f"result[{i}]")
        kept = got != base
        assert_agree([got], base + kept * 4 * (tuned - base), **CLOSE)
        assert abs(kept.sum() / kept.numel() - 0.25) < 2.5 / kept.numel() ** 0.5


def test_lora(family):
    family.lua.run("adapter = {}")
    expected = list(family.base)
    for i, name in enumerate(family.names):
        if not name.endswith(("c_attn.weight", "c_fc.weight", "c_proj.weight")):
            continue
        # GPT-2 keeps its weights as [in, out]. Their own first columns and rows serve as the two factors.
        family.lua.run(f"""
            adapter["{name.removesuffix("weight")}lora_A.weight"] = base[{i + 1}]:narrow(2, 1, 7):transpose()
            adapter["{name.removesuffix("weight")}lora_B.weight"] = base[{i + 1}]:narrow(1, 1, 7):transpose()""")
        expected[i] = expected[i] + 2 * expected[i][:, :7] @ expected[i][:7]
    call = "sp.merge.lora(base, sp.State(adapter), { alpha = 14, fanInFanOut = true })"
    family.check(call, expected, atol=1e-5, rtol=1e-5)
