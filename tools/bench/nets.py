"""Compiled nets: a game's small ones beside PyTorch and ONNX Runtime on one thread, and the examples'
published models beside PyTorch on two. Our side of the small ones is in nets.lua."""

import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from timing import Contestant, Lua, looped, on_one_core, race  # isort: skip

import torch  # isort: skip (before ONNX Runtime, whose C++ library may be too old for it)
import onnxruntime
from huggingface_hub import snapshot_download
from safetensors.torch import save_file
from torch import nn
from torch.nn import functional as F

ROOT = Path(__file__).resolve().parents[2]

# A row's name, and the seconds of each contestant.
Timed = tuple[str, dict[str, float]]


class Steering(nn.Module):
    inputs = ((12,),)

    def __init__(self, linear: Callable[[int, int], nn.Module] = nn.Linear) -> None:
        super().__init__()
        self.first, self.second, self.head = linear(12, 32), linear(32, 32), linear(32, 3)

    def forward(self, senses):
        return self.head(self.second(self.first(senses).tanh()).relu())


class StackedLinear(nn.Module):
    def __init__(self, members: int, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(members, outputs, inputs) / inputs)
        self.bias = nn.Parameter(torch.randn(members, outputs))

    def forward(self, x):
        return torch.baddbmm(self.bias.unsqueeze(2), self.weight, x.unsqueeze(2)).squeeze(2)


class Population(Steering):
    def __init__(self, members: int) -> None:
        super().__init__(partial(StackedLinear, members))


class Policy(nn.Module):
    inputs = ((40,),)

    def __init__(self) -> None:
        super().__init__()
        self.first, self.norm = nn.Linear(40, 160), nn.LayerNorm(160)
        self.second, self.head = nn.Linear(160, 160), nn.Linear(160, 10)

    def forward(self, senses):
        x = F.silu(self.norm(self.first(senses)))
        return self.head(x + F.gelu(self.second(x))).softmax(-1)


class Vision(nn.Module):
    inputs = ((4, 16, 16),)

    def __init__(self) -> None:
        super().__init__()
        self.first, self.second = nn.Conv2d(4, 16, 3, padding=1), nn.Conv2d(16, 32, 3)
        self.head = nn.Linear(32 * 6 * 6, 6)

    def forward(self, view):
        return self.head(self.second(F.max_pool2d(self.first(view).relu(), 2)).relu().flatten(1))


class Memory(nn.Module):
    inputs = ((24,), (112,), (112,))

    def __init__(self) -> None:
        super().__init__()
        self.cell, self.head = nn.LSTMCell(24, 112), nn.Linear(112, 5)

    def forward(self, senses, h, c):
        return self.head(self.cell(senses, (h, c))[0])


class Neighbours(nn.Module):
    inputs = ((20, 72),)

    def __init__(self) -> None:
        super().__init__()
        self.query, self.key, self.value, self.output = (nn.Linear(72, 72) for _ in range(4))

    def forward(self, others):
        heads = (
            part(others).unflatten(2, (3, -1)).transpose(1, 2) for part in (self.query, self.key, self.value)
        )
        return others + self.output(F.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2))


@contextmanager
def session(threads: int) -> Iterator[tuple[Lua, Path]]:
    """Both sides on this many threads, and a folder for their files."""
    lua, before = Lua(), torch.get_num_threads()
    lua.ask(f"sp.setThreads({threads})")
    torch.set_num_threads(threads)
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        yield lua, Path(folder)
    torch.set_num_threads(before)
    lua.close()


def in_onnx_runtime(net: nn.Module, inputs: list[torch.Tensor], path: Path) -> Callable[[], None]:
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(net, tuple(inputs), path, dynamo=False, opset_version=20)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    runtime = onnxruntime.InferenceSession(path, options)
    bound = runtime.io_binding()
    for tensor, parameter in zip(inputs, runtime.get_inputs(), strict=True):
        bound.bind_cpu_input(parameter.name, tensor.numpy())
    bound.bind_output(runtime.get_outputs()[0].name)
    return partial(runtime.run_with_iobinding, bound)


def small_nets(group: str, agents: int) -> Iterator[Timed]:
    nets = [Steering(), Policy(), Vision(), Memory(), Neighbours()] + [Population(agents)] * (agents > 1)
    with session(1) as (lua, folder):
        for net in nets:
            name, inputs = type(net).__name__, [torch.randn(agents, *shape) for shape in net.eval().inputs]
            save_file(net.state_dict(), folder / "weights.safetensors")
            save_file(
                {str(i): x for i, x in enumerate([net(*inputs), *inputs])}, folder / "values.safetensors"
            )
            arguments = ", ".join(f"x{i + 1}" for i in range(len(inputs)))
            setup = f"""
                local w, values = sp.load [[{folder}/weights.safetensors]], sp.load [[{folder}/values.safetensors]]
                local x1, x2, x3 = {", ".join(f"values:get '{i + 1}'" for i in range(len(inputs)))}
                local net = sp.compile(dofile([[{ROOT}/tools/bench/nets.lua]]).{name})
                local out = net(w, {arguments})
                assert(out:allClose(values:get "0", {{ atol = 1e-4 }}), "the results differ from PyTorch's")"""
            contestants = {
                "torch": looped(partial(net, *inputs)),
                "onnxruntime": looped(in_onnx_runtime(net, inputs, folder / "net.onnx")),
                "statepack": lua.prepare(setup, f"net:into(out, w, {arguments})"),
            }
            with on_one_core(lua, contestants):
                times = race(contestants)
            yield f"{group}/{name.lower()}", times


def prepare_example(lua: Lua, example: str, *arguments: object) -> Contestant:
    """An example returns a function, and the arguments that it gave it."""
    given = ", ".join(f"[[{argument}]]" for argument in arguments)
    setup = f"""local quiet = setmetatable({{ print = function() end }}, {{ __index = _G }})
        local call = {{ loadfile([[{ROOT}/examples/{example}.lua]], "t", quiet)({given}) }}"""
    return lua.prepare(setup, "call[1]((table.unpack or unpack)(call, 2))")


def race_example(
    lua: Lua, example: str, folder: str, source: Path, peer: Callable[[], object]
) -> dict[str, float]:
    return race({"torch": looped(peer), "statepack": prepare_example(lua, example, folder, source)})


def published_models() -> Iterator[Timed]:
    """The peer's ResNet-18 has random weights, which take the same time."""
    from transformers import BertModel, ResNetConfig, ResNetForImageClassification  # slow to import

    download = partial(snapshot_download, allow_patterns=["model.safetensors", "config.json"])
    with session(2) as (lua, folder):
        minilm, source = download("sentence-transformers/all-MiniLM-L6-v2"), folder / "input"
        bert = BertModel.from_pretrained(minilm, add_pooling_layer=False).eval()
        for sentences, tokens in (1, 16), (1, 128), (16, 64):
            ids = torch.randint(1000, 30000, (sentences, tokens))
            source.write_text("\n".join(" ".join(map(str, row)) for row in ids.tolist()))
            yield (
                f"models/minilm/{sentences}x{tokens}",
                race_example(lua, "minilm", minilm, source, partial(bert, ids)),
            )

        config = ResNetConfig(
            layer_type="basic", depths=[2] * 4, hidden_sizes=[64, 128, 256, 512], num_labels=1000
        )
        resnet = partial(ResNetForImageClassification(config).eval(), torch.randn(1, 3, 224, 224))
        source.write_bytes(b"P6 224 224 255\n" + torch.randint(256, (224, 224, 3)).byte().numpy().tobytes())
        yield (
            "models/resnet18",
            race_example(lua, "resnet", download("timm/resnet18.a1_in1k"), source, resnet),
        )


def generation() -> Iterator[Timed]:
    """A prompt and 32 new tokens, beside the faster of Transformers' two types. Then with a far larger cache."""
    from transformers import AutoModelForCausalLM  # slow to import

    model = snapshot_download(
        "HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=["*.json", "model.safetensors"]
    )
    source, tokens = ROOT / "examples/prompt.txt", 32
    prompt = torch.tensor(
        [[int(word) for line in source.read_text().splitlines() for word in line.partition("#")[0].split()]]
    )
    contestants = {
        name: looped(
            partial(
                AutoModelForCausalLM.from_pretrained(model, dtype=name).generate,
                prompt,
                attention_mask=torch.ones_like(prompt),
                do_sample=False,
                max_new_tokens=tokens,
            )
        )
        for name in ("bfloat16", "float32")
    }
    with session(2) as (lua, _), session(2) as (other, _):
        ours = prepare_example(lua, "generate", model, source, tokens, 128)
        yield "generate/smollm2", race(contestants | {"statepack": ours})
        roomy = prepare_example(other, "generate", model, source, tokens, 4096)
        yield "generate/4096 slots", race({"128 slots": ours, "statepack": roomy})


def large_products() -> Iterator[Timed]:
    for threads in 1, 2:
        with session(threads) as (lua, _):
            a, b = torch.randn(2, 2048, 2048)
            setup = "local a, b = sp.rng(1):normal { 2048, 2048 }, sp.rng(2):normal { 2048, 2048 }"
            contestants = {
                "torch": looped(partial(torch.matmul, a, b)),
                "statepack": lua.prepare(setup, "a:matmul(b):free()"),
            }
            yield f"matmul/2048/threads={threads}", race(contestants)


NETS = {
    "one": partial(small_nets, "one", 1),
    "crowd": partial(small_nets, "crowd", 400),
    "models": published_models,
    "generate": generation,
    "matmul": large_products,
}
