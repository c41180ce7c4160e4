"""Dealing a labelled data set out to sites. Every site computes the same deal from the seed."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from dflc_node.aggregation.layout import Array

Indices = NDArray[np.intp]

LOOKS: dict[str, Callable[[Array], Array]] = {  # how site 0's images differ from the rest
    "rotated": lambda pixels: np.rot90(pixels, axes=(-2, -1)).copy(),
    "inverted": lambda pixels: 255 - pixels,
    "occluded": lambda pixels: (
        pixels * (np.arange(pixels.shape[-2]) < pixels.shape[-2] // 2)[:, None]
    ),
}


def owners(labels: Indices, partition: str, sites: int, seed: int) -> Indices:
    """The site that holds each example."""
    rng = np.random.default_rng([seed, sites])
    kind, _, number = partition.partition(":")
    dealt = rng.permutation(len(labels)) % sites
    if kind == "lone":  # site 0 also holds all of the first classes
        dealt[labels < int(number)] = 0
    if kind == "large":
        dealt = np.maximum(
            rng.permutation(len(labels)) % (sites - 1 + int(number)) - int(number) + 1, 0
        )
    if kind == "dirichlet":
        for label in np.unique(labels):
            members = np.flatnonzero(labels == label)
            shares = rng.dirichlet(np.full(sites, float(number)))
            dealt[members] = rng.choice(sites, len(members), p=shares)
    return dealt


def effort(partition: str, site: int) -> int:
    """How many times the usual steps a site takes. A large one goes as often through its data."""
    kind, _, number = partition.partition(":")
    return int(number) if kind == "large" and site == 0 else 1
