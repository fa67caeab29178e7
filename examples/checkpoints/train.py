"""Train the checkpoints in this folder: `make checkpoints`.

The net reads an 8x8 image of a digit, [1, 8, 8] with values from 0 to 1, and gives ten scores:

    conv1   3x3, padding 1, no bias, 1 -> 8 channels     [8, 8, 8]
    bn1     BatchNorm (eps 1e-5), then ReLU
    conv2   3x3, padding 1, no bias, 8 -> 16 channels    [16, 8, 8]
    bn2     BatchNorm (eps 1e-5), then ReLU
            2x2 max pooling                              [16, 4, 4]
    fc      linear on the flattened (c h w), 256 -> 10   [10]

It writes:

    base.safetensors      the net after a short training on 150 images
    tuned-a.safetensors   the base, trained further on one half of the other training images
    tuned-b.safetensors   the base, trained further on the other half
    heldout.safetensors   360 images that no training saw: `images`, f32 [360, 1, 8, 8], and `labels`,
                          i64 [360], the digits 0 to 9

Each checkpoint's metadata holds its `accuracy` on the held-out images.

The data is scikit-learn's copy of "Optical Recognition of Handwritten Digits", by E. Alpaydin and
C. Kaynak (1998), from the UCI Machine Learning Repository.
"""

import copy
from pathlib import Path

import torch
from safetensors.torch import save_file
from sklearn.datasets import load_digits
from torch import nn
from torch.nn import functional as F

HERE = Path(__file__).parent
CREDIT = (
    "Optical Recognition of Handwritten Digits, E. Alpaydin and C. Kaynak, UCI Machine Learning Repository"
)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv1 = nn.Conv2d(1, 8, 3, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(8)
        self.conv2 = nn.Conv2d(8, 16, 3, padding=1, bias=False)
        self.bn2 = nn.BatchNorm2d(16)
        self.fc = nn.Linear(256, 10)

    def forward(self, x):
        x = F.relu(self.bn1(self.conv1(x)))
        x = F.relu(self.bn2(self.conv2(x)))
        return self.fc(F.max_pool2d(x, 2).flatten(1))


def trained(net, images, labels, epochs, lr):
    """A copy of `net`, trained further."""
    net = copy.deepcopy(net).train()
    optimizer = torch.optim.AdamW(net.parameters(), lr=lr)
    for _ in range(epochs):
        for batch in torch.randperm(len(images)).split(32):
            optimizer.zero_grad()
            F.cross_entropy(net(images[batch]), labels[batch]).backward()
            optimizer.step()
    return net.eval()


def main():
    torch.manual_seed(0)
    torch.set_num_threads(1)

    digits = load_digits()
    images = torch.tensor(digits.images / 16, dtype=torch.float32).unsqueeze(1)
    labels = torch.tensor(digits.target, dtype=torch.int64)
    order = torch.randperm(len(images))
    heldout, first, (half_a, half_b) = order[:360], order[360:510], order[510:].chunk(2)

    base = trained(Net(), images[first], labels[first], epochs=8, lr=3e-3)
    nets = {
        "base": base,
        "tuned-a": trained(base, images[half_a], labels[half_a], epochs=6, lr=2e-3),
        "tuned-b": trained(base, images[half_b], labels[half_b], epochs=8, lr=2e-3),
    }

    data = {"images": images[heldout], "labels": labels[heldout]}
    save_file(data, HERE / "heldout.safetensors", {"source": CREDIT})
    for name, net in nets.items():
        accuracy = (net(data["images"]).argmax(1) == data["labels"]).float().mean().item()
        print(f"{name}: held-out accuracy {accuracy:.4f}")
        save_file(
            net.state_dict(), HERE / f"{name}.safetensors", {"format": "pt", "accuracy": f"{accuracy:.4f}"}
        )


if __name__ == "__main__":
    main()
