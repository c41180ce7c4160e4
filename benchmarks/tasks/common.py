"""A classifier with a plain training loop, as a user would write it."""

import numpy as np
import torch
from torch import nn

from dflc_node import TorchTask
from dflc_node.tasks.builtin import partitions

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

    return TorchTask(model, train, evaluate, loss=loss, private=False)


def dealt_out(site, inputs, labels, looks):
    """A site's own examples, by the vision task's partitions, and a third of all to test on."""
    order = np.random.default_rng(site.seed).permutation(len(labels))
    inputs, labels, tests = inputs[order], labels[order], len(labels) // 3
    mean, deviation, partition = inputs.mean(), inputs.std(), site.options.get("partition", "iid")
    owners = partitions.owners(labels[tests:], partition, site.count, site.seed)
    if look := looks.get(partition):
        odd = [*range(0, tests, site.count), *(tests + np.flatnonzero(owners == 0))]
        inputs[odd] = look(inputs[odd])
    columns = torch.tensor((inputs - mean) / deviation, dtype=torch.float32), torch.tensor(labels)
    own = tests + np.flatnonzero(owners == site.index)
    return [column[own] for column in columns], [column[:tests] for column in columns]
