"""Known-answer tests. A node that computed other answers than its peers would hold another model.

One covers the arithmetic that all rules share, and finds a faulty machine. The other is a rule's
fingerprint. The genesis names it, so that releases whose rules differ never run one cluster.
"""

from functools import cache

import numpy as np
from blake3 import blake3

from dflc_node.aggregation.codec import Codec, Encoded
from dflc_node.aggregation.exact import lower_median, weighted_sum
from dflc_node.aggregation.layout import Array, Float32s, Layout
from dflc_node.aggregation.reports import HELPS, Report
from dflc_node.aggregation.rule import Entry, Past, Rule, Updates
from dflc_node.aggregation.step import Step
from dflc_node.aggregation.structure import Tensor
from dflc_node.errors import DflcError
from dflc_node.wire.blobs import in_memory

EXPECTED = "1248721790092561c9962193052c4129"
NODES, FAULTY = 7, 2  # of the rule that is given to `fingerprint`
SIZES = 1.0, 1.0, 3.0, 1.0, 0.5, 8.0, 1.0  # for a cluster that has `weights`
_ROUNDS, _CALM = 48, 36  # from that round on, two large sites keep helping
_LAYOUT = Layout((Tensor("a", "float32", (33, 100)), Tensor("b", "float32", (7,))), ())
_SMALL = Layout((Tensor("a", "float32", (2, 128)),), ())


@cache
def check_arithmetic() -> None:
    if arithmetic() != EXPECTED:
        raise DflcError(
            f"this machine's arithmetic (numpy {np.__version__}) fails the known-answer test, so "
            "it would compute another model than its peers; reinstall numpy from its own wheels"
        )


def arithmetic() -> str:
    """The hash of products, sums and medians of fixed updates of every size, in both codecs."""
    results: list[Array] = []
    for codec in (Codec(_LAYOUT, "int8"), Codec(_LAYOUT, "int16")):
        scales = np.array([1e-3, 3e-3, 1e-18, -5e4], np.float32)
        vectors = [
            scale * (_noise("shared", _LAYOUT) + _noise(f"{turn} {node}", _LAYOUT))
            for turn in range(2)
            for node, scale in enumerate(scales)
        ]
        encoded = [_encode(codec, [c.of(v) for c in _LAYOUT.chunks]) for v in vectors]
        step = list(weighted_sum(codec, encoded[:4], np.array([0.1, 0.2, 0.3, 1e-9])))
        entries = dict(enumerate(map(Entry, encoded[4:])))
        updates = Updates(codec, entries, Past(encoded[:4], _encode(codec, step)))
        results += [*step, *updates.products, updates.profiles, lower_median(vectors)]
    return _hash(results)


@cache
def fingerprint(rule: Rule) -> str:
    """The hash of all that a rule makes of fixed rounds, in which nodes stray in many ways."""
    codec, state, results = Codec(_SMALL, "int16"), rule.start(), list[Array]()
    past = Past([None] * NODES)
    for round in range(_ROUNDS):
        ids = [
            node for node in range(NODES) if node != round // 2 % 11 and (node or round % 29 < 7)
        ]
        entries = {
            node: Entry(
                _encode(codec, [_update(round, node)[None]]),
                int(round % 5 == node == 1 or round % 13 == 12 > node > 3),
                _report(round, node),
            )
            for node in ids
        }
        step = Step(rule, state, Updates(codec, entries, past))
        results += [
            *step.chunks(),
            *step.verdict[:3],
            *(state[name].copy() for name in sorted(state)),
        ]
        results += [np.array([*added, *rest]) for added, *rest in step.verdict.guests.values()]
        results += [np.array(part) for part in rule.waiting(state).values()]
        if state:
            aggregate = in_memory(step.aggregate).data
            course = in_memory(step.course(aggregate)).data if step.verdict.steer else None
            latest = [entries[n].update if n in entries else u for n, u in enumerate(past.latest)]
            past = Past(latest, codec.read(aggregate), codec.read(course) if course else None)
    return _hash(results)


def _report(round: int, witness: int) -> Report:
    """Witnesses mostly agree. Now and then they have not tried, or see a trigger."""
    common, own = (
        blake3(f"{name}".encode()).digest(NODES) for name in (round // 3, (round, witness))
    )
    accepts = bytes(min(a % 56 + b % 4, HELPS) for a, b in zip(common, own, strict=True))
    triggers = bytes(
        a % (28 if n > 4 else 16) + b % 4 for n, (a, b) in enumerate(zip(common, own, strict=True))
    )
    if round >= _CALM:
        return Report(bytes([HELPS] * NODES), bytes([round % 2 * 17] * 4 + [20 + round % 8, 0, 0]))
    return Report(accepts if round % 7 else b"", triggers)


def _update(round: int, node: int) -> Float32s:
    """The noise rises and falls. The last two nodes take turns at reversing, scaling and worse."""
    noise = (0.2, 0.7, 2.5)[round // 6 % 3] * _noise(f"{round} {node}", _SMALL)
    update = (_noise("shared", _SMALL) + noise) / np.float32(1 + round / 8)
    if round >= _CALM and node >= NODES - FAULTY:
        return np.asarray(_noise(f"own {node}", _SMALL) * np.float32(5000 / round))
    if node >= NODES - FAULTY:
        lone = np.float32(4) * (np.arange(len(update)) % 128 == node)
        growth = np.float32(1.8 + round / 60)
        own = _noise(f"own {node}", _SMALL)
        ways = update, -update, growth * update, update + lone, update + own, update / 1e7, own
        return np.asarray(ways[(round // 3 + 3 * node) % len(ways)])
    return np.asarray(update)


def _noise(name: str, layout: Layout) -> Float32s:
    stream = blake3(name.encode()).digest(2 * layout.values)
    return np.frombuffer(stream, "<i2").astype(np.float32) / np.float32(2**15)


def _encode(codec: Codec, chunks: list[Float32s]) -> Encoded:
    return codec.read(in_memory(codec.write(chunks)).data)


def _hash(arrays: list[Array]) -> str:
    return blake3(b"".join(np.asarray(array).tobytes() for array in arrays)).hexdigest(16)
