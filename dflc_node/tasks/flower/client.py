"""An object with the methods of Flower's NumPyClient, as a task."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol, runtime_checkable

from dflc_node.aggregation.layout import Array
from dflc_node.errors import UsageError
from dflc_node.tasks.flower.arrays import Arrays, ArraysTask, numbered
from dflc_node.tasks.measuring import as_metrics
from dflc_node.tasks.pytorch import use_device
from dflc_node.tasks.task import Site

Config = dict[str, Any]


@runtime_checkable
class Client(Protocol):
    """`evaluate` is optional."""

    def get_parameters(self, config: Config, /) -> Sequence[Array]: ...
    def fit(self, arrays: list[Array], config: Config, /) -> tuple[Sequence[Array], int, Any]: ...


class FlowerTask(ArraysTask):
    def __init__(self, client: Client, site: Site) -> None:
        self._client = client
        if not (first := numbered(client.get_parameters(_config(site, 0)))):
            raise UsageError(
                "the client's get_parameters returns no arrays, and there is no server to give "
                "the first ones; add that method, or name the folder of the whole Flower app"
            )
        super().__init__(first, site)

    def fit(self, arrays: Arrays) -> tuple[Arrays | None, object]:
        config = _config(self._site, self._round)
        after, examples, metrics = self._client.fit(list(arrays.values()), config)
        return numbered(after) if examples else None, metrics

    def evaluate(self) -> Mapping[str, Any]:
        if not hasattr(self._client, "evaluate"):
            return {}
        use_device(self._site.device)
        arrays, config = list(self._copies().values()), _config(self._site, self._round)
        loss, examples, metrics = self._client.evaluate(arrays, config)
        return {"loss": loss} | as_metrics(metrics) if examples else {}


def _config(site: Site, round: int) -> Config:
    return {"server_round": round, "current_round": round, **site.options}
