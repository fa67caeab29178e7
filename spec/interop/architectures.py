"""A table of architectures, as tiny random models, and what Transformers computes with a folder of one."""

import copy
import json
import os
import re
import shutil
import subprocess
from dataclasses import dataclass, field

import torch
import transformers

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()

VOCABULARY, LAYERS, IMAGE_TOKEN = 48, 4, 40

TOKENS = {"vocab_size": VOCABULARY, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
BLOCKS = {"hidden_size": 16, "num_attention_heads": 2, "num_hidden_layers": LAYERS, "intermediate_size": 24}
ENCODER = TOKENS | BLOCKS | {"max_position_embeddings": 32}
DECODER = ENCODER | {"num_key_value_heads": 1, "head_dim": 8}
GPT = TOKENS | {"n_embd": 16, "n_head": 2, "n_layer": LAYERS}
VISION = BLOCKS | {"image_size": 8, "patch_size": 4}
TOWER = VISION | {"num_hidden_layers": 2}
T5 = TOKENS | {
    "d_model": 16,
    "d_kv": 8,
    "d_ff": 24,
    "num_heads": 2,
    "num_layers": LAYERS,
    "decoder_start_token_id": 0,
}
BART = TOKENS | {"d_model": 16, "decoder_start_token_id": 2}
for side in ("encoder", "decoder"):
    BART |= {f"{side}_layers": LAYERS, f"{side}_attention_heads": 2, f"{side}_ffn_dim": 24}
TIED, UNTIED = {"tie_word_embeddings": True}, {"tie_word_embeddings": False}
WINDOW = {"sliding_window": 3}


def draw(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(1))


def text():
    return {"input_ids": torch.tensor([[1, 7, 30, 5, 19, 11, 23, 8, 2]])}


def text_pair():
    return text() | {"decoder_input_ids": torch.tensor([[2, 9, 14, 27]])}


def image():
    return {"pixel_values": draw(1, 3, 8, 8)}


def text_and_image():
    return image() | {"input_ids": torch.tensor([[1, 7, *[IMAGE_TOKEN] * 4, 19, 11, 2]])}


def text_and_patches():
    ids = text_and_image()["input_ids"]
    grid = {"image_grid_thw": torch.tensor([[1, 4, 4]]), "mm_token_type_ids": (ids == IMAGE_TOKEN).int()}
    return grid | {"input_ids": ids, "pixel_values": draw(16, 24)}


def speech():
    return {"input_features": draw(1, 6, 16), "decoder_input_ids": text_pair()["decoder_input_ids"]}


@dataclass
class Architecture:
    class_name: str
    settings: dict
    inputs: object = text
    # Whether it has a stack of like layers, so that slices mean something.
    has_layers: bool = True
    # Keys that older releases of Transformers did not write, and that it works out from others.
    implied: list = field(default_factory=list)

    @property
    def model_class(self):
        return getattr(transformers, self.class_name)

    def make(self, seed=0):
        """A model whose every weight matters to its output."""
        torch.manual_seed(seed)
        settings = json.loads(
            json.dumps(self.settings)
        )  # Configurations change the dictionaries that they get.
        model = self.model_class(self.model_class.config_class(**settings)).eval()
        for name, parameter in model.named_parameters():
            is_gain = parameter.ndim == 1 and name.endswith("weight")
            if parameter.requires_grad:  # Marian's positions are fixed, and not saved.
                torch.nn.init.normal_(parameter, mean=float(is_gain), std=0.2)
        return model

    def save(self, model, folder):
        """As Transformers saves it, with each tied weight once."""
        model.save_pretrained(folder)
        config = json.loads((folder / "config.json").read_text())
        for section in (config, config.get("text_config", {})):
            for key in self.implied:
                section.pop(key, None)
        (folder / "config.json").write_text(json.dumps(config, indent=2))
        return folder

    def load(self, folder, **options):
        """The model in a folder, which must have all that Transformers expects and nothing else."""
        model, report = self.model_class.from_pretrained(folder, output_loading_info=True, **options)
        assert not any(report.values()), report
        return model

    @torch.no_grad()
    def output(self, model):
        """The logits, or else the last hidden state."""
        dtype = next(model.parameters()).dtype
        inputs = {key: x.to(dtype) if x.is_floating_point() else x for key, x in self.inputs().items()}
        return model.eval()(**inputs)[0].float()


def vision_language(class_name, text_config, vision_config, inputs=text_and_image, **settings):
    sections = {"text_config": text_config, "vision_config": vision_config}
    return Architecture(class_name, sections | settings, inputs)


EXPERTS = {"num_experts_per_tok": 2, "moe_intermediate_size": 8}
QWEN_VISION = {"depth": 2, "hidden_size": 16, "out_hidden_size": 16, "num_heads": 2, "intermediate_size": 24}
MROPE = {"rope_parameters": {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [2, 1, 1]}}

ARCHITECTURES = {
    # Causal
    "llama": Architecture("LlamaForCausalLM", DECODER | UNTIED),
    "llama-tied": Architecture("LlamaForCausalLM", DECODER | TIED),
    "qwen2": Architecture(
        "Qwen2ForCausalLM",
        DECODER | TIED | WINDOW | {"use_sliding_window": True, "max_window_layers": 2},
        implied=["layer_types"],
    ),
    "qwen3": Architecture("Qwen3ForCausalLM", DECODER | UNTIED),
    "gemma2": Architecture(
        "Gemma2ForCausalLM", DECODER | WINDOW, implied=["layer_types", "tie_word_embeddings"]
    ),
    "phi3": Architecture("Phi3ForCausalLM", DECODER),
    "gpt2": Architecture("GPT2LMHeadModel", GPT | {"n_positions": 32}, implied=["tie_word_embeddings"]),
    "gptj": Architecture("GPTJForCausalLM", GPT | {"n_positions": 32, "rotary_dim": 4}),
    "gpt-neox": Architecture("GPTNeoXForCausalLM", ENCODER),
    "opt": Architecture("OPTForCausalLM", ENCODER | {"ffn_dim": 24, "word_embed_proj_dim": 16}),
    "bloom": Architecture("BloomForCausalLM", TOKENS | {"hidden_size": 16, "n_head": 2, "n_layer": LAYERS}),
    "falcon": Architecture("FalconForCausalLM", ENCODER),
    "mamba": Architecture("MambaForCausalLM", TOKENS | {"hidden_size": 16, "num_hidden_layers": LAYERS}),
    # Mixtures of experts
    "mixtral": Architecture("MixtralForCausalLM", DECODER | {"num_local_experts": 3}),
    "qwen3-moe": Architecture("Qwen3MoeForCausalLM", DECODER | EXPERTS | TIED | {"num_experts": 3}),
    # Masked
    "bert": Architecture("BertForMaskedLM", ENCODER),
    "roberta": Architecture("RobertaForMaskedLM", ENCODER),
    "distilbert": Architecture(
        "DistilBertForMaskedLM", TOKENS | {"dim": 16, "n_heads": 2, "n_layers": LAYERS, "hidden_dim": 24}
    ),
    "electra": Architecture("ElectraForMaskedLM", ENCODER | {"embedding_size": 8}),
    "modernbert": Architecture(
        "ModernBertForMaskedLM", ENCODER | {"local_attention": 4, "cls_token_id": 1, "sep_token_id": 2}
    ),
    # Classifiers, and the encoder of a sentence model
    "bert-classifier": Architecture("BertForSequenceClassification", ENCODER | {"num_labels": 3}),
    "deberta-classifier": Architecture(
        "DebertaV2ForSequenceClassification", ENCODER | {"pooler_hidden_size": 16}
    ),
    "llama-classifier": Architecture("LlamaForSequenceClassification", DECODER | TIED),
    "mpnet": Architecture("MPNetModel", ENCODER),
    # Encoders with decoders
    "t5": Architecture("T5ForConditionalGeneration", T5, text_pair),
    "bart": Architecture("BartForConditionalGeneration", BART, text_pair),
    "marian": Architecture("MarianMTModel", BART | {"decoder_vocab_size": VOCABULARY}, text_pair),
    "prophetnet": Architecture(
        "ProphetNetForConditionalGeneration",
        TOKENS
        | {"hidden_size": 16, "encoder_ffn_dim": 24, "decoder_ffn_dim": 24, "max_position_embeddings": 32}
        | {"num_encoder_layers": LAYERS, "num_decoder_layers": LAYERS, "use_cache": False},
        text_pair,
    ),
    "whisper": Architecture(
        "WhisperForConditionalGeneration", BART | {"num_mel_bins": 6, "max_source_positions": 8}, speech
    ),
    # Vision
    "vit": Architecture("ViTForImageClassification", VISION, image),
    "resnet": Architecture(
        "ResNetForImageClassification",
        {"embedding_size": 4, "hidden_sizes": [8, 16], "depths": [1, 2]},
        image,
        has_layers=False,
    ),
    # Vision and language
    "clip": vision_language("CLIPModel", ENCODER, TOWER, lambda: text() | image(), projection_dim=8),
    "llava": vision_language(
        "LlavaForConditionalGeneration",
        DECODER | {"model_type": "llama"},
        TOWER | {"model_type": "clip_vision_model"},
        image_token_index=IMAGE_TOKEN,
    ),
    "gemma3": vision_language(
        "Gemma3ForConditionalGeneration",
        DECODER | WINDOW,
        TOWER,
        image_token_index=IMAGE_TOKEN,
        mm_tokens_per_image=4,
    ),
    "qwen2.5-vl": vision_language(
        "Qwen2_5_VLForConditionalGeneration",
        DECODER | MROPE,
        QWEN_VISION | {"patch_size": 2, "window_size": 4, "fullatt_block_indexes": [1]},
        text_and_patches,
        image_token_id=IMAGE_TOKEN,
        **TIED,
    ),
}


def bin_form(model, saved, folder):
    """A copy of the folder `saved` as older releases wrote it: one pickle, with a tied weight under each name."""
    from transformers.core_model_loading import revert_weight_conversion

    shutil.copytree(saved, folder, ignore=shutil.ignore_patterns("*.safetensors*"))
    torch.save(revert_weight_conversion(model, model.state_dict()), folder / "pytorch_model.bin")
    return folder


def mean_of(a, b):
    mean = copy.deepcopy(a)
    with torch.no_grad():
        for x, y in zip(mean.parameters(), b.parameters(), strict=True):
            x.add_(y).div_(2)
    return mean


def restacked(model, order, count=LAYERS):
    """A model that has these layers, each of its own kind, in every stack of `count`."""
    config, state = copy.deepcopy(model.config), model.state_dict()
    stacks = [
        name + "."
        for name, module in model.named_modules()
        if isinstance(module, torch.nn.ModuleList) and len(module) == count
    ]
    for section in (config, getattr(config, "text_config", config)):
        for key, value in list(vars(section).items()):
            if "layer" in key and isinstance(value, list) and len(value) == count:
                setattr(section, key, [value[i] for i in order])
            elif re.fullmatch(r"(num|n)_\w*layers?|\w*coder_layers", key) and value == count:
                setattr(section, key, len(order))

    def origin(name):
        for stack in stacks:
            if name.startswith(stack):
                number, rest = name.removeprefix(stack).split(".", 1)
                return f"{stack}{order[int(number)]}.{rest}"
        return name

    result = type(model)(config)
    result.load_state_dict({name: state[origin(name)] for name in result.state_dict()})
    return result


class Refused(Exception):
    """The command has said why it will not do a job."""


def statepack(*arguments):
    done = subprocess.run(
        [os.environ["STATEPACK"], *map(str, arguments)], capture_output=True, text=True, check=False
    )
    if done.returncode == 2:
        raise Refused(done.stderr)
    done.check_returncode()
    return done.stdout


def merge(recipe, folder):
    (folder / "recipe.yml").write_text(json.dumps(recipe))
    statepack("merge", folder / "recipe.yml", folder / "out")
    return folder / "out"


def linear(*folders):
    return {
        "merge_method": "linear",
        "models": [{"model": str(f)} for f in folders],
        "parameters": {"weight": 1},
    }


def slices(folder, *ranges):
    sources = [{"sources": [{"model": str(folder), "layer_range": bounds}]} for bounds in ranges]
    return {"merge_method": "passthrough", "slices": sources}


def assert_close(actual, expected, tolerance=1e-4):
    """Within a fraction of the largest expected value."""
    torch.testing.assert_close(actual, expected, rtol=0, atol=tolerance * expected.abs().max().item())
