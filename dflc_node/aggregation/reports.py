"""What a witness says of other nodes' updates, and what a round's reports add up to.

A witness may compute and round as it likes. Only these small integers enter the step.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dflc_node.aggregation.exact import Floats

WHOLE = 32  # a witness accepts from 0 to this many 32nds of a guest's part,
HELPS = WHOLE + 1  # or says that the part lowers its loss,
UNTRIED = HELPS + 1  # or that it could not try it
BLIND = 11  # 32nds that it is then taken to accept
CERTAIN = 50  # the highest report of a trigger


class Report(NamedTuple):
    """Each field has a byte for every node, or is empty."""

    accepts: bytes = b""
    triggers: bytes = b""

    def is_sound(self, nodes: int) -> bool:
        return all(
            len(values) in (0, nodes) and max(values, default=0) <= highest
            for values, highest in zip(self, (UNTRIED, CERTAIN), strict=True)
        )


class Testimony(NamedTuple):
    """For each node, the worst that f + 1 witnesses report. It lies among the honest reports."""

    accepted: Floats  # the share of its waiting part
    passed: Floats  # the same, by those witnesses alone that have tried it
    helps: NDArray[np.bool_]
    triggers: Floats  # from 0 to 1

    @classmethod
    def of(cls, reports: Mapping[int, Report], nodes: int, f: int) -> "Testimony":
        accepts = np.full((len(reports), nodes), UNTRIED, np.uint8)
        triggers = np.zeros_like(accepts)
        for row, (witness, report) in enumerate(reports.items()):
            for table, values in zip((accepts, triggers), report, strict=True):
                table[row, : len(values)] = np.frombuffer(values, np.uint8)
            # Of itself, every witness is taken to say what a liar would.
            accepts[row, witness], triggers[row, witness] = HELPS, 0
        least, tried = (
            np.sort(np.where(accepts == UNTRIED, stand_in, accepts), axis=0)[f]
            for stand_in in (BLIND, WHOLE)
        )
        accepted, passed = np.minimum([least, tried], WHOLE) / WHOLE
        return cls(accepted, passed, least == HELPS, np.sort(triggers, axis=0)[-1 - f] / CERTAIN)
