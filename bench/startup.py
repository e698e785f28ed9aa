"""PyTorch's twin of startup.c."""

from contextlib import suppress
from pathlib import Path

import torch
from torch import nn

net = nn.Sequential(nn.Linear(16, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 4))
torch.autograd.backward(nn.functional.mse_loss(net(torch.randn(1, 16)), torch.randn(1, 4)))
torch.optim.Adam(net.parameters(), fused=True).step()

with suppress(OSError):
    print(Path("/proc/self/status").read_text())
