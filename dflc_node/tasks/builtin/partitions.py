"""Dealing a labelled data set out to sites. Every site computes the same deal from the seed."""

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.intp]


def owners(labels: Indices, partition: str, sites: int, seed: int) -> Indices:
    """The site that holds each example."""
    rng = np.random.default_rng([seed, sites])
    kind, _, number = partition.partition(":")
    dealt = rng.permutation(len(labels)) % sites
    if kind == "lone":  # site 0 also holds all of the first classes
        dealt[labels < int(number)] = 0
    if kind == "dirichlet":
        for label in np.unique(labels):
            members = np.flatnonzero(labels == label)
            shares = rng.dirichlet(np.full(sites, float(number)))
            dealt[members] = rng.choice(sites, len(members), p=shares)
    return dealt
