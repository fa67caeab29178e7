"""Joining, picking and matrix products against PyTorch, and the GPT-2 surgery example."""

import itertools
import os
import random
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file, save_file

from support import GPT2, ROOT, assert_same_bits, model_path, run_lua

NUMBERS = [
    torch.float64,
    torch.float32,
    torch.float16,
    torch.bfloat16,
    torch.int64,
    torch.int32,
    torch.int16,
    torch.int8,
    torch.uint8,
]


@pytest.fixture
def evaluate(tmp_path):
    """Gives the value of each Lua expression, in which `t` is a table of the input tensors."""

    def run(inputs, expressions):
        source, target = tmp_path / "in.safetensors", tmp_path / "out.safetensors"
        save_file({name: tensor.contiguous() for name, tensor in inputs.items()}, source)
        steps = "\n".join(f'out["{name}"] = {code}' for name, code in expressions.items())
        run_lua(
            f"local t, out = sp.unflatten((sp.load(arg[1]))), {{}}\n{steps}\nsp.State(out):save(arg[2])",
            source,
            target,
        )
        return load_file(target)

    torch.manual_seed(0)
    return run


def values(shape, dtype):
    if dtype.is_floating_point:
        return (torch.randn(shape, dtype=torch.float64) * 10).to(dtype)
    return torch.randint(-(2**40), 2**40, shape).to(dtype) if dtype != torch.bool else torch.rand(shape) < 0.5


def test_joining_promotes_every_pair_of_types(evaluate):
    inputs = {f"x{i}": values((3, 4, 5), dtype) for i, dtype in enumerate([*NUMBERS, torch.bool])}
    expressions, expected = {}, {}
    for count, (a, b) in enumerate(itertools.product(inputs, repeat=2)):
        for name, d in ("cat", count % 3), ("stack", count % 4):
            expressions[f"{name} {a} {b}"] = f"sp.{name}({{ t.{a}, t.{b}, t.{a} }}, {d + 1})"
            expected[f"{name} {a} {b}"] = getattr(torch, name)([inputs[a], inputs[b], inputs[a]], d)
    assert_same_bits(evaluate(inputs, expressions), expected)


def test_take_and_flip(evaluate):
    x, picks = values((41, 30, 52), torch.bfloat16), torch.randint(30, (4, 9))
    expressions, expected = {}, {}
    for d in range(3):
        expressions[f"take {d}"] = f"t.x:transpose(1, 3):take({d + 1}, t.picks + 1)"
        expected[f"take {d}"] = x.transpose(0, 2)[(slice(None),) * d + (picks,)]
        expressions[f"flip {d}"], expected[f"flip {d}"] = f"t.x:flip({d + 1})", x.flip(d)
    assert_same_bits(evaluate({"x": x, "picks": picks}, expressions), expected)


@pytest.mark.parametrize("dtype", NUMBERS, ids=str)
def test_matmul(evaluate, dtype):
    choose = random.Random(0).choice
    shapes = [((300, 200), (200, 170)), ((1500,), (1500, 900)), ((2, 130, 140), (2, 140, 150))]
    for _ in range(60):
        m, k, n = (choose([0, 1, 1, 2, 4, 7, 8, 16, 19, 40]) for _ in range(3))
        left = choose([(k,), (m, k), (3, m, k), (2, 1, m, k)])
        shapes.append((left, choose([(k,), (k, n), (3, k, n), (1, k, n), (2, 3, k, n)])))
    inputs = {}
    for i, (left, right) in enumerate(shapes):
        inputs[f"a{i}"], inputs[f"b{i}"] = values(left, dtype), values(right, dtype)
    results = evaluate(inputs, {str(i): f"t.a{i}:matmul(t.b{i})" for i in range(len(shapes))})
    for i in range(len(shapes)):
        a, b, got = inputs[f"a{i}"], inputs[f"b{i}"], results[str(i)]
        if not dtype.is_floating_point:
            assert_same_bits({"product": got}, {"product": a @ b})
            continue
        exact, reach = a.double() @ b.double(), a.double().abs() @ b.double().abs()
        summing = torch.finfo(torch.promote_types(dtype, torch.float32)).eps
        assert (got.dtype, got.shape) == (dtype, exact.shape)
        assert ((got - exact).abs() <= 8 * summing * reach + torch.finfo(dtype).eps * exact.abs()).all()


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_matmul_starts_threads_only_for_large_work_that_may_have_them():
    run_lua(
        """
        local function read(name) return io.open("/proc/self/" .. name):read "*a" end
        local function alone() return read("status"):match "Threads:%s+(%d+)" == "1" end
        sp.setThreads(4)
        sp.ones({ 200, 1, 8 }):matmul(sp.ones { 200, 8, 16 })
        sp.ones({ 200, 16, 8 }):matmul(sp.ones { 200, 8, 1 })
        assert(alone())
        sp.setThreads(1)
        local large = sp.ones { 500, 500 }
        assert(large:matmul(large):get(1, 1) == 500)
        assert(alone())
        sp.setThreads(2)
        assert(large:matmul(large):get(1, 1) == 500)
        assert(not alone() or not sp.config().openmp)
        """
    )


def test_a_generator_resumes_from_a_file_in_another_process(tmp_path):
    path, show = tmp_path / "rng.safetensors", 'print(table.concat(rng:normal({ 9 }):toList(), " "))'
    first = run_lua(f"local rng = sp.rng(5); rng:uniform {{ 77 }}; rng:state():save(arg[1]); {show}", path)
    assert run_lua(f"local rng = sp.rng(0):load((sp.load(arg[1]))); {show}", path) == first


def test_uniform_bits_are_the_same_on_every_instruction_set():
    script = """
        local rng = sp.rng(8)
        for _, dtype in ipairs { "f64", "f32", "f16", "bf16" } do
          local bytes = sp.zeros({ 5001 }, dtype):uniform_(rng, -0.3, 1.7):toBytes()
          print((bytes:gsub(".", string.byte)))
        end
    """
    assert len({run_lua(script, env={"STATEPACK_ISA": isa}) for isa in ("base", "avx2", "avx512")}) == 1


def test_split_attention_agrees_with_pytorch(tmp_path):
    source, target = model_path(GPT2), tmp_path / "split.safetensors"
    subprocess.run([os.environ["LUA"], "examples/split_attention.lua", source, target], cwd=ROOT, check=True)

    gpt2 = load_file(source)
    expected = {"token_embedding.weight": gpt2["wte.weight"], "position_embedding.weight": gpt2["wpe.weight"]}
    for kind in "weight", "bias":
        expected[f"final_norm.{kind}"] = gpt2[f"ln_f.{kind}"]
        for i in range(12):
            query, key, value = gpt2[f"h.{i}.attn.c_attn.{kind}"].split(768, dim=-1)
            layer = {
                "attention_norm": gpt2[f"h.{i}.ln_1.{kind}"],
                "attention.query": query.t(),
                "attention.key": key.t(),
                "attention.value": value.t(),
                "attention.output": gpt2[f"h.{i}.attn.c_proj.{kind}"].t(),
                "mlp_norm": gpt2[f"h.{i}.ln_2.{kind}"],
                "mlp.up": gpt2[f"h.{i}.mlp.c_fc.{kind}"].t(),
                "mlp.output": gpt2[f"h.{i}.mlp.c_proj.{kind}"].t(),
            }
            expected |= {f"layers.{i}.{name}.{kind}": tensor for name, tensor in layer.items()}
    assert_same_bits(load_file(target), expected)
    target.unlink()  # Half a gigabyte, which pytest would keep.
