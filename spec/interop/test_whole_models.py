"""Published models, and folders of several parts, through the command and into the library that they are for."""

import copy
import os
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import transformers
from huggingface_hub import snapshot_download

from architectures import (
    ARCHITECTURES,
    Architecture,
    assert_close,
    bin_form,
    linear,
    mean_of,
    merge,
    restacked,
    slices,
    statepack,
    text_pair,
)

sys.path.append(os.environ["LOADERS"])

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
PUBLISHED = {
    "google-t5/t5-small": Architecture("T5ForConditionalGeneration", {}, text_pair),
    MINILM: Architecture("BertModel", {}),
    "HuggingFaceTB/SmolLM2-135M-Instruct": Architecture("LlamaForCausalLM", {}),
}
SENTENCES = ["A model is more than its tensors.", "So is a folder."]


def download(name):
    patterns = ["model.safetensors", "*.json", "*.txt", "*.model"]
    return Path(
        snapshot_download(name, allow_patterns=patterns, ignore_patterns=["onnx/*", "openvino/*", "runs/*"])
    )


@pytest.fixture(scope="module", params=PUBLISHED)
def real(request):
    kind, saved = PUBLISHED[request.param], download(request.param)
    model = kind.model_class.from_pretrained(saved, dtype=torch.float32)
    tokens = transformers.AutoTokenizer.from_pretrained(saved)(SENTENCES)

    def check(out, expected=model, tolerance=1e-4):
        loaded, report = kind.model_class.from_pretrained(out, dtype=torch.float32, output_loading_info=True)
        assert not report["missing_keys"]
        assert_close(kind.output(loaded), kind.output(expected), tolerance)
        assert transformers.AutoTokenizer.from_pretrained(out)(SENTENCES) == tokens

    return SimpleNamespace(name=request.param, saved=saved, model=model, check=check)


def test_copy(real, tmp_path):
    statepack("convert", f"{real.name}@{real.saved.name}", tmp_path / "out", "--max-shard-size", "80MB")
    real.check(tmp_path / "out")


def test_cast(real, tmp_path):
    statepack("convert", real.saved, tmp_path / "out", "--dtype", "f16")
    assert transformers.AutoConfig.from_pretrained(tmp_path / "out").dtype == torch.float16
    rounded = copy.deepcopy(real.model)
    for parameter in rounded.parameters():
        parameter.data = parameter.data.half().float()
    real.check(tmp_path / "out", rounded)


def test_merge_with_its_own_pickle(real, tmp_path):
    real.check(merge(linear(real.saved, bin_form(real.model, real.saved, tmp_path / "pickled")), tmp_path))


def test_slices(real, tmp_path):
    count = real.model.config.num_hidden_layers
    expected = restacked(real.model, [0, 1, 2, 2, count - 1], count)
    real.check(merge(slices(real.saved, [0, 3], [2, 3], [count - 1, count]), tmp_path), expected)


def sentence_model(seed, folder):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer.modules import Dense

    torch.manual_seed(seed)
    model = SentenceTransformer(str(download(MINILM)), device="cpu")
    model.insert(2, Dense(384, 24))
    model.save(str(folder), create_model_card=False)
    return model


def test_sentence_transformers_loads_every_part(tmp_path):
    from sentence_transformers import SentenceTransformer

    def embeddings(model):
        model = SentenceTransformer(str(model), device="cpu") if isinstance(model, Path) else model
        return model.float().encode(SENTENCES, convert_to_tensor=True)

    a, b = sentence_model(0, tmp_path / "a"), sentence_model(1, tmp_path / "b")
    statepack("convert", tmp_path / "a", tmp_path / "half", "--dtype", "f16")
    assert_close(embeddings(tmp_path / "half"), embeddings(a), 0.01)
    assert_close(
        embeddings(merge(linear(tmp_path / "a", tmp_path / "b"), tmp_path)), embeddings(mean_of(a, b))
    )
    shutil.rmtree(tmp_path / "out")
    a[0].auto_model.encoder.layer = a[0].auto_model.encoder.layer[:2]
    assert_close(embeddings(merge(slices(tmp_path / "a", [0, 2]), tmp_path)), embeddings(a))


def pipeline(seed, folder, **options):
    import diffusers

    torch.manual_seed(seed)
    sizes = {"block_out_channels": [8], "norm_num_groups": 2, "layers_per_block": 1}
    blocks = {"down_block_types": ["CrossAttnDownBlock2D"], "up_block_types": ["CrossAttnUpBlock2D"]}
    text_config = transformers.CLIPTextConfig(**ARCHITECTURES["clip"].settings["text_config"])
    made = diffusers.StableDiffusionPipeline(
        vae=diffusers.AutoencoderKL(**sizes),
        unet=diffusers.UNet2DConditionModel(
            sample_size=8, cross_attention_dim=16, attention_head_dim=2, **sizes, **blocks
        ),
        text_encoder=transformers.CLIPTextModel(text_config),
        tokenizer=transformers.CLIPTokenizer(
            {"<|startoftext|>": 1, "<|endoftext|>": 2, "a</w>": 0}, [], model_max_length=8
        ),
        scheduler=diffusers.DDIMScheduler(steps_offset=1, clip_sample=False),
        safety_checker=None,
        feature_extractor=None,
        requires_safety_checker=False,
    )
    made.save_pretrained(folder, **options)
    return made


def test_diffusers_loads_every_part(tmp_path):
    import diffusers

    def picture(made):
        made = (
            diffusers.DiffusionPipeline.from_pretrained(made, dtype=torch.float32)
            if isinstance(made, Path)
            else made
        )
        made.set_progress_bar_config(disable=True)
        return made("a", num_inference_steps=2, generator=torch.manual_seed(0), output_type="pt").images

    a, b = pipeline(0, tmp_path / "a", safe_serialization=False), pipeline(1, tmp_path / "b")
    statepack("convert", tmp_path / "a", tmp_path / "half", "--dtype", "f16", "--max-shard-size", "20KB")
    assert not list((tmp_path / "half").rglob("*.bin"))
    assert_close(picture(tmp_path / "half"), picture(a), 0.02)

    parts = {
        name: mean_of(a.components[name], b.components[name]) for name in ("vae", "unet", "text_encoder")
    }
    expected = picture(type(a)(**a.components | parts, requires_safety_checker=False))
    statepack("average", tmp_path / "mean", tmp_path / "a", tmp_path / "b")
    assert_close(picture(tmp_path / "mean"), expected, 1e-3)
    assert_close(picture(merge(linear(tmp_path / "a", tmp_path / "b"), tmp_path)), expected, 1e-3)
