"""The optimizers against torch.optim."""

import itertools

import pytest
import torch
from safetensors.torch import load_file, save_file

from support import assert_same_bits, run_lua

STEPS = 200
SHAPES = {"conv.weight": (5, 3, 3, 3), "fc.weight": (7, 41), "fc.bias": (7,), "gain": ()}
TORCH = {
    "sgd": torch.optim.SGD,
    "rmsprop": torch.optim.RMSprop,
    "adam": torch.optim.Adam,
    "adamw": torch.optim.AdamW,
}


def grid(name, **choices):
    return [(name, dict(zip(choices, values))) for values in itertools.product(*choices.values())]


CASES = [
    *((name, {}) for name in TORCH),
    *grid("sgd", lr=[0.01], momentum=[0, 0.9], weightDecay=[0, 0.1]),
    *grid("sgd", lr=[0.01], momentum=[0.9], nesterov=[True], weightDecay=[0, 0.1]),
    *grid("rmsprop", lr=[1e-3], momentum=[0, 0.9], centered=[False, True], weightDecay=[0, 0.1]),
    *grid("rmsprop", alpha=[0.9], eps=[1e-3], centered=[False, True]),
    *grid("adam", lr=[0.01], betas=[(0.9, 0.999), (0.3, 0.9)], eps=[1e-8, 1e-3], weightDecay=[0, 0.1]),
    *grid("adamw", lr=[0.01], betas=[(0.9, 0.999), (0.3, 0.9)], eps=[1e-8, 1e-3], weightDecay=[0, 0.1]),
]

# Runs steps FIRST to LAST from the files of the step before, with a rate that falls to a half.
TRAIN = """
local folder, first, last, steps = arg[1], tonumber(arg[2]), tonumber(arg[3]), tonumber(arg[4])
local function path(name, step) return ("%s/%s%s.safetensors"):format(folder, name, step) end
local params, grads, lr = sp.load(path("params", first - 1)), sp.load(path("grads", "")), opt.lr
if first > 1 then opt:load((sp.load(path("state", first - 1)))) end
for step = first, last do
  opt.lr = lr * (1 - step / steps / 2)
  opt:step(params, grads:select(1, step))
end
params:save(path("params", last))
opt:state():save(path("state", last))
"""


def lua_value(value):
    return f"{{{value[0]}, {value[1]}}}" if isinstance(value, tuple) else str(value).lower()


def write_problem(folder, dtype):
    torch.manual_seed(0)
    params = {name: torch.randn(shape).to(dtype) for name, shape in SHAPES.items()}
    grads = {name: torch.randn(STEPS, *shape).to(dtype) for name, shape in SHAPES.items()}
    save_file(params, folder / "params0.safetensors")
    save_file(grads, folder / "grads.safetensors")
    return params, grads


def train_ours(folder, name, options, first, last):
    table = ", ".join(f"{key} = {lua_value(value)}" for key, value in options.items())
    run_lua(f"local opt = sp.optim.{name} {{ {table} }}" + TRAIN, folder, first, last, STEPS)
    return [
        {key: t.clone() for key, t in load_file(folder / f"{part}{last}.safetensors").items()}
        for part in ("params", "state")
    ]


def train_torch(name, options, params, grads):
    options = {key.replace("weightDecay", "weight_decay"): value for key, value in options.items()}
    optimizer = TORCH[name](params.values(), **options)
    lr = optimizer.param_groups[0]["lr"]
    for step in range(STEPS):
        optimizer.param_groups[0]["lr"] = lr * (1 - (step + 1) / STEPS / 2)
        for key, param in params.items():
            param.grad = grads[key][step].clone()
        optimizer.step()
    return optimizer


SLOT_NAMES = {
    "rmsprop": {
        "square_avg": "square_avg.square_avg",
        "grad_avg": "centered.grad_avg",
        "momentum_buffer": "momentum.buf",
    }
}


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.float64, 1e-12)])
@pytest.mark.parametrize(("name", "options"), CASES, ids=str)
def test_follows_torch(tmp_path, name, options, dtype, tolerance):
    params, grads = write_problem(tmp_path, dtype)
    ours, state = train_ours(tmp_path, name, options, 1, STEPS)
    optimizer = train_torch(name, options, params, grads)
    torch.testing.assert_close(ours, params, atol=tolerance, rtol=0)
    for key, param in params.items():
        for slot, want in optimizer.state[param].items():
            if slot != "step":
                got = state[f"{key}.{SLOT_NAMES.get(name, {}).get(slot, slot)}"]
                torch.testing.assert_close(got, want, atol=tolerance, rtol=tolerance)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("sgd", {"momentum": 0.9}),
        ("rmsprop", {"centered": True, "momentum": 0.9}),
        ("adam", {}),
        ("adamw", {}),
    ],
    ids=str,
)
def test_resumes_in_a_fresh_process(tmp_path, name, options, dtype):
    write_problem(tmp_path, dtype)
    unbroken = train_ours(tmp_path, name, options, 1, STEPS)
    train_ours(tmp_path, name, options, 1, 77)
    for got, want in zip(train_ours(tmp_path, name, options, 78, STEPS), unbroken):
        assert_same_bits(got, want)
