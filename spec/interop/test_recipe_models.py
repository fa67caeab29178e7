"""What `statepack merge` makes of tokenizers, heads and kinds of layer, as mergekit and Transformers see it."""

import json

import pytest
import tokenizers
import torch
import transformers
from safetensors.torch import load_file, save_file

from architectures import Refused, statepack
from test_recipes import load_whole, merge_both

SIZES = {"hidden_size": 8, "num_attention_heads": 2, "num_hidden_layers": 2, "intermediate_size": 6}


def randomized(model):
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    return model.eval()


def merge(recipe, folder):
    (folder / "recipe.yml").write_text(recipe)
    statepack("merge", folder / "recipe.yml", folder / "out")
    return folder / "out"


@pytest.fixture(scope="module")
def worded(tmp_path_factory):
    """Models whose tokens differ. Their heads have a bias, and `p` has rows to spare.

    mergekit remembers models by name, so these must not be those of another test.
    """
    folder = tmp_path_factory.mktemp("worded")
    torch.manual_seed(0)

    def save(name, pieces, added=(), end="</s>", spare=0, template=None):
        vocabulary = {token: i for i, token in enumerate(["<unk>", "</s>", *pieces])}
        tokenizer = transformers.PreTrainedTokenizerFast(
            tokenizer_object=tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, [], unk_token="<unk>")),
            unk_token="<unk>",
            chat_template=template,
        )
        tokenizer.add_tokens(list(added))
        tokenizer.add_special_tokens({"eos_token": end})
        tokenizer.save_pretrained(folder / name)
        ids = {"eos_token_id": tokenizer.eos_token_id, "bos_token_id": None}
        config = transformers.PhiConfig(**SIZES, **ids, vocab_size=len(tokenizer) + spare)
        randomized(transformers.PhiForCausalLM(config)).save_pretrained(folder / name)

    save("p", "abc", spare=4)
    save("q", "bade", ["<x>"], "<end>", template="{{ 'b' }}")
    save("r", "abdé", ["<y>", "<x>"], template="{{ 'c' }}")
    save("s", "abc", template="{{ 'c' }}")
    return folder


MODELS = "base_model: p\nmodels: [{model: q}, {model: r}]\nparameters: {weight: 0.6}\n"
TOKENS = """
tokenizer:
  tokens:
    a: {source: q}
    b: {source: r, force: true}
    d: {source: q}
    c: {source: {kind: zero}}
    <new>: {source: {kind: model_token, model: q, token: e}}
    <|other|>: {source: {kind: model_token, model: r, token_id: 3}}
"""


@pytest.mark.parametrize(
    ("method", "keys"),
    [
        ("linear", "tokenizer_source: union"),
        ("ties", "tokenizer_source: base"),
        ("task_arithmetic", "tokenizer_source: q"),
        ("model_stock", "tokenizer: {source: s}"),
        ("multislerp", "tokenizer: {pad_to_multiple_of: 16}"),
        ("linear", TOKENS),
    ],
)
def test_rows_are_matched_by_token(worded, tmp_path, monkeypatch, method, keys):
    monkeypatch.chdir(worded)
    ours, theirs = merge_both(f"merge_method: {method}\n{MODELS}{keys}", tmp_path)
    mine, other = (transformers.AutoTokenizer.from_pretrained(tmp_path / side) for side in ("ours", "theirs"))
    assert sorted(mine.get_vocab()) == sorted(other.get_vocab())
    assert (mine.eos_token, mine.chat_template) == (other.eos_token, other.chat_template)
    text = "abd<x>c<end><new>"
    assert mine.tokenize(text) == other.tokenize(text)
    assert mine.decode(mine.encode(text), True) == other.decode(other.encode(text), True)

    # mergekit's order of new tokens changes from run to run.
    order = other.convert_tokens_to_ids(mine.convert_ids_to_tokens(range(len(mine))))
    for name in ("model.embed_tokens.weight", "lm_head.weight", "lm_head.bias"):
        theirs[name] = torch.cat([theirs[name][order], theirs[name][len(order) :]])
    torch.testing.assert_close(ours, theirs, atol=1e-5, rtol=1e-5)
    model = load_whole(tmp_path / "ours")
    assert model.config.eos_token_id == model.generation_config.eos_token_id == mine.eos_token_id


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("auto", "c"),
        ("'{{ messages | length }}'", "3"),
        ("alpaca", "S\n\n### Instruction:\nU\n\n### Response:\nA\n\n### Response:\n"),
        ("chatml", "<|im_start|>system\nS<|im_end|>\n<|im_start|>user\nU<|im_end|>\n"),
        ("exaone", "[|system|]S[|endofturn|]\n[|user|]U\n[|assistant|]A[|endofturn|]\n[|assistant|]"),
        ("llama3", "<s><|start_header_id|>system<|end_header_id|>\n\nS<|eot_id|><|start_header_id|>user"),
        ("mistral", "<s> [INST] S\n\nU [/INST] A</s>"),
    ],
)
def test_chat_templates(worded, tmp_path, monkeypatch, template, expected):
    monkeypatch.chdir(worded)
    models = "base_model: p\nmodels: [{model: q}, {model: r}, {model: s}]\ntokenizer_source: base"
    out = merge(f"merge_method: karcher\n{models}\nchat_template: {template}", tmp_path)
    tokenizer = transformers.AutoTokenizer.from_pretrained(out, bos_token="<s>")
    messages = [{"role": role, "content": role[0].upper()} for role in ("system", "user", "assistant")]
    assert tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True).startswith(
        expected
    )


@pytest.mark.parametrize("base_class", ["BertModel", "BertForMaskedLM"])
def test_a_classifier_beside_its_base_with_old_names(tmp_path, monkeypatch, base_class):
    monkeypatch.chdir(tmp_path)
    config = transformers.BertConfig(**SIZES, vocab_size=11)
    base = randomized(getattr(transformers, base_class)(config))
    base.save_pretrained("base")
    old = {
        name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): t
        for name, t in load_file("base/model.safetensors").items()
    }
    save_file(old, "base/model.safetensors")
    config = transformers.BertConfig(**SIZES, vocab_size=11, num_labels=3)
    tuned = randomized(transformers.BertForSequenceClassification(config))
    tuned.save_pretrained("tuned")

    recipe = "merge_method: task_arithmetic\nbase_model: base\nmodels: [{model: tuned}]\nparameters: {weight: 0.25}\n"
    with pytest.raises(Refused, match="missing: keep"):
        merge(recipe, tmp_path)
    merged = transformers.AutoModelForSequenceClassification.from_pretrained(
        merge(recipe + "missing: keep", tmp_path)
    )
    body = {f"bert.{name}": t for name, t in base.base_model.state_dict().items()}
    want = {name: body[name].lerp(t, 0.25) if name in body else t for name, t in tuned.state_dict().items()}
    torch.testing.assert_close(dict(merged.state_dict()), want)


WINDOW = {"sliding_window": 2, "num_key_value_heads": 1, "head_dim": 4, "pad_token_id": 0}
KINDS = {
    "gemma2": WINDOW,
    "gemma3_text": WINDOW | {"sliding_window_pattern": 3},
    "cohere2": WINDOW,
    "olmo3": WINDOW,
    "qwen3": WINDOW | {"use_sliding_window": True, "max_window_layers": 2},
    "smollm3": WINDOW,
    "gpt_neo": {"window_size": 2, "attention_types": [[["global", "local"], 3]]},
    "ernie4_5_moe": {"num_key_value_heads": 1, "moe_num_experts": 4, "moe_k": 2, "moe_intermediate_size": 4}
    | {"moe_layer_start_index": 0},
    "qwen2_moe": {
        "num_key_value_heads": 1,
        "mlp_only_layers": [1, 4],
        "num_experts": 4,
        "moe_intermediate_size": 4,
        "shared_expert_intermediate_size": 4,
    },
}


@pytest.mark.parametrize("kind", KINDS)
def test_sliced_layers_compute_what_they_did(tmp_path, monkeypatch, kind):
    """Each layer of the result gets the input that it had in its model, and must give the same output."""
    monkeypatch.chdir(tmp_path)
    sizes = SIZES | {"num_hidden_layers": 6, "vocab_size": 11} | KINDS[kind]
    if kind == "gpt_neo":
        sizes["num_layers"] = sizes.pop("num_hidden_layers")
    config = transformers.AutoConfig.for_model(kind, **sizes)
    randomized(transformers.AutoModelForCausalLM.from_config(config)).save_pretrained("model")
    saved = json.loads((tmp_path / "model/config.json").read_text())
    saved.pop("layer_types", None)
    (tmp_path / "model/config.json").write_text(json.dumps(saved))
    slices = [{"sources": [{"model": "model", "layer_range": r}]} for r in ([1, 6], [2, 5])]
    merged = load_whole(merge(f"merge_method: passthrough\nslices: {slices}", tmp_path))

    def outputs(model):
        given, results = torch.randn(1, 5, 8, generator=torch.manual_seed(0)), []
        for layer in getattr(model.base_model, "layers", None) or model.base_model.h:
            layer.register_forward_pre_hook(lambda _, arguments: (given, *arguments[1:]))
            layer.register_forward_hook(lambda _, __, result: results.append(result[0]))
        model(torch.arange(1, 6)[None])
        return results

    before = outputs(load_whole("model"))
    torch.testing.assert_close(outputs(merged), before[1:6] + before[2:5])


def test_slices_of_a_t5_whose_decoder_has_no_count_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config = transformers.T5Config(vocab_size=11, d_model=8, d_kv=4, d_ff=6, num_heads=2, num_layers=3)
    transformers.T5ForConditionalGeneration(config).save_pretrained("t5")
    saved = json.loads((tmp_path / "t5/config.json").read_text())
    del saved["num_decoder_layers"]
    (tmp_path / "t5/config.json").write_text(json.dumps(saved))
    slices = [{"sources": [{"model": "t5", "layer_range": r}]} for r in ([0, 3], [1, 3])]
    config = transformers.AutoConfig.from_pretrained(
        merge(f"merge_method: passthrough\nslices: {slices}", tmp_path)
    )
    assert (config.num_layers, config.num_decoder_layers) == (5, 5)
