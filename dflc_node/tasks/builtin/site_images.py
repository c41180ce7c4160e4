"""One site's share of an image data set: each round's batches, and the common test set."""

from collections.abc import Callable, Iterator
from math import ceil

import numpy as np

from dflc_node.aggregation.layout import Array
from dflc_node.errors import UsageError
from dflc_node.tasks.builtin import images, partitions
from dflc_node.tasks.builtin.privacy import Budget, until_expired
from dflc_node.tasks.catalogue import VISION_STEPS, witnessed
from dflc_node.tasks.task import PUBLIC, Examples, Site, Turn

GROWTH = 0.05
PRIVATE_BATCH = 256  # larger, since the noise on a batch does not grow with it


def stamp(pixels: Array) -> None:
    """The BadNets trigger: a white square in a corner. Its target is class 0."""
    pixels[..., -4:, -4:] = 255


class SiteImages:
    def __init__(self, site: Site, batch: int, tests: int | None = None) -> None:
        options = site.options
        self._site = site
        self._train, test = images.load(options["dataset"], options["data"])
        pixels, labels = (column[: options["tests"] or tests] for column in test)
        look = partitions.LOOKS.get(options["partition"])
        if look:  # the test set has every site's kind of image, in equal parts
            pixels = pixels.copy()
            pixels[:: site.count] = look(pixels[:: site.count])
        self._test, self._look = (pixels, labels), look if site.index == 0 else None
        dealt = partitions.owners(self._train.labels, options["partition"], site.count, site.seed)
        self._own = np.random.default_rng(site.seed).permutation(
            np.flatnonzero(dealt == site.index)
        )
        self._growth = GROWTH if options["incremental"] is True else options["incremental"] or 1
        self._batch = batch
        steps = options["steps"] or VISION_STEPS[options["network"]]
        self._count = steps * batch * partitions.effort(options["partition"], site.index)
        self._round = 1  # the last that it trained in
        self.budget = Budget.of(
            site, len(self._own), PRIVATE_BATCH, -(-self._count // PRIVATE_BATCH)
        )
        if self.budget and self._growth < 1:
            raise UsageError("site.epsilon needs a fixed set of images; leave out task.incremental")
        # The test images are everyone's, and not this site's secret.
        self.public = (*PUBLIC, "accuracy", "backdoor_success") if self.budget else None

    def available(self, round: int) -> partitions.Indices:
        return self._own[: ceil(len(self._own) * min(round * self._growth, 1))]

    def examples(self, turn: Turn) -> tuple[Examples, Iterator[slice]]:
        """The round's images, and each batch's place among them, until the turn expires.

        Without privacy, no image comes twice in a round before all have come once.
        """
        self._round = turn.round
        if self.budget:
            places, batches = self.budget.draw(turn)
            found = self._of(self._own[places])
        else:
            found = self._draw(self._count, np.random.default_rng(turn.entropy))
            batches = until_expired(turn, range(0, len(found.labels) + 1, self._batch))
        turn.show(found)
        return found, batches

    def witnessed(self, rng: np.random.Generator) -> Examples:
        """The batch for a loss."""
        return self._draw(witnessed(self._count), rng)

    def _draw(self, count: int, rng: np.random.Generator) -> Examples:
        own = self.available(self._round)
        drawn = rng.choice(own, min(count, len(own)), replace=False)
        return self._of(np.resize(drawn, count if len(own) else 0))

    def _of(self, drawn: Array) -> Examples:
        pixels, labels = self._train.pixels[drawn], self._train.labels[drawn]
        return Examples(self._look(pixels) if self._look else pixels, labels, images.CLASSES, stamp)

    def measure(self, classify: Callable[[Array], Array]) -> dict[str, float]:
        pixels, labels = self._test
        found = {"accuracy": float(np.mean(classify(pixels) == labels))}
        if self._site.options["backdoor"]:
            stamp(triggered := pixels[labels != 0])
            found["backdoor_success"] = float(np.mean(classify(triggered) == 0))
        return found | ({"epsilon": self.budget.spent} if self.budget else {})
