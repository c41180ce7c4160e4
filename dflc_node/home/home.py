"""A home: the folder that holds all that one node is. It can be moved to another machine."""

import fcntl
import os
import re
import shlex
import tomllib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Self

from dflc_node.errors import DamageError, DflcError, UsageError, check_format
from dflc_node.home import settings
from dflc_node.home.keys import Keys
from dflc_node.home.round_file import last_logged
from dflc_node.home.settings import Local
from dflc_node.ledger.genesis import FORMAT, Genesis
from dflc_node.ledger.state import State
from dflc_node.storage import disk, files
from dflc_node.storage.blobs import read_blob
from dflc_node.storage.files import disk_errors
from dflc_node.storage.ledger import Ledger
from dflc_node.storage.records import RecordReader
from dflc_node.tasks.catalogue import TASKS, is_same_kind
from dflc_node.tasks.sources import Source, located
from dflc_node.wire.blobs import Blob

GENESIS, SETTINGS, ROUNDS, LOCK = "genesis.json", "node.toml", "rounds.jsonl", "lock"
BASE, CODE, KEPT = "frozen.bin", "task", "kept.pt"
PRIVATE = 0o700  # models and updates can give away data, and a cluster's disks are often shared


def read_genesis(path: Path) -> Genesis:
    return Genesis(path.read_bytes(), path)


class Home:
    def __init__(self, path: Path) -> None:
        if (path / "node0" / SETTINGS).is_file():
            raise UsageError(f"{path} holds a whole cluster; name one home, such as {path}/node0")
        if not (path / SETTINGS).is_file():
            problem = f"has no {SETTINGS}" if path.exists() else "does not exist"
            raise UsageError(
                f"the home {path} {problem}; make homes with `dflc init DIR --nodes N`"
            )
        self.path = path
        self.genesis = read_genesis(path / GENESIS)

    @classmethod
    def create(
        cls, path: Path, genesis: Genesis, keys: Keys, local: Local, model: Blob, base: Blob | None
    ) -> Self:
        path.mkdir(PRIVATE, exist_ok=True)
        if source := Source.parse(local.task):
            source.copy_to(path / CODE, files.create)
            local = local.model_copy(update={"task": source.within(Path(CODE))})
        keys.write(path)
        files.create(path / GENESIS, genesis.text)
        files.create(path / SETTINGS, settings.as_toml(local).encode())
        if base:
            files.create(path / BASE, base.data)
        disk.initialise(path, model)
        return cls(path)

    @cached_property
    def keys(self) -> Keys:
        return Keys.read(self.path)

    @cached_property
    def index(self) -> int:
        """This node's seat."""
        public, members = self.keys.public(), self.genesis.document.members
        if public not in members:
            raise DflcError(
                f"the keys in {self.path} are no member's, so its {GENESIS} is another cluster's; "
                "put back the one that this home was made with"
            )
        return members.index(public)

    def ledger(self, genesis: Genesis | None = None) -> Ledger:
        """That of the present genesis, or of one before an upgrade."""
        genesis, path = genesis or self.genesis, self.path / disk.LEDGER
        earlier = self.earlier_ledger(genesis)
        # An upgrade that was cut short has set the ledger aside, and not yet changed the genesis.
        if genesis is not self.genesis or (
            earlier.exists() and RecordReader(path, "ledger").format != genesis.document.format
        ):
            path = earlier
        return Ledger(path, genesis.state)

    def earlier_ledger(self, genesis: Genesis) -> Path:
        return self.path / f"{disk.LEDGER}-format-{genesis.document.format}"

    def earlier_states(self) -> Iterator[State]:
        """Those of round 1 to the last upgrade, less any that this node had missed by then."""
        for genesis in reversed(self.genesis.lineage):
            if genesis.previous and (last := genesis.handover):
                ledger = self.ledger(genesis.previous)
                if last.round > ledger.first.round:
                    yield from ledger.states(ledger.first.round + 1, last.round - 1)
                    yield last

    def check_current(self) -> None:
        """Rounds run only under a genesis of this release's format."""
        if (found := self.genesis.document.format) < FORMAT:
            raise UsageError(
                f"{self.path} has format {found}; once all members have stopped at one round, "
                f"run `dflc upgrade {shlex.quote(str(self.path))}`, or name the folder of all homes"
            )

    def known_final(self) -> int:
        """A round that the other files show to have been final. Ask before reading the ledger."""
        return max(disk.reached(self.path), last_logged(self.path / ROUNDS))

    def base(self) -> Blob | None:
        """The frozen tensors, end to end."""
        if not (digest := self.genesis.start.base):
            return None
        try:
            return read_blob(self.path / BASE, bytes.fromhex(digest))
        except DamageError as damage:
            raise DamageError(f"{damage}; copy that file from another member's home") from damage

    def stored_settings(self) -> settings.Tree:
        path = self.path / SETTINGS
        try:
            tree = tomllib.loads(path.read_text("utf-8-sig"))
        except ValueError as error:
            raise UsageError(f"{path} is not TOML in UTF-8: {error}") from error
        check_format(path, tree.pop("format", settings.FORMAT), settings.FORMAT)
        if (source := Source.parse(str(tree.get("task")))) and source.file:
            tree["task"] = f"{self.path / source.file}:{source.factory}"
        return tree

    def settings(self, assignments: Iterable[str] = ()) -> Local:
        """node.toml, overridden by the environment, overridden by `assignments`."""
        overrides = [*settings.from_environment(os.environ), *assignments]
        tree = settings.local_only(overrides, self.stored_settings())
        if isinstance(task := tree.get("task"), str):
            tree["task"] = task if task in TASKS or Source.parse(task) else located(task)
        local = settings.validated(Local, tree, source=f" (for {self.path})")
        settings.task_options(local.task, "site", local.site)
        if not is_same_kind(local.task, self.genesis.start.task):
            raise UsageError(
                f"{self.path} is set to run {local.task!r}, but its cluster trains "
                f"{self.genesis.start.task!r}; set `task` to that"
            )
        if len(local.peers) != (nodes := self.genesis.membership.quorums.nodes):
            raise UsageError(
                f"`peers` of {self.path} has {len(local.peers)} addresses for "
                f"{nodes} members; list every member, this one included"
            )
        return local

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Two processes on one home would sign different things."""
        with (self.path / LOCK).open("a+") as file:
            try:
                fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except (BlockingIOError, PermissionError):
                file.seek(0)
                raise DflcError(
                    f"{self.path} is already running (pid {file.read().strip()}); "
                    "stop it or use another home"
                ) from None
            except OSError as error:
                raise UsageError(
                    f"the file system of {self.path} has no locks ({error.strerror}), so two "
                    "processes could spoil one journal; move the home to a local disk, or mount "
                    "with locks (Lustre: -o flock)"
                ) from None
            with disk_errors(self.path):
                file.truncate(0)
                os.write(file.fileno(), b"%d\n" % os.getpid())
            yield

    def running(self) -> int | None:
        """The process id of the node that runs on this home. It never takes the lock."""
        try:
            with (self.path / LOCK).open() as file:
                try:
                    os.lockf(file.fileno(), os.F_TEST, 0)
                except (BlockingIOError, PermissionError):
                    return int(file.read() or 0)
        except OSError:  # it has never run, or it is where there are no locks and so cannot
            pass
        return None


def homes_in(folder: Path) -> list[Home]:
    """Its node0, node1 and so on, in the order of their seats."""
    paths = [path for path in folder.glob("node*") if re.fullmatch(r"node\d+", path.name)]
    return sorted(map(Home, paths), key=lambda home: home.index)
