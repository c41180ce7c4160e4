"""A node as a witness: it tries the guests' parts on its own data, and looks for backdoors."""

import logging
import math
from time import monotonic
from typing import NamedTuple

import numpy as np

from dflc_node.aggregation.reports import CERTAIN, HELPS, UNTRIED, WHOLE, Report
from dflc_node.aggregation.rule import Part, Past
from dflc_node.aggregation.step import sum_of_parts
from dflc_node.home.settings import Local
from dflc_node.ledger.state import Snapshot
from dflc_node.ledger.transition import Transition
from dflc_node.node.rounds.triggers import Habits
from dflc_node.tasks.catalogue import TASKS, TOLERANCE
from dflc_node.tasks.hosted import HostedTask
from dflc_node.tasks.own import TaskError
from dflc_node.tasks.process.group import TaskLostError
from dflc_node.tasks.task import Site

log = logging.getLogger(__name__)

SHARE = 0.2  # of the time for training, that witnessing may take
# A site that knows its own data by heart has a loss near 0, and would tolerate nothing. So its loss
# counts as at least this share of that of a model of zeros, up to this value.
FLOOR = 0.15, 0.5
SHRINKING = 0.2, 0.4  # the cosines against the weights between which a part comes to be refused
RECENT = 5  # rounds for which a report is repeated, while there is no time to try the guest again


class _Tried(NamedTuple):
    round: int
    accepts: int


_NEVER = _Tried(-RECENT - 1, UNTRIED)


class Witness:
    """For the task's thread. A site with a `train_seed` has no time limit, as its runs repeat."""

    def __init__(
        self, transition: Transition, site: Site, local: Local, task: HostedTask, draft: memoryview
    ) -> None:
        """`draft` is what the task loads in `load_draft`."""
        self._transition, self._codec = transition, transition.payloads.codec
        self._me, self._nodes = site.index, site.count
        self._task, self._draft, self._tries = task, draft, local.witness
        self._tries &= task.public is None  # a report on private data would spend from its budget
        usual = TASKS[local.task].tolerance if local.task in TASKS else TOLERANCE
        self._tolerance = usual if local.tolerance is None else local.tolerance
        rng = np.random.default_rng(site.entropy(0).spawn(1)[0])
        self._habits = Habits(self._codec.layout, site.count, site.index, rng)
        self._seen: tuple[bytes | None, ...] = (None,) * site.count  # each node's last payload
        self._tried: dict[int, _Tried] = {}
        self._credit = 0.0 if site.train_seed is None else math.inf  # seconds
        self._failure = ""
        self._floor: float | None = None

    def report(self, snapshot: Snapshot, trained: float = 0) -> Report:
        """The task holds this state's model, and does so again afterwards.

        `trained` is the seconds that this node has trained, or waited for slower ones, since its
        last report. A share of that pays for this one. It cannot be saved up, but debts are kept.
        """
        if self._credit < math.inf:
            self._credit = min(self._credit, 0) + SHARE * trained
        parts = self._transition.waiting(snapshot)
        parts.pop(self._me, None)
        if not (self._transition.hears_witnesses and (self._habits or parts)):
            return Report()
        started, past = monotonic(), self._transition.past(snapshot)
        triggers = self._triggers(snapshot, past) if self._habits else b""
        trying = monotonic()
        accepts = self._accepts(snapshot, past, parts, started + self._credit) if parts else b""
        # Only trials run up a debt, or on a tiny task there would never be any.
        self._credit -= monotonic() - trying
        return Report(accepts, triggers)

    def _triggers(self, snapshot: Snapshot, past: Past) -> bytes:
        before, self._seen = self._seen, snapshot.state.latest
        for node, update in enumerate(past.latest):
            if update is not None and self._seen[node] != before[node]:
                self._habits.add(node, update)
        return bytes(np.rint(self._habits.suspicion().clip(0, 1) * CERTAIN).astype(np.uint8))

    def _accepts(self, snapshot: Snapshot, past: Past, parts: dict[int, Part], end: float) -> bytes:
        round = snapshot.state.round + 1
        if self._tries and self._credit > 0:
            try:
                self._try(snapshot, past, parts, end)
            except TaskLostError:
                raise
            except TaskError as error:
                if str(error) != self._failure:
                    log.error("trying a guest's update failed: %s", error.in_full())
                self._failure = str(error)
            self._task.load(snapshot.blobs[snapshot.state.model])
        tried = (self._tried.get(node, _NEVER) for node in range(self._nodes))
        return bytes(accepts if round - at <= RECENT else UNTRIED for at, accepts in tried)

    def _try(self, snapshot: Snapshot, past: Past, parts: dict[int, Part], end: float) -> None:
        """As many as there is time for and at least one, those first that have waited longest."""
        round, layout, task = snapshot.state.round + 1, self._codec.layout, self._task
        base = task.loss(round)
        if base is None or not math.isfinite(base):
            return
        model, draft = layout.flat(snapshot.model), layout.flat(self._draft)
        self._draft[model.nbytes :] = snapshot.model[model.nbytes :]  # the buffers
        if self._floor is None:
            self._floor = 0.0
            draft.fill(0)
            task.load_draft()
            blank = task.loss(round) or 0.0
            self._floor = min(FLOOR[0] * blank, FLOOR[1]) if blank > 0 else 0.0
        allowed = self._tolerance * max(abs(base), self._floor)
        for node in sorted(parts, key=lambda node: self._tried.get(node, _NEVER).round):
            started, added = monotonic(), sum_of_parts(self._codec, past, {node: parts[node]})
            products = np.zeros(3)
            for chunk, values in zip(layout.chunks, added, strict=True):
                np.add(weights := chunk.of(model), values, out=chunk.of(draft))
                products += (
                    np.vdot(values, weights),
                    np.vdot(values, values),
                    np.vdot(weights, weights),
                )
            task.load_draft()
            found = accepted(base, task.loss(round), allowed * parts[node].leeway)
            self._tried[node] = _Tried(
                round, min(found, _unless_shrinking(layout.values, *products))
            )
            if 2 * monotonic() - started > end:
                return


def accepted(base: float, loss: float | None, allowed: float) -> int:
    """How much of a part to accept, if the whole of it takes the loss from `base` to `loss`."""
    if loss is None or not math.isfinite(loss):
        return 0
    rise = loss - base
    return HELPS if rise < 0 else WHOLE if rise <= allowed else int(WHOLE * allowed / rise)


def _unless_shrinking(values: int, product: float, part: float, model: float) -> int:
    """Shrinking the weights undoes all that was learnt, too slowly for one round's loss to show."""
    against = -product / (math.sqrt(part * model) or 1) - 2 / math.sqrt(values)  # beyond chance
    if not against > SHRINKING[0]:
        return HELPS
    return int(WHOLE * max(SHRINKING[1] - against, 0) / (SHRINKING[1] - SHRINKING[0]))
