"""Small nets of the kinds that are handed over as ONNX files. `example` gives a net's inputs for a batch."""

import warnings

import torch
from torch import nn
from torch.nn import functional as F


class Policy(nn.Module):
    """Looks at a few frames through an LSTM, and remembers with a GRU."""

    def __init__(self):
        super().__init__()
        self.encode, self.head = nn.Linear(11, 16), nn.Linear(12, 5)
        self.lstm, self.gru = nn.LSTM(16, 9, batch_first=True), nn.GRUCell(9, 12)

    def example(self, batch):
        return torch.randn(batch, 4, 11), torch.randn(batch, 12), torch.rand(batch, 5).round()

    def forward(self, senses, memory, allowed):
        frames = F.elu(self.encode(senses.clamp(-1.5, 1.5)))
        start = memory[None, :, :9]
        memory = self.gru(self.lstm(frames, (start, start.tanh()))[0][:, -1], memory)
        logits = self.head(F.silu(memory)).masked_fill(allowed == 0, -1e8)
        return logits.softmax(-1), logits.argmax(-1), memory


def unit(inputs, outputs, size, activation, **options):
    norm = nn.BatchNorm2d(outputs)
    norm.running_mean.normal_(0, 0.1), norm.running_var.uniform_(0.1, 0.5)
    return nn.Sequential(nn.Conv2d(inputs, outputs, size, padding=size // 2, **options), norm, activation)


class MobileNet(nn.Module):
    """An inverted residual block with squeeze and excitation, as in version 3."""

    def __init__(self):
        super().__init__()
        self.stem = unit(3, 8, 3, nn.Hardswish(), stride=2)
        self.widen = nn.Sequential(unit(8, 24, 1, nn.ReLU6()), unit(24, 24, 5, nn.Hardswish(), groups=24))
        self.excite = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(24, 24, 1), nn.Hardsigmoid())
        self.narrow = unit(24, 8, 1, nn.Identity())
        self.head = nn.Sequential(nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(32, 10))

    def example(self, batch):
        return (torch.randn(batch, 3, 35, 27),)

    def forward(self, x):
        x = self.stem(x)
        wide = self.widen(x)
        return self.head(x + self.narrow(wide * self.excite(wide)))


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Conv2d(2, 6, 3, padding=1, padding_mode="reflect")
        self.norm = nn.GroupNorm(3, 6)
        self.down = nn.Sequential(
            nn.MaxPool2d(3, 2, ceil_mode=True), nn.Conv2d(6, 8, 3, padding=1), nn.PReLU(8)
        )
        self.deep = nn.Sequential(nn.AvgPool2d(2), nn.Conv2d(8, 8, 1), nn.InstanceNorm2d(8, affine=True))
        self.up = nn.ConvTranspose2d(24, 6, 3, 2, 1, output_padding=1)
        self.last = nn.Sequential(nn.Conv2d(12, 4, 1), nn.PixelShuffle(2))

    def example(self, batch):
        return (torch.randn(batch, 2, 20, 28),)

    def forward(self, x):
        top = F.leaky_relu(self.norm(self.first(x)), 0.2)
        middle = self.down(top)
        deep = self.deep(middle)
        smooth = F.interpolate(deep, size=middle.shape[2:], mode="bilinear", align_corners=True)
        joined = torch.cat([middle, smooth, F.interpolate(deep, scale_factor=2)], 1)
        return self.last(torch.cat([top, self.up(joined)], 1))


class Transformer(nn.Module):
    """Attention as people write it, and then as PyTorch's own layer does."""

    def __init__(self):
        super().__init__()
        self.embed, self.qkv = nn.Embedding(50, 24), nn.Linear(24, 72)
        self.layer = nn.TransformerEncoderLayer(24, 3, 40, 0, "gelu", batch_first=True, norm_first=True)

    def example(self, batch):
        return (torch.randint(50, (batch, 13)),)

    def forward(self, ids):
        x = self.embed(ids)
        x = x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6)
        q, k, v = (part.reshape(-1, 13, 2, 12).transpose(1, 2) for part in self.qkv(x).split(24, -1))
        future = torch.arange(13)[:, None] < torch.arange(13)
        odds = (q @ k.transpose(2, 3) / 12**0.5).masked_fill(future, -torch.inf).softmax(-1)
        seen = (odds @ v).transpose(1, 2).flatten(2)
        return self.layer(x + 0.5 * seen * (1 + torch.tanh(0.7978845608 * (seen + 0.044715 * seen**3))))


class Squad(nn.Module):
    """Attends to the units that it sees, if any, and keeps a log. Its choice is scored as Stable-Baselines3 does."""

    def __init__(self):
        super().__init__()
        self.register_buffer("spread", torch.rand(5) + 1)
        self.heat = nn.Parameter(torch.tensor(1.5))
        self.q, self.k, self.v, self.head = (
            nn.Linear(5, 4),
            nn.Linear(5, 4),
            nn.Linear(5, 4),
            nn.Linear(15, 3),
        )

    def example(self, batch):
        unseen = torch.rand(batch, 6) > 0.5
        unseen[0] = True
        return torch.randn(batch, 6, 5), unseen, torch.randn(batch, 3, 4), torch.randint(3, (batch,))

    def forward(self, units, unseen, log, last):
        units = units / self.spread
        scores = self.q(units) @ self.k(units).transpose(1, 2) / 2
        odds = scores.masked_fill(unseen[:, None], torch.finfo(torch.float32).min).softmax(-1)
        log = log.roll(1, 1)
        log[:, 0] = F.selu(odds @ self.v(units)).sum(1) / ((~unseen).sum(1, keepdim=True) + 0.7)
        logits = self.head(torch.cat([log.flatten(1), F.one_hot(last, 3)], 1)) * self.heat
        return logits - logits.logsumexp(-1, keepdim=True), log


NETS = {"policy": Policy, "squad": Squad, "mobilenet": MobileNet, "unet": UNet, "transformer": Transformer}


def export(net, path, exporter):
    """`exporter` is "dynamo", or "torchscript" and an opset. Returns the names of the inputs."""
    inputs = net.example(2)
    names = [f"input{i}" for i in range(len(inputs))]
    if exporter == "dynamo":
        options = {"dynamic_shapes": [{0: "batch"}] * len(inputs), "verbose": False}
    else:
        axes = {name: {0: "batch"} for name in names}
        options = {"dynamo": False, "opset_version": int(exporter.split()[1]), "dynamic_axes": axes}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(net, inputs, path, input_names=names, **options)
    return names
