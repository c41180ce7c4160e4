"""Generated texts on eight topics, as bags of words, on a perceptron.

It takes the vision task's partitions of labels, and `site.optimizer`. Under `task.partition=words`,
site 0 writes most of its texts in a vocabulary that no other site uses.
"""

import numpy as np
import torch
from torch import nn

from benchmarks.tasks.common import classifier
from dflc_node.tasks.builtin import partitions

TOPICS, WORDS, LENGTH = 8, 150, 16  # there are two vocabularies of that many words
TEXTS, TESTS = 8000, 2000


def make(site):
    rng, partition = np.random.default_rng(site.seed), site.options.get("partition", "iid")
    odds = np.exp(0.9 * rng.normal(size=(TOPICS, WORDS))) / np.arange(3, WORDS + 3)  # Zipf's law
    labels = rng.integers(TOPICS, size=TESTS + TEXTS)
    dealt = partitions.owners(labels[TESTS:], partition, site.count, site.seed)
    writers = np.concatenate([np.arange(TESTS) % site.count, dealt])
    kept = (np.arange(len(labels)) < TESTS) | (writers == site.index)
    odds = odds / odds.sum(axis=1, keepdims=True)
    counts = np.random.default_rng([site.seed, 1]).multinomial(LENGTH, odds[labels[kept]])
    foreign = rng.binomial(counts, 0.8 * (partition == "words") * (writers[kept] == 0)[:, None])
    bags = torch.tensor(np.sqrt(np.hstack([counts - foreign, foreign])), dtype=torch.float32)
    truth = torch.tensor(labels[kept])
    model = nn.Sequential(nn.Linear(2 * WORDS, 32), nn.ReLU(), nn.Linear(32, TOPICS))
    own, test = (bags[TESTS:], truth[TESTS:]), (bags[:TESTS], truth[:TESTS])
    return classifier(site, model, own, test, 0.2)
