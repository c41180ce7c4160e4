"""A task whose model is plain arrays, as Flower's are, and which of those are buffers."""

import re
from abc import abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping

import numpy as np
from numpy.random import SeedSequence

from dflc_node.aggregation.layout import Array, Weights
from dflc_node.aggregation.structure import DTYPES, Structure, Tensor
from dflc_node.errors import DflcError, UsageError
from dflc_node.tasks.pytorch import enter
from dflc_node.tasks.task import Site, Task, Turn

Arrays = dict[str, Array]
_STATISTIC = re.compile(r"(running|moving)_(mean|var)")


class ArraysTask(Task):
    def __init__(self, first: Arrays, site: Site) -> None:
        self._site = site
        self.device = site.device  # the client places its model itself, out of sight
        self._built = first
        self._dtypes = {name: array.dtype for name, array in first.items()}
        self.structure = self._structure(buffers_among(first))
        self._loaded: Arrays = {}
        self._round = 0  # the last that it trained in

    @abstractmethod
    def fit(self, arrays: Arrays) -> tuple[Arrays | None, object]:
        """The trained arrays, or None from a site without data; and the training's metrics."""

    def initial(self, name: str) -> Array:
        return self._built[name]

    def join(self, agreed: Structure, frozen: Mapping[str, Array]) -> None:
        # By the genesis, since a short random bias may be all positive at one site alone.
        self.structure = self._structure({tensor.name for tensor in agreed.buffers})
        self._built = {}
        super().join(agreed, frozen)

    def load(self, model: Weights) -> None:
        self._loaded = {**model.parameters, **model.buffers}

    def train(self, turn: Turn, update: Weights) -> object:
        enter(self._site, turn.entropy)
        self._round = turn.round
        after, measured = self.fit(self._copies())
        after = self._copies() if after is None else after
        for name in after | self._loaded:
            got, sent = (
                each[name].shape if name in each else "none" for each in (after, self._loaded)
            )
            if got != sent:
                raise DflcError(
                    f"training gave {got} as the shape of array {name}, and the model has {sent}"
                )
        for name, change in update.parameters.items():
            before = self._loaded[name].astype(self._dtypes[name], copy=False)
            wide = np.promote_types(before.dtype, np.float32)
            np.subtract(after[name], before, out=change, dtype=wide)
        for name, value in update.buffers.items():
            value[...] = after[name]
        return measured

    def loss(self, entropy: SeedSequence) -> float | None:
        enter(self._site, entropy)
        return super().loss(entropy)

    def _copies(self) -> Arrays:
        """The client may keep them, and write to them."""
        return {name: self._loaded[name].astype(dtype) for name, dtype in self._dtypes.items()}

    def _structure(self, medians: Collection[str]) -> Structure:
        parameters, buffers = [], []
        for name, array in self._built.items():
            if array.dtype.name not in DTYPES:
                raise UsageError(f"array {name} holds {array.dtype}; return real numbers")
            if name in medians or array.dtype.kind in "biu":
                buffers.append(Tensor(name, array.dtype.name, array.shape))
            else:
                parameters.append(Tensor(name, "float32", array.shape))
        return Structure(tuple(parameters), tuple(buffers))


def numbered(arrays: Iterable[Array]) -> Arrays:
    """For arrays that have no names: "0000", "0001", ..."""
    return {f"{place:04}": np.asarray(array) for place, array in enumerate(arrays)}


def buffers_among(arrays: Arrays) -> set[str]:
    """BatchNorm's statistics, and masks, whose infinities have no difference to send."""
    floats = {name: array for name, array in arrays.items() if array.dtype.kind == "f"}
    found = {name for name, array in floats.items() if not np.isfinite(array).all()}
    if not all(map(str.isdecimal, arrays)):
        return found | {name for name in arrays if _STATISTIC.search(name)}
    if statistics := set(_batch_norms(arrays)):
        return found | statistics
    # One liar could drive an averaged variance negative, so what looks like one is a buffer.
    return found | {name for name, a in floats.items() if a.ndim == 1 and (a > 0).all()}


def _batch_norms(arrays: Arrays) -> Iterator[str]:
    """Their statistics, by their order in PyTorch and in Keras."""
    names, values = list(arrays), list(arrays.values())
    for place in range(1, len(values)):
        mean, variance, *rest = values[place - 1 : place + 2]
        if not (variance.ndim == 1 and mean.shape == variance.shape and (variance > 0).all()):
            continue
        counted = any(array.ndim == 0 and array.dtype.kind == "i" for array in rest)
        affine = place >= 3 and all(a.shape == mean.shape for a in values[place - 3 : place - 1])
        fresh = affine and (values[place - 3] == 1).all() and (variance == 1).all()
        if counted or (fresh and not (mean.any() or values[place - 2].any())):
            yield from names[place - 1 : place + 1]
