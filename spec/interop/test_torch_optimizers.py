"""Resuming from the state_dict of a torch.optim optimizer."""

import functools

import pytest
import torch

from support import LuaError, run_lua

OPTIMIZERS = {
    "sgd {}": torch.optim.SGD,
    "sgd { momentum = 0.9, nesterov = true }": functools.partial(
        torch.optim.SGD, momentum=0.9, nesterov=True
    ),
    "rmsprop {}": torch.optim.RMSprop,
    "rmsprop { centered = true, momentum = 0.5 }": functools.partial(
        torch.optim.RMSprop, centered=True, momentum=0.5
    ),
    "adam { weightDecay = 0.1 }": functools.partial(torch.optim.Adam, weight_decay=0.1),
    "adamw { betas = { 0.8, 0.9 } }": functools.partial(torch.optim.AdamW, betas=(0.8, 0.9)),
}
RESUME = """local state, metadata = sp.load(arg[1])
local params = state:filter "^model"
opt:load(state, metadata):step(params, state:filter("^grads"):toTensorPack())
params:save(arg[2])"""


def train(path, make, steps):
    """Saves a checkpoint with the next gradients in it, and returns the parameters after that next step."""
    torch.manual_seed(0)
    params = [torch.randn(i + 1, 3, requires_grad=True) for i in range(12)]
    optimizer = make([{"params": params[:5]}, {"params": params[5:]}], lr=0.05)
    for _ in range(steps + 1):
        for p in params:
            p.grad = torch.randn_like(p)
        torch.save(
            {"model": params, "optimizer": optimizer.state_dict(), "grads": [p.grad for p in params]}, path
        )
        optimizer.step()
    return {f"model.{i}": p.detach() for i, p in enumerate(params)}


@pytest.mark.parametrize("ours", OPTIMIZERS)
@pytest.mark.parametrize("steps", [0, 3])
def test_an_optimizer_resumes_from_its_state_dict(tmp_path, ours, steps):
    expected = train(tmp_path / "a.pt", OPTIMIZERS[ours], steps)
    run_lua(f"local opt = sp.optim.{ours} {RESUME}", tmp_path / "a.pt", tmp_path / "b.pt")
    torch.testing.assert_close(dict(torch.load(tmp_path / "b.pt", weights_only=True)), expected)


@pytest.mark.parametrize(
    ("theirs", "problem"),
    [
        (functools.partial(torch.optim.Adam, amsgrad=True), "amsgrad"),
        (functools.partial(torch.optim.Adam, eps=1e-6), "eps"),
        (torch.optim.AdamW, "weight_decay"),
        (torch.optim.RAdam, "another optimizer"),
        (torch.optim.SGD, "another optimizer"),
    ],
)
def test_another_optimizer_s_state_dict_is_refused(tmp_path, theirs, problem):
    train(tmp_path / "a.pt", theirs, 1)
    with pytest.raises(LuaError, match=problem):
        run_lua(f"local opt = sp.optim.adam() {RESUME}", tmp_path / "a.pt", tmp_path / "b.pt")


def test_a_state_dict_in_another_order_or_rounded_is_refused(tmp_path):
    params = {name: torch.ones(2, requires_grad=True) for name in "ab"}
    optimizer = torch.optim.Adam([("b", params["b"]), ("a", params["a"])])
    sum(params.values()).sum().backward()
    optimizer.step()
    torch.save(optimizer.state_dict(), tmp_path / "a.pt")
    resume = """local params = sp.State { a = sp.ones { 2 }, b = sp.ones { 2 } }
    sp.optim.adam():load(sp.load(arg[1], { dtype = arg[2] })):step(params, params:clone())"""
    with pytest.raises(LuaError, match="give them in the order of param_groups"):
        run_lua(resume, tmp_path / "a.pt", "f32")
    with pytest.raises(LuaError, match="rounded to bf16"):
        run_lua(resume, tmp_path / "a.pt", "bf16")
