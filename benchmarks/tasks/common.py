"""A classifier with a plain training loop, as a user would write it."""

import torch
from torch import nn

from dflc_node import TorchTask

STEPS, BATCH = 10, 32


def classifier(site, model, own, test, sgd_rate):
    """`own` and `test` are inputs and labels. Under `large:K`, site 0 takes K times the steps."""
    kind, _, number = site.options.get("partition", "iid").partition(":")
    steps = STEPS * (int(number) if kind == "large" and site.index == 0 else 1)
    optimizer = torch.optim.SGD(model.parameters(), sgd_rate)
    if site.options.get("optimizer") == "adam":
        optimizer = torch.optim.Adam(model.parameters(), 0.003, fused=True)

    def loss(model, count=4 * BATCH):
        rows = torch.randint(len(own[1]), (count,))
        return nn.functional.cross_entropy(model(own[0][rows]), own[1][rows])

    def train(model, turn):
        for _ in range(steps if len(own[1]) else 0):
            optimizer.zero_grad()
            loss(model, BATCH).backward()
            optimizer.step()

    def evaluate(model):
        return {"accuracy": (model(test[0]).argmax(dim=1) == test[1]).float().mean()}

    return TorchTask(model, train, evaluate, loss=loss)
