"""Train seeker.onnx, a policy that steers to a goal: `make checkpoints`.

Its senses are the way to the goal and its own velocity, and it answers with a thrust. It learns to imitate a spring
with a damper, in a world without wind.
"""

from pathlib import Path

import torch
from torch import nn
from torch.nn import functional as F

torch.manual_seed(0)
torch.set_num_threads(1)
net = nn.Sequential(nn.Linear(4, 32), nn.Tanh(), nn.Linear(32, 32), nn.Tanh(), nn.Linear(32, 2))
optimizer = torch.optim.Adam(net.parameters(), lr=3e-3)
for _ in range(2000):
    senses = torch.randn(256, 4)
    optimizer.zero_grad()
    F.mse_loss(net(senses), 2 * senses[:, :2] - 2 * senses[:, 2:]).backward()
    optimizer.step()

torch.onnx.export(
    net.eval(),
    torch.zeros(1, 4),
    Path(__file__).with_suffix(".onnx"),
    input_names=["senses"],
    output_names=["thrust"],
    dynamic_axes={"senses": {0: "batch"}, "thrust": {0: "batch"}},
    dynamo=False,
)
