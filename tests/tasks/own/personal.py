"""Each site orders its labels differently, and wraps its model differently."""

from copy import deepcopy

import torch
from torch import nn

from dflc_node import TorchTask


def make(site):
    inputs = torch.randn(400, 6, generator=torch.Generator().manual_seed(site.index))
    labels = (inputs[:, :3].argmax(dim=1) + site.index) % 3
    body = nn.Sequential(nn.Linear(6, 24), nn.ReLU())
    teacher, head = deepcopy(body).requires_grad_(False), nn.Linear(24, 3)
    wrapped = torch.compile(body, backend="eager") if site.index else nn.DataParallel(body)
    model = nn.ModuleDict({"body": wrapped, "teacher": teacher, "head": head})
    model.register_buffer("turns", torch.tensor(0))
    optimizer = torch.optim.Adam([*body.parameters(), *head.parameters()], 0.02)

    def train(model, turn):
        for batch in torch.randperm(400).split(40):
            optimizer.zero_grad()
            nn.functional.cross_entropy(head(body(inputs[batch])), labels[batch]).backward()
            optimizer.step()
        for slow, fast in zip(teacher.parameters(), body.parameters(), strict=True):
            slow.lerp_(fast.detach(), 0.5)
        model.turns += 1
        return {"turns": model.turns, "steps": optimizer.state[head.bias]["step"], "note": "text"}

    def evaluate(_):
        return {"accuracy": (head(teacher(inputs)).argmax(dim=1) == labels).float().mean()}

    return TorchTask(model, train, evaluate, local=["head.*", "turns"], keep={"adam": optimizer})
