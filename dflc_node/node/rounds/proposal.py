"""From training to the payload that is proposed. Nodes and the simulator both go through here."""

from collections.abc import Callable
from time import monotonic
from typing import NamedTuple

from dflc_node.aggregation.reports import Report
from dflc_node.ledger.payload import Payloads
from dflc_node.ledger.state import State
from dflc_node.node.hooks import FaultHooks
from dflc_node.tasks.own import TaskError
from dflc_node.wire.blobs import Blob, MakeBlob
from dflc_node.wire.messages import Proof


class DivergedError(TaskError):
    """Training ran, and gave numbers that cannot be sent."""


class Proposer(NamedTuple):
    """What stays the same from round to round."""

    payloads: Payloads
    make_blob: MakeBlob
    hooks: FaultHooks
    update: memoryview  # which training fills
    delay: Callable[[], int]  # the milliseconds to claim, asked once training has ended


class Outcome(NamedTuple):
    payload: Blob
    failure: TaskError | None  # why an honest node's update is empty
    encoding: float  # seconds


def make_proposal(
    proposer: Proposer,
    parent: State,
    model: memoryview,
    proofs: tuple[Proof, ...],
    report: Report,
    train: Callable[[], None],
    shared: tuple[float | None, ...] = (),
) -> Outcome:
    """Train, and encode the update. If either fails, the update is empty, and still has the proofs.

    An attacker's hooks get the payload in both cases.
    """
    payloads, make_blob, hooks, update, delay = proposer
    failure, encoding = None, 0.0
    try:
        train()
        hooks.update(parent.round + 1, *map(payloads.codec.layout.flat, (model, update)))
        started = monotonic()
        payload = _encode(proposer, model, proofs, report, shared)
        encoding = monotonic() - started
    except TaskError as error:
        failure, payload = error, make_blob([payloads.trailer(delay(), proofs, shared=shared)])
    return Outcome(hooks.payload(parent, payload), failure, encoding)


def _encode(
    proposer: Proposer,
    model: memoryview,
    proofs: tuple[Proof, ...],
    report: Report,
    shared: tuple[float | None, ...],
) -> Blob:
    payloads = proposer.payloads
    try:
        pieces = payloads.write(proposer.update, model, proposer.delay(), proofs, report, shared)
        payload = proposer.make_blob(pieces)
    except FloatingPointError as error:
        raise DivergedError(str(error)) from None
    if payloads.check(payload):
        raise DivergedError("a buffer of the model holds NaN")
    return payload
