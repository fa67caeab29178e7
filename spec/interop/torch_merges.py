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
