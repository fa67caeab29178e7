"""Random patterns, valid and not, against einops: the same verdict, shape, type and values."""

import json
import math
import random

import einops
import pytest
import torch

from support import run_lua

NAMES = ["a", "b", "h", "w2", "long_name", "höhe", "α", "幅"]
SCRAPS = [
    "(",
    ")",
    "()",
    "...",
    "..",
    ".",
    "1",
    "2",
    "0",
    "01",
    "_",
    "_x",
    "x_",
    "a",
    "q",
    "->",
    ",",
    "-",
    "→",
    "\t",
]
DTYPES = {
    "f32": torch.float32,
    "f64": torch.float64,
    "i16": torch.int16,
    "i64": torch.int64,
    "u8": torch.uint8,
}
DTYPE_NAMES = {dtype: name for name, dtype in DTYPES.items()} | {torch.bool: "bool"}
CASES = 2500

# The same call for each line of a file, and a line for each result. Inputs hold 0 to 250 over and over.
DRIVER = """
for line in io.lines((...)) do
  local call, shape, dtype, pattern, op, lengths = assert(load("return " .. line))()
  local count, values = 1, {}
  for _, size in ipairs(shape) do count = count * size end
  for i = 1, count do values[i] = op == "prod" and i % 7 % 2 + 1 or (i - 1) % 251 end
  local t = sp.fromList(shape, values, dtype)
  local ok, result
  if op then ok, result = pcall(sp[call], t, pattern, op, lengths)
  else ok, result = pcall(sp[call], t, pattern, lengths) end
  local items = {}
  if not ok then
    print("null")
  elseif call == "parseShape" then
    for name, size in pairs(result) do items[#items + 1] = ('"%s": %d'):format(name, size) end
    print("{" .. table.concat(items, ",") .. "}")
  else
    for i, v in ipairs(result:to("f64"):toList()) do
      items[i] = v ~= v and "NaN" or v == math.huge and "Infinity" or ("%.17g"):format(v)
    end
    print(('["%s", [%s], [%s]]'):format(result:dtype(), table.concat(result:shape(), ","), table.concat(items, ",")))
  end
end
"""


def lua(value):
    if isinstance(value, dict):
        return "{" + ",".join(f"[{lua(key)}]={item}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "{" + ",".join(map(str, value)) + "}"
    return "nil" if value is None else json.dumps(value, ensure_ascii=False)


def grouped(rng, axes, join_ellipsis, most=3):
    groups = []
    for axis in axes:
        apart = not groups or (not join_ellipsis and "..." in (axis, groups[-1][-1]))
        if apart or len(groups[-1]) == most or rng.random() < 0.65:
            groups.append([])
        groups[-1].append(axis)
    if rng.random() < 0.3:
        groups.insert(rng.randint(0, len(groups)), rng.choice([[], ["1"]]))
    return groups


def written(groups):
    return " ".join(group[0] if len(group) == 1 else f"({' '.join(group)})" for group in groups)


def valid_case(rng, call):
    left = rng.sample(NAMES, rng.randint(0, 4))
    sizes = {name: rng.choice([1, 2, 3, 4, 5] * 5 + [0]) for name in NAMES} | {"1": 1, "2": 2, "3": 3, "_": 4}
    left += ["..."] * (rng.random() < 0.35)
    right, lengths = list(left), {}
    if call == "reduce":
        right = rng.sample(left, rng.randint(0, len(left)))
    if call in ("reduce", "parseShape"):
        left += rng.choices(["2", "3"] + ["_"] * (call == "parseShape"), k=rng.randint(0, 2))
    if call == "rep":
        lengths = {name: sizes[name] for name in rng.sample(NAMES, 2) if name not in left}
        right += [*lengths, *rng.choices(["2", "3"], k=rng.randint(0, 1))]
    rng.shuffle(left)
    rng.shuffle(right)

    groups, shape = grouped(rng, left, False, 1 if call == "parseShape" else 3), []
    for group in groups:
        if group == ["..."]:
            shape += rng.choices([1, 2, 3], k=rng.randint(0, 2))
            continue
        shape.append(math.prod(sizes[axis] for axis in group))
        named = [axis for axis in group if axis in NAMES]
        lengths |= {
            axis: sizes[axis] for axis in rng.sample(named, max(len(named) - (rng.random() < 0.8), 0))
        }
    if call == "parseShape":
        return shape, written(groups), None
    return shape, f"{written(groups)} -> {written(grouped(rng, right, True))}", lengths


def spoil(rng, shape, pattern, lengths):
    """One small change, which usually makes the case wrong."""
    at, kind = rng.randint(0, len(pattern)), rng.randrange(6)
    if kind <= 1:
        pad = " " * kind
        pattern = pattern[:at] + pad + rng.choice(SCRAPS) + pad + pattern[at:]
    elif kind == 2:
        pattern = pattern[:at] + pattern[at + 1 :]
    elif kind == 3 or lengths is None:
        shape = rng.choice([shape[1:], [*shape, 1], [size + 1 for size in shape]])
    elif kind == 4:
        lengths = lengths | {rng.choice(NAMES): rng.randint(0, 3)}
    else:
        lengths = dict(list(lengths.items())[1:])
    return shape, pattern, lengths


def einops_answer(call, shape, dtype, pattern, op, lengths):
    index = torch.arange(math.prod(shape))
    t = ((index + 1) % 7 % 2 + 1 if op == "prod" else index % 251).reshape(shape).to(DTYPES[dtype])
    if op == "mean" and not t.is_floating_point():
        t = t.float()  # einops refuses these
    try:
        if call == "parseShape":
            return einops.parse_shape(t, pattern)
        return einops.reduce(t, pattern, op or {"rep": "repeat"}.get(call, call), **lengths)
    except (einops.EinopsError, ArithmeticError, IndexError, RuntimeError, ValueError):
        return None


def agrees(ours, theirs, op):
    if not torch.is_tensor(theirs) or ours is None:
        return ours is None and theirs is None or isinstance(theirs, dict) and ours == theirs
    dtype, shape, values = ours
    return (dtype, shape) == (DTYPE_NAMES[theirs.dtype], list(theirs.shape)) and torch.allclose(
        torch.tensor(values, dtype=torch.float64),
        theirs.double().reshape(-1),
        rtol=1e-6 if op == "mean" else 0,
        atol=0,
        equal_nan=True,
    )


@pytest.mark.parametrize("call", ["rearrange", "reduce", "rep", "parseShape"])
def test_random_patterns(call, tmp_path):
    rng, cases = random.Random(call), []
    for _ in range(CASES):
        case = valid_case(rng, call)
        shape, pattern, lengths = spoil(rng, *case) if rng.random() < 0.45 else case
        op = rng.choice(["sum", "mean", "min", "max", "prod", "any", "all"]) if call == "reduce" else None
        # For u8 alone, PyTorch's any and all give u8 rather than bool.
        dtype = rng.choice([name for name in DTYPES if name != "u8" or op not in ("any", "all")])
        cases.append((call, shape, dtype, pattern, op, lengths))
    path = tmp_path / "cases.lua"
    path.write_text("".join(",".join(map(lua, case)) + "\n" for case in cases), encoding="utf-8")

    answers = [json.loads(line) for line in run_lua(DRIVER, path).splitlines()]
    assert len(answers) == CASES
    assert [
        case for case, ours in zip(cases, answers) if not agrees(ours, einops_answer(*case), case[4])
    ] == []
    assert CASES / 5 < answers.count(None) < CASES / 2
