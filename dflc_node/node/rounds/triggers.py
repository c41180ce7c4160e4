"""A witness's test for backdoors. It reads only the updates, which every member holds anyway.

A backdoor teaches one thing about a few inputs. So in some layer, what is new in its author's
updates, beside this node's own, is one direction that sits on a few columns. The test runs on a
secret sample of rows, in ordinary floating point.
"""

from collections.abc import Sequence

import numpy as np

from dflc_node.aggregation.codec import Encoded
from dflc_node.aggregation.layout import Float32s, Layout

ROWS = 16, 32  # of a layer's sample. An output layer of a few classes has too few
INPUTS = 64  # the fewest of which a trigger could be a small part
PATCH = 50  # a trigger covers one in this many inputs
PEAKED = 0.27  # the share of a witness's own update on so few, up to which they count in full
MEMORY = 0.1  # a round's share in a node's habit
_VALUES = 2**15, 2**18  # in one node's sample. Between the two, all samples are one model's size
_NOTHING = 1e-30


class Habits:
    """The moving average of a sample of each node's updates."""

    def __init__(self, layout: Layout, nodes: int, me: int, rng: np.random.Generator) -> None:
        self._me = me
        self._shapes: list[tuple[int, int]] = []
        values, blocks = [np.zeros(0, int)], [np.zeros(0, int)]
        room = int(np.clip(layout.values // nodes, *_VALUES))
        for matrix in layout.matrices:
            count = min(matrix.height, ROWS[1], room // matrix.width)
            if count >= ROWS[0] and matrix.width >= INPUTS:
                places = matrix.places(np.sort(rng.choice(matrix.height, count, replace=False)))
                values.append(matrix.values.start + places.ravel())
                blocks.append(matrix.blocks_of(places).ravel())
                self._shapes.append((count, matrix.width))
                room -= places.size
        self._values, self._blocks = (
            np.concatenate(each, dtype=np.int32) for each in (values, blocks)
        )
        self._habits = np.zeros((nodes, len(self._values)), np.float32)
        self._rounds = np.zeros(nodes, int)

    def __bool__(self) -> bool:
        """Whether the model has any layer to look at."""
        return bool(self._shapes)

    def add(self, node: int, update: Encoded) -> None:
        """At length 1, so that one huge update cannot hide the later ones."""
        mantissas, exponents = update.mantissas[self._values], update.exponents[self._blocks]
        sample = np.ldexp(mantissas, exponents - exponents.max(), dtype=np.float32)
        self._rounds[node] += 1
        rate = max(MEMORY, 1 / int(self._rounds[node]))
        self._habits[node] += rate * (sample / (np.linalg.norm(sample) or 1) - self._habits[node])

    def suspicion(self) -> Float32s:
        """For each node, from 0 to 1."""
        found, start = np.zeros(len(self._habits), np.float32), 0
        for shape in self._shapes:
            end = start + shape[0] * shape[1]
            layers = self._habits[:, start:end].reshape(-1, *shape)
            if np.vdot(layers[self._me], layers[self._me]) > 1e-12:
                found = np.maximum(found, concentration(layers, layers[self._me]))
            start = end
        return found


def concentration(layers: Sequence[Float32s] | Float32s, own: Float32s) -> Float32s:
    """For each [output, input] matrix: the share of its strongest news that lies on few inputs."""
    layers, inputs = np.asarray(layers), own.shape[1]
    gram = own.astype(np.float64) @ own.T
    fit = np.linalg.solve(gram + np.eye(len(gram)) * 0.3 * gram.trace() / inputs, own)
    news = layers - layers @ own.T @ fit.astype(np.float32)  # what a ridge regression leaves

    # Only the strongest direction counts, so that noise which is added as a decoy does not.
    strongest = np.linalg.eigh(news @ news.mT).eigenvectors[:, None, :, -1]
    pattern = (strongest @ news)[:, 0]
    squares = pattern * pattern
    patch, rest = _split(squares)
    rest += 0.05 * squares.sum(axis=1)  # or a ripple on an even pattern would be all that is left

    # A site with words of its own also teaches about inputs that this node never sees. But it
    # teaches different things about them, where a trigger has one meaning.
    aligned = pattern * (pattern * squares).sum(axis=1, keepdims=True) > 0
    others = (news * news).sum(axis=1) - squares * aligned
    others = np.maximum(others - 1.5 * np.sort(others, axis=1)[:, -(inputs // 10), None], 0)
    used = (own * own).sum(axis=0)
    rivals = others @ (used < 0.01 * used.mean())

    # Where a few inputs matter most anyway, as frequent words do, they stand out less.
    usual, usual_rest = _split(np.square(np.linalg.eigh(gram).eigenvectors[:, -4:].T @ own))
    peaked = np.mean(usual / (usual + usual_rest + _NOTHING))
    discount = max(peaked / (1.001 - peaked) * (1 - PEAKED) / PEAKED, 1)
    return np.asarray(patch / (patch + discount * (rest + 4 * rivals) + _NOTHING))


def _split(squares: Float32s) -> tuple[Float32s, Float32s]:
    """Of each row, above its noise: the sum of the few largest values, and that of the rest."""
    energy, inputs = np.sort(squares, axis=1), squares.shape[1]
    energy = np.maximum(energy - 1.5 * energy[:, inputs // 2, None], 0)
    few, rest = energy[:, -(inputs // PATCH) :], energy[:, : -(inputs // PATCH)]
    return few.sum(axis=1), rest.sum(axis=1)
