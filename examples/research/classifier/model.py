"""The editable part: a net for 8 x 8 pictures of digits, and how it is trained."""

import torch
from torch import nn


def build():
    return nn.Sequential(nn.Linear(64, 16), nn.ReLU(), nn.Linear(16, 10))


def fit(net, pictures, labels):
    optimiser = torch.optim.SGD(net.parameters(), lr=0.1)
    for _ in range(300):
        rows = torch.randint(len(pictures), (32,))
        optimiser.zero_grad()
        nn.functional.cross_entropy(net(pictures[rows]), labels[rows]).backward()
        optimiser.step()
