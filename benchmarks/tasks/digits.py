"""UCI's handwritten digits of 8 x 8 pixels (Alpaydin and Kaynak), from scikit-learn, on a conv net.

It takes the vision task's `task.partition` and `site.optimizer`.
"""

from functools import cache

import numpy as np
import torch
from torch import nn

from benchmarks.tasks.common import classifier
from dflc_node.tasks.builtin import partitions

TESTS = 600


@cache
def digits():
    from sklearn.datasets import load_digits

    found = load_digits()
    return found.images[:, None] * 255 / 16, found.target


def tensors(pixels, labels):
    return torch.tensor((pixels - 78) / 96, dtype=torch.float32), torch.tensor(labels)


def make(site):
    order = np.random.default_rng(site.seed).permutation(len(digits()[1]))
    pixels, labels = (column[order] for column in digits())
    partition = site.options.get("partition", "iid")
    dealt = partitions.owners(labels[TESTS:], partition, site.count, site.seed)
    own = TESTS + np.flatnonzero(dealt == site.index)
    if look := partitions.LOOKS.get(partition):
        odd = [*range(0, TESTS, site.count), *(TESTS + np.flatnonzero(dealt == 0))]
        pixels[odd] = look(pixels[odd])
    model = nn.Sequential(
        nn.Conv2d(1, 8, 3),
        nn.ReLU(),
        nn.Conv2d(8, 16, 3, stride=2, padding=1),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(144, 10),
    )
    test = tensors(pixels[:TESTS], labels[:TESTS])
    return classifier(site, model, tensors(pixels[own], labels[own]), test, 0.1)
