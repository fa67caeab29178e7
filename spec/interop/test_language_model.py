"""A published language model, changed in Lua, runs in llama.cpp and in transformers with no other step."""

import re
from pathlib import Path
from pydoc_data.topics import topics

import pytest
import torch
from huggingface_hub import snapshot_download
from transformers import AutoModelForCausalLM, AutoTokenizer

from support import ROOT, assert_same_bits, llama, run_lua

PROMPT = "In 1969, the first people to walk on the Moon"
NEW_TOKENS = 24
PROSE = " ".join(topics["execmodel"].split())[:6000]  # Python's manual: some 1,300 tokens


@pytest.fixture(scope="module")
def folder():
    patterns = ["*.json", "merges.txt", "model.safetensors"]
    return Path(snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=patterns))


@pytest.fixture(scope="module")
def converted(folder, tmp_path_factory):
    paths = {kind: tmp_path_factory.mktemp("gguf") / f"{kind}.gguf" for kind in ("f16", "q8_0")}
    for kind, path in paths.items():
        run_lua('assert(loadfile "examples/to_gguf.lua")(...)', folder, path, kind)
    yield paths
    for path in paths.values():
        path.unlink()


def test_llama_cpp_continues_as_transformers_does(folder, converted):
    tokenizer = AutoTokenizer.from_pretrained(folder)
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    inputs = tokenizer(PROMPT, return_tensors="pt")
    tokens = model.generate(**inputs, do_sample=False, max_new_tokens=NEW_TOKENS)[0]
    assert len(tokens) == inputs.input_ids.shape[1] + NEW_TOKENS
    output = llama("llama-simple", "-m", converted["f16"], "-n", NEW_TOKENS, PROMPT).stdout
    assert output.strip() == tokenizer.decode(tokens).strip()


@pytest.mark.parametrize("long", [False, True])
def test_the_example_generates_transformers_greedy_tokens(folder, long, tmp_path):
    tokenizer = AutoTokenizer.from_pretrained(folder)
    source = ROOT / "examples/prompt.txt"
    if long:  # Past a span of attention's keys, and ending in characters of several bytes.
        source = tmp_path / "prompt.txt"
        source.write_text(
            " ".join(map(str, tokenizer.encode(PROSE[:2600] + " Voilà, café → thé. Voilà, café →")))
        )
    prompt = [int(word) for word in re.sub("#.*", "", source.read_text()).split()]
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    tokens = model.generate(torch.tensor([prompt]), do_sample=False, max_new_tokens=NEW_TOKENS)[
        0, len(prompt) :
    ]
    printed = run_lua('assert(loadfile "examples/generate.lua")(...)', folder, source, NEW_TOKENS, 4096)
    ids, _, text = printed.partition("\n")
    assert list(map(int, ids.split())) == tokens.tolist()
    assert text == tokenizer.decode(tokens) + "\n"


def test_q8_0_keeps_the_perplexity(converted, tmp_path):
    (tmp_path / "text").write_text(PROSE)
    perplexity = {}
    for kind, path in converted.items():
        done = llama(
            "llama-perplexity", "-m", path, "-f", tmp_path / "text", "-c", 256, "-b", 256, "--no-warmup"
        )
        perplexity[kind] = float(re.search(r"PPL = ([\d.]+)", done.stdout + done.stderr)[1])
    print(perplexity)
    assert perplexity["f16"] < 50  # A model whose rows are in the wrong order scores in the hundreds.
    assert perplexity["q8_0"] == pytest.approx(perplexity["f16"], rel=0.01)


@pytest.mark.parametrize("kind", ["q8_0", "q4_0"])
def test_quantizing_gives_llama_quantizes_values(kind, converted, tmp_path):
    llama("llama-quantize", "--pure", converted["f16"], tmp_path / "theirs.gguf", kind)
    script = """local source, folder, quantize = ...
        sp.transform(source, folder .. "/ours.gguf", function(x) return x end, { quantize = quantize })
        print(sp.diff(folder .. "/ours.gguf", folder .. "/theirs.gguf"))"""
    assert run_lua(script, converted["f16"], tmp_path, kind) == "no differences\n"
    assert (
        llama("llama-simple", "-m", tmp_path / "ours.gguf", "-n", 4, PROMPT).stdout.strip().startswith(PROMPT)
    )
    assert (tmp_path / "ours.gguf").stat().st_size < 0.55 * converted["f16"].stat().st_size


@pytest.mark.parametrize("options", ["", 'variant = "fp16", maxShardSize = "30MB"'])
def test_a_pruned_model_loads_in_transformers(options, folder, tmp_path):
    run_lua(
        f"""local source, target = ...
        local function isKept(name) return tonumber(name:match "layers%.(%d+)" or 0) < 4 end
        local config = {{ num_hidden_layers = 4, torch_dtype = "float16" }}
        sp.load(source, {{ only = isKept, dtype = "f16" }}):save(target, {{ like = source, config = config, {options} }})""",
        folder,
        f"{tmp_path}/pruned/",
    )
    model, report = AutoModelForCausalLM.from_pretrained(
        tmp_path / "pruned", variant="fp16" if options else None, output_loading_info=True
    )
    assert not any(report.values())
    original = AutoModelForCausalLM.from_pretrained(folder).state_dict()
    kept = {k: x.half() for k, x in original.items() if not re.search(r"layers\.([4-9]|\d\d)\.", k)}
    assert_same_bits(model.state_dict(), kept)
    inputs = AutoTokenizer.from_pretrained(tmp_path / "pruned")(PROMPT, return_tensors="pt")
    assert inputs.input_ids.equal(
        AutoTokenizer.from_pretrained(folder)(PROMPT, return_tensors="pt").input_ids
    )
    assert model(**inputs).logits.isfinite().all()
