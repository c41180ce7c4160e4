import json
from pathlib import Path

import torch
from torch import nn


def network():
    hidden = json.loads(Path(__file__).with_name("shape.json").read_text())["hidden"]
    return nn.Sequential(
        nn.Linear(10, hidden), nn.BatchNorm1d(hidden), nn.ReLU(), nn.Linear(hidden, 2)
    )


def rows(seed):
    inputs = torch.randn(400, 10, generator=torch.Generator().manual_seed(seed))
    return inputs, (inputs.sum(dim=1) > 0).long()
