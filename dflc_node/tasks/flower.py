"""An object with the methods of Flower's NumPyClient, as a task. Flower itself is not imported."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol, runtime_checkable

import numpy as np
from numpy.random import SeedSequence

from dflc_node.aggregation.layout import Array, Weights
from dflc_node.aggregation.structure import DTYPES, Structure, Tensor
from dflc_node.errors import DflcError, UsageError
from dflc_node.tasks.measuring import as_metrics
from dflc_node.tasks.pytorch import enter, use_device
from dflc_node.tasks.task import Site, Task, Turn

Config = dict[str, Any]


@runtime_checkable
class Client(Protocol):
    """`evaluate` is optional."""

    def get_parameters(self, config: Config, /) -> Sequence[Array]: ...
    def fit(self, arrays: list[Array], config: Config, /) -> tuple[Sequence[Array], int, Any]: ...


class FlowerTask(Task):
    """A client gives no names, so its arrays are named by their place: "0000", "0001", ..."""

    def __init__(self, client: Client, site: Site) -> None:
        self._client = client
        self._site = site
        self.device = site.device  # the client places its model itself, out of sight
        self._round = 0
        self._built = _named(client.get_parameters(self._config()))
        if not self._built:
            raise UsageError(
                "the client's get_parameters returns no arrays, and there is no server to give "
                "the first ones; add that method"
            )
        self._dtypes = {name: array.dtype for name, array in self._built.items()}
        # One liar could drive an averaged variance negative, so what looks like one is a buffer.
        self.structure = self._structure(
            {name for name, a in self._built.items() if a.ndim == 1 and (a > 0).all()}
        )
        self._loaded: dict[str, Array] = {}

    def initial(self, name: str) -> Array:
        return self._built[name]

    def join(self, agreed: Structure, frozen: Mapping[str, Array]) -> None:
        # By the genesis, since a short random bias may be all positive at one site alone.
        self.structure = self._structure({tensor.name for tensor in agreed.buffers})
        self._built = {}
        super().join(agreed, frozen)

    def load(self, model: Weights) -> None:
        self._loaded = {**model.parameters, **model.buffers}

    def train(self, turn: Turn, update: Weights) -> None:
        enter(self._site, turn.entropy)
        self._round = turn.round
        arrays, examples, _ = self._client.fit(self._copies(), self._config())
        after = _named(arrays if examples else self._copies())
        for name in after | self._loaded:
            if (
                name not in after.keys() & self._loaded
                or after[name].shape != self._loaded[name].shape
            ):
                raise DflcError(f"array {int(name)} from `fit` does not match `get_parameters`")
        for name, change in update.parameters.items():
            before = self._loaded[name].astype(self._dtypes[name], copy=False)
            wide = np.promote_types(before.dtype, np.float32)
            np.subtract(after[name], before, out=change, dtype=wide)
        for name, value in update.buffers.items():
            value[...] = after[name]

    def evaluate(self) -> Mapping[str, Any]:
        if not hasattr(self._client, "evaluate"):
            return {}
        use_device(self._site.device)
        loss, examples, metrics = self._client.evaluate(self._copies(), self._config())
        return {"loss": loss} | as_metrics(metrics) if examples else {}

    def loss(self, entropy: SeedSequence) -> float | None:
        enter(self._site, entropy)
        return super().loss(entropy)

    def _copies(self) -> list[Array]:
        """The client may keep them, and write to them."""
        return [self._loaded[name].astype(dtype) for name, dtype in self._dtypes.items()]

    def _config(self) -> Config:
        return {"server_round": self._round, "current_round": self._round, **self._site.options}

    def _structure(self, medians: set[str]) -> Structure:
        parameters, buffers = [], []
        for name, array in self._built.items():
            if array.dtype.name not in DTYPES:
                raise UsageError(f"array {int(name)} holds {array.dtype}; return real numbers")
            if name in medians or array.dtype.kind in "biu":
                buffers.append(Tensor(name, array.dtype.name, array.shape))
            else:
                parameters.append(Tensor(name, "float32", array.shape))
        return Structure(tuple(parameters), tuple(buffers))


def _named(arrays: Sequence[Array]) -> dict[str, Array]:
    return {f"{place:04}": np.asarray(array) for place, array in enumerate(arrays)}
