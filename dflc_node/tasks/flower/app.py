"""A whole Flower app, from the folder of its pyproject.toml, as a task."""

import logging
import sys
from collections.abc import Iterator, Mapping
from copy import deepcopy
from functools import reduce
from importlib import import_module
from pathlib import Path
from typing import Any

from flwr.app import Array, ArrayRecord, ConfigRecord, Context, Message, RecordDict
from numpy.random import SeedSequence

from dflc_node.errors import DflcError, UsageError
from dflc_node.tasks import kept
from dflc_node.tasks.flower.arrays import Arrays, ArraysTask, numbered
from dflc_node.tasks.flower.server import Kind, node_id, server_of
from dflc_node.tasks.measuring import as_loss, as_metrics
from dflc_node.tasks.pytorch import enter, use_device
from dflc_node.tasks.sources import flower_app
from dflc_node.tasks.task import Site

_COUNTS = ("num-examples", "num_examples")


class FlowerApp(ArraysTask):
    def __init__(self, project: Path, site: Site) -> None:
        logging.getLogger("flwr").setLevel(logging.WARNING)
        table = flower_app(project)
        run_config = dict(_flattened(table.get("config", {})))
        for name in site.agreed.keys() - run_config.keys():
            known = ", ".join(run_config) or "empty"
            raise UsageError(f"task.{name} is not in the app's run config, which is: {known}")
        run_config |= site.agreed
        node_config = {"partition-id": site.index, "num-partitions": site.count, **site.local}
        self._context = Context(1, node_id(site.index), node_config, RecordDict(), run_config)
        sys.path.insert(0, str(project.parent.absolute()))
        self._client, server = (_component(table, kind) for kind in ("clientapp", "serverapp"))
        logging.getLogger("flwr").setLevel(logging.WARNING)  # an app may have set it
        context = Context(1, 1, {}, RecordDict(), dict(run_config))
        self._server = server_of(server, context, site.index, site.count)
        first = self._server.first or self._first_of_client()
        self._keys = list(first)
        super().__init__(self._arrays_of(first), site)
        self.remark = self._remark()

    def fit(self, arrays: Arrays) -> tuple[Arrays | None, object]:
        if not (reply := self._ask("train", self._round, arrays, self._context)):
            raise DflcError("the app's strategy chose no node to train")
        metrics = _numbers(reply)
        if not _take_count(metrics):
            return None, metrics
        if len(records := list(reply.array_records.values())) != 1:
            raise DflcError(f"the app's reply holds {len(records)} ArrayRecords; return one")
        return self._arrays_of(records[0]), metrics

    def evaluate(self) -> Mapping[str, Any]:
        use_device(self._site.device)
        central = self._server.evaluate(self.model_round, self._record(self._copies()))
        return self._measure(self._context) | {f"server_{n}": v for n, v in central.items()}

    def loss(self, entropy: SeedSequence) -> float | None:
        """With a copy of the state, since the model may be one that is never agreed."""
        enter(self._site, entropy)
        return as_loss(self._measure(deepcopy(self._context)))

    def save(self, path: Path) -> None:
        if self._context.state or path.exists():
            kept.write(path, {"state": self._context.state})

    def restore(self, path: Path) -> None:
        self._context.state = kept.read(path).get("state", self._context.state)

    def _measure(self, context: Context) -> dict[str, float]:
        try:
            reply = self._ask("evaluate", max(self.model_round, 1), self._copies(), context)
        except ValueError as error:
            if str(error).startswith("No evaluate function"):
                return {}
            raise
        metrics = _numbers(reply) if reply else {}
        return metrics if _take_count(metrics) else {}

    def _ask(self, kind: Kind, round: int, arrays: Arrays, context: Context) -> RecordDict | None:
        content = self._server.content(kind, round, self._record(arrays))
        return content and self._send(kind, content, context, str(round))

    def _send(self, kind: str, content: RecordDict, context: Context, group: str) -> RecordDict:
        message = Message(content, context.node_id, kind, group_id=group)
        reply: Message = self._client(message, context)
        if reply.has_error():
            raise DflcError(f"the app answered {kind} with an error: {reply.error.reason}")
        return reply.content

    def _first_of_client(self) -> ArrayRecord:
        asking = RecordDict({"getparametersins.config": ConfigRecord()})
        records = self._send("get_parameters", asking, self._context, "0").array_records
        for record in records.values():
            if any(array.data for array in record.values()):
                return record
        raise UsageError(
            "the app gives no first weights; pass `initial_parameters` to its strategy, or add "
            "get_parameters to its client"
        )

    def _arrays_of(self, record: ArrayRecord) -> Arrays:
        arrays = {name: array.numpy() for name, array in record.items()}
        return numbered(arrays.values()) if all(map(str.isdecimal, self._keys)) else arrays

    def _record(self, arrays: Arrays) -> ArrayRecord:
        return ArrayRecord(dict(zip(self._keys, map(Array, arrays.values()), strict=True)))

    def _remark(self) -> str:
        strategy, rounds = self._server.strategy, self._server.rounds
        if strategy is None:
            return (
                "dflc replaces the ServerApp's own loop. It repeats that loop's first message, "
                "with only the weights and the round changed."
            )
        return (
            f"The app's {type(strategy).__name__} still gives the first weights and each round's "
            "config. dflc replaces its aggregation with the setting `aggregation`, its weighting "
            "by num-examples with `weights`, and its sampling with all sites"
            + (f"; for its {rounds} rounds, give --rounds {rounds}." if rounds else ".")
        )


def _component(table: Mapping[str, Any], kind: str) -> Any:
    module, _, attribute = (named := table["components"][kind]).partition(":")
    try:
        return reduce(getattr, attribute.split("."), import_module(module))
    except (ModuleNotFoundError, AttributeError) as error:
        if error.name and (module.startswith(error.name) or error.name in attribute.split(".")):
            raise UsageError(f"pyproject.toml names the {kind} {named}, and {error}") from None
        raise


def _flattened(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in table.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def _numbers(reply: RecordDict) -> dict[str, float]:
    """A `client_fn` answers with its metrics in a ConfigRecord."""
    older = (
        record for name, record in reply.config_records.items() if name.endswith("res.metrics")
    )
    records: tuple[Any, ...] = (*reply.metric_records.values(), *older)
    return as_metrics({name: value for record in records for name, value in record.items()})


def _take_count(metrics: dict[str, float]) -> bool:
    """Remove the number of examples, and return whether there were any."""
    return 0 not in [metrics.pop(name, 1) for name in _COUNTS]
