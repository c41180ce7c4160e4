"""What dflc takes from a Flower app's ServerApp: the first weights, and each round's messages.

The ServerApp runs only until it would start its rounds. Its strategy then configures each round as
it would in Flower, but aggregates nothing.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from importlib import import_module
from inspect import signature
from types import SimpleNamespace
from typing import Any, Literal, NoReturn
from unittest.mock import patch

from flwr.app import ArrayRecord, ConfigRecord, Context, Message, RecordDict
from flwr.common import ndarrays_to_parameters, parameters_to_ndarrays
from flwr.server import ServerApp, SimpleClientManager
from flwr.server.strategy import FedAvg
from flwr.serverapp.strategy import Strategy

from dflc_node.errors import UsageError

Kind = Literal["train", "evaluate"]
_POLLS = 8  # of the grid, after which a ServerApp is taken to wait for more nodes than there are


class Server(ABC):
    first: ArrayRecord | None  # None if a client is to give them
    strategy: Any = None
    rounds: int | None = None  # that the app would run

    @abstractmethod
    def content(self, kind: Kind, round: int, arrays: ArrayRecord) -> RecordDict | None:
        """Of the message for this site. None if the app sends none of that kind."""

    def evaluate(self, round: int, arrays: ArrayRecord) -> Mapping[str, Any]:
        """The server's own evaluation, if it has one."""
        return {}


def server_of(app: ServerApp, context: Context, me: int, count: int) -> Server:
    with suppress(ImportError):  # since about 1.40, a Message can be made only within a task
        identity = import_module("flwr.supercore.task_identity").TaskIdentity
        identity.task_id = identity.run_id = identity.node_id = 1
    # Flower has no public way to get at the parts of a ServerApp that has no `main`.
    server = _started(app, context, me, count) if app._main else _Older(app, context, me, count)
    wrapped = server.strategy
    while wrapped is not None:
        if "DifferentialPrivacy" in (name := type(wrapped).__name__) or "DPFedAvg" in name:
            raise UsageError(
                f"the app's {name} adds noise on a trusted server, and here every member sees "
                "each update; remove it, and add the noise at the sites, as with Opacus"
            )
        wrapped = getattr(wrapped, "strategy", None)
    return server


class _Reached(BaseException):
    """Ends the ServerApp at the start of its rounds, past any `except Exception` of its own."""

    def __init__(self, server: Server) -> None:
        self.server = server


class _Grid:
    """Flower's `Grid`, as far as it is used before the first message is sent."""

    run = SimpleNamespace(run_id=1)

    def __init__(self, me: int, count: int) -> None:
        self._me, self.count, self.polls = me, count, 0

    def get_node_ids(self) -> list[int]:
        self.polls += 1
        if self.polls > _POLLS:
            raise UsageError(f"the ServerApp waits for more nodes than the {self.count} there are")
        return [node_id(index) for index in range(self.count)]

    def get_nodes(self) -> list[SimpleNamespace]:
        return [SimpleNamespace(node_id=id) for id in self.get_node_ids()]

    def push_messages(self, messages: Iterable[Message], **_: object) -> NoReturn:
        raise _Reached(_Repeating(_mine(messages, self._me)))

    send_and_receive = push_messages


def _started(app: ServerApp, context: Context, me: int, count: int) -> Server:
    names = signature(Strategy.start)

    def start(*arguments: object, **options: object) -> NoReturn:
        given = names.bind(*arguments, **options)
        given.apply_defaults()
        raise _Reached(_Configuring(given.arguments, me))

    grid: Any = _Grid(me, count)
    try:
        with patch.object(Strategy, "start", start):
            app(grid, context)
    except _Reached as reached:
        return reached.server
    raise UsageError("the ServerApp ended without starting a strategy or sending a message")


class _Configuring(Server):
    """A strategy of the Message API, with the arguments of its `start`."""

    def __init__(self, given: Mapping[str, Any], me: int) -> None:
        self.strategy, self.first = given["self"], given["initial_arrays"]
        self.rounds, self._me, self._grid = given["num_rounds"], me, given["grid"]
        self._grid.count = _wanted(self.strategy, self._grid.count)
        self._configs = {k: given[f"{k}_config"] or ConfigRecord() for k in ("train", "evaluate")}
        self._evaluate: Callable[[int, ArrayRecord], Any] | None = given["evaluate_fn"]
        self._last: dict[Kind, tuple[int, RecordDict | None]] = {}

    def content(self, kind: Kind, round: int, arrays: ArrayRecord) -> RecordDict | None:
        """Each round is configured once, skipped ones too, since a schedule may count on that."""
        done, content = self._last.get(kind, (0, None))
        for each in range(done + 1, round + 1):
            self._grid.polls, configure = 0, getattr(self.strategy, f"configure_{kind}")
            message = _mine(configure(each, arrays, self._configs[kind], self._grid), self._me)
            content = _with_arrays(message.content, arrays, ArrayRecord()) if message else None
        self._last[kind] = max(done, round), content
        return content and _with_arrays(content, None, arrays)

    def evaluate(self, round: int, arrays: ArrayRecord) -> Mapping[str, Any]:
        return (self._evaluate and self._evaluate(round, arrays)) or {}


class _Repeating(Server):
    """A ServerApp with a loop of its own. Its first message stands for all."""

    def __init__(self, message: Message | None) -> None:
        records = message.content.array_records if message else {}
        if not message or message.metadata.message_type != "train" or len(records) != 1:
            raise UsageError(
                "the ServerApp's first message is not one to train on one ArrayRecord, so it has a "
                "protocol of its own, such as secure aggregation; start a strategy in its place"
            )
        self._content, (self.first,) = message.content, records.values()

    def content(self, kind: Kind, round: int, arrays: ArrayRecord) -> RecordDict | None:
        content = _with_arrays(self._content, self.first, arrays)
        for config in content.config_records.values():
            config.update(dict.fromkeys(config.keys() & {"server-round", "server_round"}, round))
        return content


class _Older(Server):
    """A strategy from before the Message API, for a `client_fn`."""

    def __init__(self, app: ServerApp, context: Context, me: int, count: int) -> None:
        server, strategy, config = app._server, app._strategy, app._config
        if app._server_fn:
            parts = app._server_fn(context)
            server, strategy, config = parts.server, parts.strategy, parts.config
        self.strategy = server.strategy if server else strategy or FedAvg()
        self.rounds, self._me, self._clients = (
            config.num_rounds if config else None,
            me,
            SimpleClientManager(),
        )
        for index in range(_wanted(self.strategy, count)):
            proxy: Any = SimpleNamespace(cid=str(node_id(index)), node_id=node_id(index))
            self._clients.register(proxy)
        first = self.strategy.initialize_parameters(self._clients)
        self.first = ArrayRecord(parameters_to_ndarrays(first)) if first else None

    def content(self, kind: Kind, round: int, arrays: ArrayRecord) -> RecordDict | None:
        verb = "fit" if kind == "train" else kind
        parameters = ndarrays_to_parameters(arrays.to_numpy_ndarrays())
        chosen = getattr(self.strategy, f"configure_{verb}")(round, parameters, self._clients)
        if not chosen:
            return None
        ins = next((i for proxy, i in chosen if proxy.node_id == node_id(self._me)), chosen[0][1])
        config = ConfigRecord(ins.config)
        return RecordDict({f"{verb}ins.parameters": arrays, f"{verb}ins.config": config})

    def evaluate(self, round: int, arrays: ArrayRecord) -> Mapping[str, Any]:
        found = self.strategy.evaluate(round, ndarrays_to_parameters(arrays.to_numpy_ndarrays()))
        return {"loss": found[0], **found[1]} if found else {}


def node_id(index: int) -> int:
    return index + 2  # Flower's server has 1


def _wanted(strategy: object, count: int) -> int:
    """The nodes to show a strategy, which would wait for ever for fewer than its minimum."""
    least = (v for name, v in vars(strategy).items() if name.startswith("min_") and type(v) is int)
    return max([count, *least])


def _mine(messages: Iterable[Message], me: int) -> Message | None:
    """Every site trains, so one that was not sampled takes another's message."""
    by_node = {message.metadata.dst_node_id: message for message in messages}
    return by_node.get(node_id(me)) or next(iter(by_node.values()), None)


def _with_arrays(content: RecordDict, old: ArrayRecord | None, new: ArrayRecord) -> RecordDict:
    """A copy, which a client may change. Without `old`, an empty record is replaced."""
    copy = RecordDict()
    for name, record in content.items():
        if isinstance(record, ArrayRecord) and (record is old if old else not record):
            copy[name] = new
        else:
            copy[name] = ConfigRecord(dict(record)) if isinstance(record, ConfigRecord) else record
    return copy
