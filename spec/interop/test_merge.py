"""The merges against versions written in PyTorch, and against PEFT."""

import json
import sys
from pathlib import Path

import peft
import pytest
import torch
import transformers
from peft.utils import merge_utils
from safetensors.torch import load_file, save_file
from torch import nn

from support import GPT2, LuaError, model_path, run_lua

# Large enough for TIES to find its threshold from a sample.
SHAPES = {"embed": (4001, 600), "conv": (8, 3, 3, 3), "bias": (17,)}
WEIGHTS = torch.tensor([0.5, 1.0, 2.0])


class Family:
    """A base and three fine-tunes of it, as files and as f32 vectors."""

    def __init__(self, folder, dtype):
        torch.manual_seed(0)
        self.folder, self.dtype = folder, dtype
        base = {name: torch.randn(shape) for name, shape in SHAPES.items()}
        models = [base] + [
            {name: t + torch.randn_like(t) * 0.1 * t.dim() for name, t in base.items()} for _ in WEIGHTS
        ]
        for i, model in enumerate(models):
            entries = {name: t.to(dtype) for name, t in model.items()} | {"count": torch.tensor(i + 5)}
            save_file(entries, folder / f"{i}.safetensors")
        vectors = torch.stack([self.vector(model).to(dtype).float() for model in models])
        self.base, self.tuned, self.changes = vectors[0], vectors[1:], vectors[1:] - vectors[0]
        self.sizes = [t.numel() for t in base.values()]

    @staticmethod
    def vector(model):
        return torch.cat([model[name].flatten() for name in SHAPES])

    def merge(self, call):
        prelude = """
        local function path(name) return ("%s/%s.safetensors"):format(arg[1], name) end
        local base, tuned, out, weights = path(0), { path(1), path(2), path(3) }, path "out", { 0.5, 1, 2 }
        """
        run_lua(prelude + call, self.folder)
        merged = load_file(self.folder / "out.safetensors")
        assert merged["count"].dtype == torch.int64
        return self.vector(merged)

    def check(self, call, want):
        torch.testing.assert_close(self.merge(call), want.to(self.dtype))


@pytest.fixture(scope="module", params=[torch.float32, torch.bfloat16], ids=str)
def family(request, tmp_path_factory):
    return Family(tmp_path_factory.mktemp("family"), request.param)


def test_mean(family):
    family.check("sp.merge.mean(tuned, { weights = weights, out = out })", WEIGHTS @ family.tuned / 3.5)


def test_slerp(family):
    def slerp(a, b):
        angle = torch.cosine_similarity(a, b, dim=0).acos()
        return ((0.7 * angle).sin() * a + (0.3 * angle).sin() * b) / angle.sin()

    pairs = zip(family.base.double().split(family.sizes), family.tuned[0].double().split(family.sizes))
    family.check("sp.merge.slerp(base, tuned[1], 0.3, { out = out })", torch.cat([slerp(*p) for p in pairs]))


def test_task_arithmetic(family):
    call = "sp.merge.taskArithmetic(base, tuned, { weights = weights, scale = 0.4, out = out })"
    family.check(call, family.base + 0.4 * WEIGHTS @ family.changes)


def trim(changes, density):
    least = changes.abs().topk(int(density * changes.shape[1])).values[:, -1:]
    return changes * (changes.abs() >= least)


@pytest.mark.parametrize("per_entry", [False, True])
@pytest.mark.parametrize("density", [0.2, 0.9])
def test_ties(family, density, per_entry):
    parts = family.changes.split(family.sizes, 1) if per_entry else [family.changes]
    weighted = WEIGHTS[:, None] * torch.cat([trim(part, density) for part in parts], 1)
    agrees = weighted * weighted.double().sum(0) > 0
    mean = ((weighted * agrees).sum(0) / (WEIGHTS[:, None] * agrees).sum(0)).nan_to_num()
    options = f"weights = weights, scale = 0.8, density = {density}, perEntry = {str(per_entry).lower()}"
    family.check(f"sp.merge.ties(base, tuned, {{ {options}, out = out }})", family.base + 0.8 * mean)


def test_ties_is_pefts(tmp_path):
    family = Family(tmp_path, torch.float64)
    want = family.base + merge_utils.ties(list(family.changes), torch.ones(3), 0.25)
    got = family.merge("sp.merge.ties(base, tuned, { density = 0.25, out = out })")
    # The vectors here are rounded to f32, which can move a value or two across a threshold.
    assert ((got - want).abs() > 1e-5).sum() < 10


def test_dare(family):
    # Random masks cannot be compared, so each value must be what one of the eight choices of masks gives.
    got = family.merge(
        "sp.merge.dare(base, tuned, { weights = weights, density = 0.3, scale = 0.5, out = out })"
    )
    masks = torch.cartesian_prod(*[torch.tensor([0.0, 1.0])] * 3)
    outcomes = family.base + 0.5 * (masks * WEIGHTS / 0.3) @ family.changes
    chosen = (outcomes - got).abs().argmin(0)
    torch.testing.assert_close(got, outcomes.gather(0, chosen[None])[0].to(family.dtype))
    chances = (0.3 * masks + 0.7 * (1 - masks)).prod(1)
    torch.testing.assert_close(chosen.bincount() / len(chosen), chances, atol=0.005, rtol=0)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_mean_of_eight_large_files_holds_a_few_entries(tmp_path):
    code = """
    local path, out = ...
    sp.merge.mean({ path, path, path, path, path, path, path, path }, { out = out })
    print(io.open("/proc/self/status"):read("*a"):match "VmHWM:%s*(%d+) kB")
    """
    path, out = model_path(GPT2), tmp_path / "mean.safetensors"
    assert int(run_lua(code, path, out)) * 1024 < 2e9
    torch.testing.assert_close(load_file(out), load_file(path))
    out.unlink()


def adapt(model, folder, **settings):
    """Save a random adapter of `model` in `folder`, and return the state that PEFT merges it into."""
    adapted = peft.get_peft_model(model, peft.LoraConfig(**settings))
    with torch.no_grad():
        for parameter in adapted.parameters():
            if parameter.requires_grad:
                parameter.add_(torch.randn_like(parameter) * 0.05)
    adapted.save_pretrained(folder)
    return adapted.merge_and_unload().state_dict()


def merge_lora(base, folder):
    out = Path(folder) / "merged.safetensors"
    run_lua("sp.merge.lora(arg[1], arg[2], { out = arg[3] })", base, folder, out)
    merged = load_file(out)
    out.unlink()
    return merged


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_lora_on_gpt2(tmp_path):
    torch.manual_seed(0)
    path = model_path(GPT2)
    model = transformers.GPT2LMHeadModel.from_pretrained(path.parent)
    want = adapt(model, tmp_path, r=8, lora_alpha=32, target_modules=["c_attn", "c_proj", "c_fc", "wte"])
    got, base = merge_lora(path, tmp_path), load_file(path)
    assert sum(not torch.equal(got[name], base[name]) for name in base) == 4 * 12 + 1
    assert torch.equal(got.pop("lm_head.weight"), base["wte.weight"])  # as beside the live adapter
    torch.testing.assert_close(got, {name: want.get(f"transformer.{name}", base[name]) for name in base})


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(11, 6)
        self.conv = nn.Conv2d(3, 5, (3, 2))
        self.norm = nn.BatchNorm2d(5)
        self.blocks = nn.ModuleList([nn.Linear(6, 6), nn.Linear(6, 9)])
        self.turned = transformers.Conv1D(4, 7)
        self.head = nn.Linear(9, 2)


LINEAR = ["blocks.0", "blocks.1"]
ADAPTERS = [
    {"target_modules": ["embed", "conv", *LINEAR]},
    {"target_modules": LINEAR, "use_rslora": True},
    {"target_modules": ["embed", "conv", *LINEAR], "use_dora": True},
    {"target_modules": ["turned"], "use_dora": True},
    {"target_modules": ["turned", "head"]},
    {
        "target_modules": LINEAR,
        "rank_pattern": {"blocks.1": 2},
        "alpha_pattern": {"0": 3, r"^blocks\.[1-9]": 7},
    },
    {"target_modules": LINEAR, "modules_to_save": ["head", "norm"]},
    {"target_modules": LINEAR, "bias": "all"},
    {"target_modules": LINEAR, "lora_bias": True},
]


def adapt_net(folder, **settings):
    torch.manual_seed(0)
    net = Net()
    save_file(net.state_dict(), folder / "base.safetensors")
    return adapt(net, folder, r=4, lora_alpha=12, **settings)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("settings", ADAPTERS, ids=str)
def test_lora_settings(tmp_path, settings):
    want = adapt_net(tmp_path, **settings)
    torch.testing.assert_close(merge_lora(tmp_path / "base.safetensors", tmp_path), dict(want))


def test_lora_adds_a_head_that_the_base_lacks(tmp_path):
    want = adapt_net(tmp_path, target_modules=LINEAR, modules_to_save=["head"])
    headless = {name: t for name, t in load_file(tmp_path / "base.safetensors").items() if "head" not in name}
    save_file(headless, tmp_path / "headless.safetensors")
    torch.testing.assert_close(merge_lora(tmp_path / "headless.safetensors", tmp_path), dict(want))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"peft_type": "IA3"}, "IA3"),
        ({"init_lora_weights": "pissa_niter_4"}, "pissa_niter_4"),
        ({"layer_replication": [[0, 2]]}, "layer_replication"),
        ({"lora_alpha": None}, "lora_alpha"),
        ({"alpha_pattern": {"(0": 2}}, "alpha_pattern"),
        ({"fan_in_fan_out": True}, "give fanInFanOut"),
    ],
    ids=str,
)
def test_lora_refuses_what_it_would_get_wrong(tmp_path, change, message):
    adapt_net(tmp_path, target_modules=LINEAR)
    config = tmp_path / "adapter_config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | change))
    with pytest.raises(LuaError, match=message):
        merge_lora(tmp_path / "base.safetensors", tmp_path)
