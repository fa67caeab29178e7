"""Adapters on the table of architectures, and on real models. What PEFT computes with the live adapter is the truth."""

import json
import os

import peft
import pytest
import torch
import transformers
from huggingface_hub import snapshot_download
from safetensors.torch import load_file

from architectures import ARCHITECTURES, ENCODER, VOCABULARY, Architecture, Refused, assert_close, statepack

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")

LAYERS = (torch.nn.Linear, transformers.Conv1D)


def linear_layers(model):
    """The names of those that a LoRA can change: the head is left alone, and some models bypass a layer's module."""
    bypassed = ("mixer.out_proj", "mixer.dt_proj", "head.attention.out_proj")
    head = model.get_output_embeddings()
    names = [name for name, m in model.named_modules() if isinstance(m, LAYERS) and m is not head]
    convolutions = [name for name, m in model.named_modules() if isinstance(m, torch.nn.Conv2d)]
    return [name for name in names if not name.endswith(bypassed)] + convolutions[:2]


def named(model, kind):
    return [name for name, module in model.named_modules() if isinstance(module, kind)]


def embeddings(model):
    size = model.config.get_text_config().to_dict().get("vocab_size")
    return [
        name for name in named(model, torch.nn.Embedding) if model.get_submodule(name).num_embeddings == size
    ]


def plain(model):
    """On every linear layer, and on the experts of a mixture."""
    experts = [name for name, p in model.named_parameters() if p.ndim == 3 and ".experts." in name]
    return {"target_modules": linear_layers(model), "target_parameters": experts or None}


def on_the_ends(model):
    """On the embedding, with the head and a norm trained in full."""
    head = model.get_output_embeddings()
    saved = [name for name, m in model.named_modules() if m is head or name.endswith(("classifier", "score"))]
    saved += [name for name, _ in model.named_modules() if name.lower().endswith(("norm", "ln_f"))][-1:]
    return {"target_modules": linear_layers(model)[:2] + embeddings(model), "modules_to_save": saved}


def with_patterns(model):
    """DoRA and rsLoRA, with ranks and alphas of their own for some layers, and trained biases."""
    layers = linear_layers(model)
    patterns = {"rank_pattern": {layers[1]: 3}, "alpha_pattern": {layers[0]: 1, r"[12]\..*": 7}}
    return {"target_modules": layers, "use_dora": True, "use_rslora": True, "bias": "all"} | patterns


def train(model, folder, scale=0.1, **settings):
    """Saves a random adapter of the model, and returns the two together."""
    torch.manual_seed(2)
    live = peft.get_peft_model(model, peft.LoraConfig(r=2, lora_alpha=3, **settings))
    with torch.no_grad():
        for parameter in live.parameters():
            if parameter.requires_grad:
                parameter.add_(torch.randn_like(parameter) * scale)
    live.save_pretrained(folder)
    return live


def check_fold(architecture, base, folder, kind, trained_as=None, prepare=lambda model: None, scale=0.1):
    """Returns the folded model, which computes what the live adapter does."""
    trained_as = trained_as or architecture
    model = trained_as.model_class.from_pretrained(base, dtype=torch.float32)
    prepare(model)
    before = trained_as.output(model)
    live = train(model, folder / "adapter", scale, **kind(model))
    expected = trained_as.output(live)
    assert not torch.allclose(expected, before, rtol=2e-3, atol=1e-4)
    statepack("lora", base, folder / "adapter", folder / "out")
    folded = trained_as.load(folder / "out")
    assert_close(trained_as.output(folded), expected)
    return folded


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folders = {}

    def folder_of(name):
        if name not in folders:
            folders[name] = ARCHITECTURES[name].save(
                ARCHITECTURES[name].make(), tmp_path_factory.mktemp("base")
            )
        return folders[name]

    return folder_of


@pytest.mark.parametrize("kind", [plain, on_the_ends, with_patterns])
@pytest.mark.parametrize("name", ARCHITECTURES)
def test_an_adapter_folds_in(saved, tmp_path, name, kind):
    check_fold(ARCHITECTURES[name], saved(name), tmp_path, kind)


def few(model):
    return {"target_modules": linear_layers(model)[:3]}


def saved_embedding(model):
    return few(model) | {"modules_to_save": embeddings(model)}


def kept_tied(model):
    return few(model) | {"modules_to_save": ["embed_tokens"], "ensure_weight_tying": True}


def on_the_head(model):
    return {
        "target_modules": [name for name, m in model.named_modules() if m is model.get_output_embeddings()]
    }


def trained_tokens(model):
    return few(model) | {"trainable_token_indices": [30, 7]}


@pytest.mark.parametrize(
    ("name", "kind", "tied"),
    [
        *((name, saved_embedding, None) for name in ("llama-tied", "gpt2", "bert", "t5", "bart", "gemma3")),
        *(
            (name, on_the_head, None)
            for name in ("llama-tied", "gpt2", "gpt-neox", "roberta", "t5", "whisper")
        ),
        *((name, trained_tokens, True) for name in ("llama-tied", "gpt2")),
        ("llama", trained_tokens, False),
        ("llama-tied", kept_tied, True),
        ("llama-tied", few, True),
    ],
)
def test_ties_are_those_of_the_live_model(saved, tmp_path, name, kind, tied):
    folded = check_fold(ARCHITECTURES[name], saved(name), tmp_path, kind)
    assert tied in (None, folded.config.tie_word_embeddings)


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        *((name, few) for name in ("llama", "llama-tied", "bert", "bart")),
        *(("llama-tied", kind) for kind in (saved_embedding, on_the_ends, trained_tokens)),
    ],
)
def test_a_larger_vocabulary_reaches_the_result(saved, tmp_path, name, kind):
    def resize(model):
        model.resize_token_embeddings(VOCABULARY + 3, mean_resizing=False)

    folded = check_fold(ARCHITECTURES[name], saved(name), tmp_path, kind, prepare=resize)
    assert folded.config.get_text_config().vocab_size == VOCABULARY + 3


@pytest.mark.parametrize(
    ("name", "class_name", "settings"),
    [
        ("llama", "LlamaForSequenceClassification", {"task_type": "SEQ_CLS"}),
        ("gpt2", "GPT2ForSequenceClassification", {"task_type": "SEQ_CLS"}),
        ("gpt-neox", "GPTNeoXForTokenClassification", {"task_type": "TOKEN_CLS"}),
        ("bert", "BertForQuestionAnswering", {"task_type": "QUESTION_ANS"}),
        ("bert", "BertForSequenceClassification", {"modules_to_save": ["classifier", "pooler"]}),
        ("distilbert", "DistilBertForSequenceClassification", {"task_type": "SEQ_CLS"}),
        ("modernbert", "ModernBertForSequenceClassification", {"task_type": "SEQ_CLS"}),
        ("roberta", "RobertaForSequenceClassification", {"task_type": "SEQ_CLS"}),
        ("vit", "ViTForImageClassification", {"modules_to_save": ["classifier"]}),
    ],
)
def test_a_task_gets_its_class_and_labels(saved, tmp_path, name, class_name, settings):
    task = Architecture(class_name, {}, ARCHITECTURES[name].inputs)
    labels = {} if "Question" in class_name else {"id2label": dict(enumerate("abcde"))}
    model = task.model_class.from_pretrained(saved(name), ignore_mismatched_sizes=True, **labels)
    live = train(model, tmp_path / "adapter", **few(model), **settings)
    if name == "llama":
        model.config.save_pretrained(tmp_path / "adapter")
    statepack("lora", saved(name), tmp_path / "adapter", tmp_path / "out")
    folded = task.load(tmp_path / "out")
    assert_close(task.output(folded), task.output(live))
    assert json.loads((tmp_path / "out/config.json").read_text())["architectures"] == [class_name]
    assert folded.config.id2label[1] == ("b" if name == "llama" else "LABEL_1")


@pytest.mark.parametrize(
    ("class_name", "settings"),
    [
        ("MobileBertForMaskedLM", {"embedding_size": 8, "intra_bottleneck_size": 8}),
        ("EsmForMaskedLM", {"position_embedding_type": "rotary"}),
    ],
)
def test_an_adapter_on_an_unusual_head(tmp_path, class_name, settings):
    architecture = Architecture(class_name, ENCODER | settings)
    base = architecture.save(architecture.make(), tmp_path / "base")
    check_fold(architecture, base, tmp_path, lambda _: {"target_modules": ["dense", "decoder"]})


def test_a_classifier_whose_pooler_was_never_saved_is_refused(saved, tmp_path):
    model = transformers.BertForSequenceClassification.from_pretrained(saved("bert"))
    train(model, tmp_path / "adapter", **few(model), task_type="SEQ_CLS")
    with pytest.raises(Refused, match="pooler"):
        statepack("lora", saved("bert"), tmp_path / "adapter", tmp_path / "out")


def fine_tune(model):
    """Changes each linear layer by rank 2, and every other weight freely."""
    torch.manual_seed(3)
    linear = {module.weight for module in model.modules() if isinstance(module, LAYERS)}
    with torch.no_grad():
        for x in model.parameters():
            x += 0.05 * (
                torch.randn(len(x), 2) @ torch.randn(2, x.shape[1]) if x in linear else torch.randn_like(x)
            )
    return model


def check_extraction(architecture, base, tuned, folder):
    architecture.save(tuned, folder / "tuned")
    statepack("extract", base, folder / "tuned", folder / "adapter", "--rank", 2)
    expected = architecture.output(architecture.load(folder / "tuned"))
    fresh = architecture.model_class.from_pretrained(base, num_labels=tuned.config.num_labels)
    assert_close(architecture.output(peft.PeftModel.from_pretrained(fresh, folder / "adapter")), expected)
    statepack("lora", base, folder / "adapter", folder / "out")
    assert_close(architecture.output(architecture.load(folder / "out")), expected)


@pytest.mark.parametrize(
    "name", [name for name in ARCHITECTURES if name != "resnet"]
)  # which has no linear layers
def test_an_extracted_adapter_restores_a_change_of_its_rank(saved, tmp_path, name):
    architecture = ARCHITECTURES[name]
    check_extraction(architecture, saved(name), fine_tune(architecture.make()), tmp_path)
    factors = [
        x for key, x in load_file(tmp_path / "adapter/adapter_model.safetensors").items() if "lora_A" in key
    ]
    assert len(factors) >= 4


def test_an_extracted_adapter_has_a_new_head_or_an_untied_one(saved, tmp_path):
    classifier = Architecture("DistilBertForSequenceClassification", {})
    tuned = classifier.model_class.from_pretrained(saved("distilbert"), num_labels=3)
    check_extraction(classifier, saved("distilbert"), fine_tune(tuned), tmp_path / "classifier")
    tuned = ARCHITECTURES["llama-tied"].make()
    tuned.lm_head.weight, tuned.config.tie_word_embeddings = (
        torch.nn.Parameter(tuned.lm_head.weight.clone()),
        False,
    )
    check_extraction(ARCHITECTURES["llama"], saved("llama-tied"), fine_tune(tuned), tmp_path / "untied")


REAL = {
    "google-t5/t5-small": ARCHITECTURES["t5"],
    "sentence-transformers/all-MiniLM-L6-v2": Architecture("BertModel", {}),
    "HuggingFaceTB/SmolLM2-135M-Instruct": ARCHITECTURES["llama"],
}


def download(name):
    return snapshot_download(name, allow_patterns=["*.json", "model.safetensors"])


@pytest.mark.parametrize("name", REAL)
def test_adapters_fold_into_a_real_model(tmp_path, name):
    statepack("convert", download(name), tmp_path / "base", "--dtype", "f32")
    for kind in (plain, on_the_ends, with_patterns):
        check_fold(REAL[name], tmp_path / "base", tmp_path, kind, scale=0.01)


def test_a_sentence_model_gets_the_modules_that_were_saved_with_its_adapter(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(os.environ["LOADERS"])
    from sentence_transformers import SentenceTransformer, models

    base, sentences = download("sentence-transformers/all-MiniLM-L6-v2"), ["An adapter.", "Its base."]
    torch.manual_seed(0)
    live = SentenceTransformer(
        modules=[models.Transformer(base), models.Pooling(384, "cls"), models.Dense(384, 8)]
    )
    encoder = live[0].auto_model
    live.save(str(tmp_path / "adapter"))
    for name in ("model.safetensors", "config.json"):
        (tmp_path / "adapter" / name).unlink()
    train(encoder, tmp_path / "adapter", **few(encoder))
    statepack("lora", base, tmp_path / "adapter", tmp_path / "out")
    folded = SentenceTransformer(str(tmp_path / "out"))
    assert_close(*(model.encode(sentences, convert_to_tensor=True) for model in (folded, live)))


def test_a_pipeline_gets_the_adapter_that_diffusers_saves(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(os.environ["LOADERS"])
    import diffusers

    torch.manual_seed(0)
    blocks = {
        "down_block_types": ["AttnDownBlock2D"],
        "up_block_types": ["AttnUpBlock2D"],
        "block_out_channels": [8],
    }
    unet = diffusers.UNet2DModel(sample_size=4, layers_per_block=1, norm_num_groups=2, **blocks)
    diffusers.DDPMPipeline(unet, diffusers.DDPMScheduler()).save_pretrained(tmp_path / "base")
    lora = peft.LoraConfig(
        r=2, lora_alpha=9, target_modules=["to_q", "to_out.0", "conv1"], init_lora_weights=False
    )
    peft.inject_adapter_in_model(lora, unet)
    diffusers.loaders.StableDiffusionLoraLoaderMixin.save_lora_weights(
        tmp_path / "adapter", peft.get_peft_model_state_dict(unet), unet_lora_adapter_metadata=lora.to_dict()
    )
    statepack("lora", tmp_path / "base", tmp_path / "adapter", tmp_path / "out")
    folded, image = diffusers.DDPMPipeline.from_pretrained(tmp_path / "out").unet, torch.randn(1, 3, 4, 4)
    assert_close(folded(image, 5).sample, unet(image, 5).sample)


def test_a_real_extraction_has_the_energy_of_the_exact_decomposition(tmp_path):
    folders = [download("HuggingFaceTB/SmolLM2-135M" + ending) for ending in ("", "-Instruct")]
    statepack("extract", *folders, tmp_path / "adapter", "--rank", 16)
    adapter = load_file(tmp_path / "adapter/adapter_model.safetensors")
    base, tuned = (load_file(f"{folder}/model.safetensors") for folder in folders)
    modules = json.loads((tmp_path / "adapter/adapter_config.json").read_text())["target_modules"]
    assert len(modules) == 30 * 7
    for module in modules[::5]:
        change = tuned[f"{module}.weight"].float() - base[f"{module}.weight"].float()
        product = (
            adapter[f"base_model.model.{module}.lora_B.weight"]
            @ adapter[f"base_model.model.{module}.lora_A.weight"]
        )
        energy = change.square().sum() - (change - product).square().sum()
        assert energy > 0.99 * torch.linalg.svdvals(change)[:16].square().sum(), module
