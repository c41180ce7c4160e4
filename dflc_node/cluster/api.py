"""`Cluster`: making, running and reading a folder of homes from Python."""

import logging
import weakref
from collections import defaultdict
from collections.abc import Generator, Iterable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any, Self

from dflc_node.cluster import arguments
from dflc_node.cluster.arguments import Flags, Location, PortableTask, Settings, TaskArgument, whole
from dflc_node.cluster.ports import BASE_PORT, free_ports
from dflc_node.cluster.records import Record, fullest
from dflc_node.cluster.report import history
from dflc_node.cluster.supervisor import Alarm, Supervisor, final_round
from dflc_node.cluster.worker import Surroundings, Worker
from dflc_node.errors import UsageError
from dflc_node.home.export import export
from dflc_node.home.folders import claimed
from dflc_node.home.home import GENESIS, ROUNDS, SETTINGS, Home, homes_in
from dflc_node.home.status import status
from dflc_node.membership.bootstrap import Plan, addresses_for, found
from dflc_node.network.addresses import Address
from dflc_node.wire.quorums import MAX_NODES

log = logging.getLogger(__name__)


class Cluster:
    """A folder of homes, whose nodes run as processes on this machine.

    Get one from `create` or `open`. As a context manager, it stops its nodes at the end.
    """

    def __init__(self, folder: Location) -> None:
        self.path = Path(folder).expanduser().absolute()
        self.homes = _one_cluster(self.path)
        self.genesis = self.homes[0].genesis
        self._supervisor: Supervisor | None = None

    @classmethod
    def create(
        cls,
        folder: Location,
        *,
        nodes: int = 4,
        task: TaskArgument | None = None,
        settings: Settings | None = None,
        hosts: str | Iterable[str] | None = None,
        base_port: int | None = None,
        source: Location | None = None,
        round: int | None = None,
    ) -> Self:
        """Make a cluster in a new or empty folder, as `dflc init` does.

        `task` is anything that `--task` takes, or a function that makes the task from a `Site`.
        `source` and `round` are `--from` and `--round`. Without `hosts`, it takes free ports.
        """
        path, nodes = Path(folder).expanduser(), whole("nodes", nodes, 1, MAX_NODES)
        if (path / GENESIS).exists():
            raise UsageError(
                f"{path} already holds a cluster; go on with Cluster.open({str(folder)!r}), "
                "choose another folder, or remove it"
            )
        if base_port is None:
            base_port = free_ports(2 * nodes) if hosts is None else BASE_PORT
        names = None if hosts is None else ",".join(arguments.texts("hosts", hosts))
        addresses = addresses_for(nodes, names, whole("base_port", base_port, 1))
        with ExitStack() as stack:
            name = None if task is None else stack.enter_context(PortableTask.of(task).on_disk())
            plan = Plan.of(
                name,
                arguments.assignments(settings),
                None if source is None else Path(source).expanduser(),
                None if round is None else whole("round", round, 0),
            )
            if plan.source or plan.task == "synthetic":  # no code runs that could disturb ours
                _found(path, plan, addresses)
            else:
                stack.callback(_clear_draft, path)
                worker = stack.enter_context(Worker(Surroundings.here()))
                worker.call(partial(_found, path.absolute(), plan, addresses))
        return cls(path)

    @classmethod
    def open(cls, folder: Location) -> Self:
        """Take up a folder that `create` or `dflc init` made."""
        return cls(folder)

    def run(
        self,
        rounds: int | None = None,
        *,
        byzantine: Flags | None = None,
        settings: Settings | None = None,
    ) -> Generator[Record, None, None]:
        """Run the nodes until round `rounds` is final, and yield each new round's record.

        The nodes start when the loop does, and stop when it ends, however it ends. `byzantine`
        gives nodes a flag or a list of flags, and `settings` are local ones for this run.
        """
        if self.running:
            raise UsageError(f"{self.path} is running already; end that loop, or call stop()")
        supervisor = self.supervisor(rounds, byzantine=byzantine, settings=settings)
        records = self._records(supervisor)
        weakref.finalize(records, _discard, supervisor)
        return records

    def supervisor(
        self,
        rounds: int | None = None,
        *,
        byzantine: Flags | None = None,
        settings: Settings | None = None,
    ) -> Supervisor:
        """What `run` is built on, for callers that watch the processes themselves."""
        given = arguments.by_node("byzantine", byzantine, '{3: "sign-flip"}')
        flags = {node: arguments.texts("byzantine", texts) for node, texts in given.items()}
        rounds = None if rounds is None else whole("rounds", rounds, 1)
        return Supervisor(self.homes, rounds, flags, arguments.assignments(settings))

    def _records(self, supervisor: Supervisor) -> Generator[Record, None, None]:
        self._supervisor = supervisor
        with supervisor:
            if supervisor.rounds and supervisor.round >= supervisor.rounds:
                log.warning(
                    "round %d is final already, so nothing is new; ask for more rounds, or read "
                    "history()",
                    supervisor.rounds,
                )
            for news in supervisor.follow():
                for item in news:
                    if isinstance(item, Alarm):
                        log.warning("%s", item)
                    else:
                        yield item.record

    @property
    def running(self) -> bool:
        """Whether a `run` of this object is under way."""
        return bool(self._supervisor and self._supervisor.running)

    def stop(self) -> None:
        """End the `run` that is under way, if any. Any thread may call this."""
        if self._supervisor:
            self._supervisor.stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def round(self) -> int:
        """The last round that is final."""
        return final_round(self._home(None))

    def history(self, node: int | None = None) -> list[Record]:
        """The records of all rounds so far, as `run` yields them, or as one node wrote them."""
        paths = [home.path for home in (self._honest() if node is None else [self._home(node)])]
        by_round = defaultdict(list)
        for path in filter(Path.is_file, (path / ROUNDS for path in paths)):
            for record in history.read_lines(path, Record):
                by_round[record.round].append(record)
        return [fullest(records) for records in by_round.values()]

    def status(self, node: int | None = None) -> dict[str, Any]:
        """What `dflc status --json` prints. By default, of the honest node that is furthest on."""
        return status(self._home(node))

    def export(
        self,
        path: Location,
        *,
        round: int | None = None,
        node: int | None = None,
        best: bool = False,
        adapter: bool = False,
    ) -> Path:
        """Write the last final model, that of `round` or the best, as `dflc export` does."""
        round = None if round is None else whole("round", round, 0)
        export(
            self._home(node), target := Path(path).expanduser(), round, best=best, adapter=adapter
        )
        return target

    def report(self, path: Location | None = None) -> Path:
        """Write the page of `dflc report`, by default to report.html in the cluster's folder."""
        from dflc_node.cluster.report import page  # matplotlib is slow to import

        target = self.path / "report.html" if path is None else Path(path).expanduser()
        page.write(self.path, target)
        return target

    def __repr__(self) -> str:
        return (
            f"<Cluster {str(self.path)!r}: {self.genesis.membership.quorums.nodes} nodes, task "
            f"{self.genesis.start.task}, round {self.round}, "
            f"{'running' if self.running else 'stopped'}>"
        )

    def _honest(self) -> list[Home]:
        honest = history.honest([home.path for home in self.homes])
        return [home for home in self.homes if home.path in honest]

    def _home(self, node: int | None) -> Home:
        if node is None:
            return max(self._honest(), key=final_round)
        for home in self.homes:
            if home.index == node:
                return home
        raise UsageError(f"{self.path} has no home for node {node!r}; they count from 0")


def _found(path: Path, plan: Plan, addresses: list[Address]) -> None:
    """Returns nothing, since a genesis cannot be sent back from a worker."""
    found(path, plan, addresses)


def _clear_draft(path: Path) -> None:
    """A worker that is killed cannot clean up, and claiming a folder does."""
    with suppress(UsageError, OSError), claimed(path):
        pass


def _discard(supervisor: Supervisor) -> None:
    """Nothing refers to its loop any more, or Python is exiting."""
    supervisor.stop()
    if not supervisor.nodes:
        log.warning("run() started no node; loop over it, or write list(cluster.run(...))")


def _one_cluster(folder: Path) -> list[Home]:
    if (folder / SETTINGS).is_file():
        raise UsageError(f"{folder} is one home; use `dflc run`, or name the folder that holds it")
    if not (homes := homes_in(folder)):
        problem = "holds no homes" if folder.exists() else "does not exist"
        raise UsageError(f"{folder} {problem}; make a cluster with `dflc init {folder} --nodes 4`")
    for home in homes:
        if home.genesis.digest != homes[0].genesis.digest:
            raise UsageError(
                f"{home.path} has another genesis than {homes[0].path}; "
                "use homes from one `dflc init`, and upgrade them all or none"
            )
    return homes
