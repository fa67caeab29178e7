"""PEFT's settings, and `alpha_pattern` against Python's regular expressions."""

import contextlib
import random
import re

import peft
import pytest
import torch
import transformers

from support import LuaError, run_lua

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")

SIZES = {
    "vocab_size": 23,
    "hidden_size": 8,
    "num_attention_heads": 2,
    "num_hidden_layers": 2,
    "pad_token_id": 0,
}
LLAMA = transformers.LlamaConfig(**SIZES, intermediate_size=12, tie_word_embeddings=True)
TOKENS = torch.arange(1, 9)[None]


def train(folder, config, **settings):
    """Saves a base and a random adapter of it, and returns PEFT's merge of the two."""
    torch.manual_seed(0)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder / "base")
    lora = peft.LoraConfig(r=4, lora_alpha=12, **{"target_modules": ["q_proj", "up_proj"]} | settings)
    adapted = peft.get_peft_model(transformers.AutoModelForCausalLM.from_pretrained(folder / "base"), lora)
    with torch.no_grad():
        for parameter in adapted.parameters():
            if parameter.requires_grad:
                parameter.add_(torch.randn_like(parameter) * 0.1)
    adapted.save_pretrained(folder / "adapter")
    return adapted.merge_and_unload().eval()


def merge(folder):
    paths = [folder / name for name in ("base", "adapter", "out")]
    run_lua('sp.merge.lora(arg[1], arg[2], { out = arg[3] .. "/", like = arg[1] })', *paths)
    return transformers.AutoModelForCausalLM.from_pretrained(folder / "out")


def assert_same_model(got, want):
    torch.testing.assert_close(got.state_dict(), want.state_dict())
    torch.testing.assert_close(got(TOKENS).logits, want(TOKENS).logits)


@pytest.mark.parametrize(
    "settings",
    [
        {"init_lora_weights": False},
        {"init_lora_weights": "gaussian"},
        {"init_lora_weights": "orthogonal"},
        {"alpha_pattern": {r"layers\.0\.\w+\.(q|k)_proj": 64, r"layers\.\d{1,2}\..*?proj": 3}},
        {"alpha_pattern": {"^q_proj": 64, "proj": 5, "up_proj|nothing": 7}, "rank_pattern": {"up_proj": 2}},
    ],
    ids=str,
)
def test_safe_settings(tmp_path, settings):
    want = train(tmp_path, LLAMA, **settings)
    assert_same_model(merge(tmp_path), want)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"init_lora_weights": "olora"}, "olora"),
        ({"layer_replication": [(0, 2), (1, 2)]}, "layer_replication"),
    ],
    ids=str,
)
def test_other_settings_are_refused_by_name(tmp_path, settings, message):
    train(tmp_path, LLAMA, **settings)
    with pytest.raises(LuaError, match=message):
        merge(tmp_path)


def test_patterns_match_as_in_peft(tmp_path):
    pieces = r"a b 1 _ . . \. \w \d \D \b \Z \1 [ab] [^a] [a-c1] [\d.] []a] [a-] [ ] - ( ( (?: (?= ) ) ) | ^ $".split()
    pieces += "* * + ? ? *? {2} {1,} {,2} {2,1} {,} { }".split()
    rng = random.Random(0)
    patterns = ["".join(rng.choices(pieces, k=rng.randint(1, 6))) for _ in range(6000)]
    texts = ["a", "ab", "a.b", "1.a1", "b.aa", "a_1.b.1", "a.", "{", "a-]", "é.aé"]
    expected = {}
    for pattern in patterns:
        with contextlib.suppress(re.error):
            expected[pattern] = "".join("01"[bool(re.match(rf"(.*\.)?({pattern})$", text))] for text in texts)
    (tmp_path / "patterns").write_text("\n".join(expected))
    code = """
    local texts = { select(2, ...) }
    for pattern in io.lines(arg[1]) do
      local done, matched = pcall(require "statepack.adapter.patterns", { pattern }, texts)
      for _, text in ipairs(done and texts or {}) do io.write(matched[text] and 1 or 0) end
      print()
    end
    """
    answers = dict(zip(expected, run_lua(code, tmp_path / "patterns", *texts).splitlines(), strict=True))
    accepted = {pattern: answer for pattern, answer in answers.items() if answer}
    assert accepted == {pattern: expected[pattern] for pattern in accepted}
    assert len(accepted) > 0.99 * len(expected)
    assert sum("1" in answer for answer in accepted.values()) > 200
