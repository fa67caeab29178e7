"""The examples that run published models give what PyTorch does."""

import os
import re
import subprocess

import torch
from safetensors.torch import load_file
from transformers import BertModel, ResNetConfig, ResNetForImageClassification

from support import RESNET18, ROOT, model_path

MINILM = "sentence-transformers/all-MiniLM-L6-v2"

# From timm's names to those of the same net in transformers.
RESNET_NAMES = {
    r"^conv1": "resnet.embedder.embedder.convolution",
    r"^bn1": "resnet.embedder.embedder.normalization",
    r"^layer(\d)": lambda found: f"resnet.encoder.stages.{int(found[1]) - 1}.layers",
    r"conv(\d)": lambda found: f"layer.{int(found[1]) - 1}.convolution",
    r"bn(\d)": lambda found: f"layer.{int(found[1]) - 1}.normalization",
    r"downsample\.0": "shortcut.convolution",
    r"downsample\.1": "shortcut.normalization",
    r"^fc": "classifier.1",
}


def run_example(name, folder, source, target):
    command = [os.environ["LUA"], f"examples/{name}.lua", folder, source, target]
    printed = subprocess.run(command, cwd=ROOT, check=True, capture_output=True, text=True).stdout
    return load_file(target), printed


@torch.no_grad()
def test_minilm(tmp_path):
    folder, source = model_path(MINILM).parent, ROOT / "examples/sentences.txt"
    results, _ = run_example("minilm", folder, source, tmp_path / "out.safetensors")

    model = BertModel.from_pretrained(folder).eval()
    sentences = [ids for line in source.read_text().splitlines() if (ids := line.partition("#")[0].split())]
    assert len(results["embeddings"]) == len(sentences) > 1
    for i, ids in enumerate(sentences):  # One at a time, so that the example's padding must not matter.
        tokens = model(torch.tensor([list(map(int, ids))])).last_hidden_state[0]
        embedding = torch.nn.functional.normalize(tokens.mean(0), dim=0)
        torch.testing.assert_close(results["tokens"][i, : len(ids)], tokens, atol=1e-4, rtol=0)
        torch.testing.assert_close(results["embeddings"][i], embedding, atol=1e-4, rtol=0)


def renamed(name):
    for pattern, replacement in RESNET_NAMES.items():
        name = re.sub(pattern, replacement, name)
    return name


@torch.no_grad()
def test_resnet18(tmp_path):
    torch.manual_seed(0)
    blobs = torch.nn.functional.interpolate(torch.rand(1, 3, 9, 9), (224, 224), mode="bilinear")
    picture = (blobs * 200 + torch.rand(blobs.shape) * 55).to(torch.uint8)
    source, path = tmp_path / "picture.ppm", model_path(RESNET18)
    source.write_bytes(b"P6\n224 224\n255\n" + picture[0].permute(1, 2, 0).contiguous().numpy().tobytes())
    results, printed = run_example("resnet", path.parent, source, tmp_path / "out.safetensors")

    config = ResNetConfig(
        layer_type="basic", depths=[2] * 4, hidden_sizes=[64, 128, 256, 512], num_labels=1000
    )
    model = ResNetForImageClassification(config).eval()
    model.load_state_dict({renamed(name): tensor for name, tensor in load_file(path).items()})
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    logits = model((picture / 255 - mean) / std).logits
    torch.testing.assert_close(results["logits"], logits, atol=1e-4, rtol=0)
    assert [int(line.split()[1]) for line in printed.splitlines()] == logits[0].topk(5).indices.tolist()
