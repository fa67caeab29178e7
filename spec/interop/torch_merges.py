"""The merges as their papers define them, in PyTorch."""

import torch


def mean(tensors, weights):
    return sum(weight * t for weight, t in zip(weights, tensors)) / sum(weights)


def slerp(a, b, t):
    cosine = torch.cosine_similarity(a.double().flatten(), b.double().flatten(), dim=0)
    if cosine.abs() > 0.9995:
        return a.lerp(b, t)
    angle = cosine.acos()
    return ((1 - t) * angle).sin() / angle.sin() * a + (t * angle).sin() / angle.sin() * b


def task_arithmetic(base, tuned, scale):
    return base + scale * sum(t - base for t in tuned)


def ties(base, tuned, density):
    """Each model is a list of entries, and is trimmed as a whole."""

    def smallest_kept(model):
        sizes = torch.cat([(t - b).abs().flatten() for t, b in zip(model, base)]).numpy()
        dropped = len(sizes) - int(density * len(sizes))
        sizes.partition(dropped)
        return float(sizes[dropped])

    def merge(b, *entries):
        changes = torch.stack([(t - b) * ((t - b).abs() >= least) for t, least in zip(entries, thresholds)])
        agrees = changes * changes.sum(0).sign() > 0
        return b + (changes * agrees).sum(0) / agrees.sum(0).clamp(min=1)

    thresholds = [smallest_kept(model) for model in tuned]
    return list(map(merge, base, *tuned))


def nuslerp_rows(base, a, b, t):
    a, b = (a - base).double(), (b - base).double()
    angle = torch.cosine_similarity(a, b, dim=-1).acos()[:, None]
    return base + ((((1 - t) * angle).sin() * a + (t * angle).sin() * b) / angle.sin()).float()


def karcher(tensors, steps):
    """With no steps, it is Multi-SLERP."""
    vectors = torch.stack(tensors).flatten(1).double()
    units = vectors / vectors.norm(dim=1, keepdim=True)
    point = units.sum(0) / units.sum(0).norm()
    for _ in range(steps):
        angles = (units @ point).acos()[:, None]
        step = ((units - angles.cos() * point) * angles / angles.sin()).mean(0)
        point = step.norm().cos() * point + (step.norm() / torch.pi).sinc() * step
    return (point * vectors.norm(dim=1).mean()).float().view_as(tensors[0])


def model_stock(base, a, b):
    cosine = torch.cosine_similarity((a - base).double().flatten(), (b - base).double().flatten(), dim=0)
    return base.lerp((a + b) / 2, float(2 * cosine / (1 + cosine)))


def middle(change, density, gamma):
    sizes = change.abs().flatten().sort(descending=True).values
    outliers, kept = int(gamma * len(sizes)), int(density * len(sizes))
    return change * (change.abs() <= sizes[outliers]) * (change.abs() >= sizes[outliers + kept - 1])


def sce(base, tuned):
    changes = torch.stack(tuned) - base
    weights = changes.double().square().mean((1, 2), keepdim=True).float()
    weights = weights * (changes.sign() == torch.where(changes.sum(0) >= 0, 1, -1))
    return base + ((changes * weights).sum(0) / weights.sum(0)).nan_to_num()


def fused(base, x):
    """Where Arcee Fusion takes the model's value."""
    p, q = x.double().softmax(-1) + 1e-8, base.double().softmax(-1) + 1e-8
    scores = (x - base).abs() * (p * (p / q).log()).sum(-1, keepdim=True)
    low, median, high = scores.quantile(torch.tensor([0.25, 0.5, 0.75]).double(), interpolation="lower")
    return scores >= median + 1.5 * (high - low)
