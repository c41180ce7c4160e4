"""A home as one tar file, which is consistent even if its node is running."""

import io
import os
import shutil
import tarfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from dflc_node.errors import DamageError, DflcError, MissingError, UsageError, check_format
from dflc_node.home.damage import check_kept_models, find_damage, needed_blobs
from dflc_node.home.home import KEPT, LOCK, ROUNDS, Home
from dflc_node.ledger.state import State
from dflc_node.storage import disk, files, journal
from dflc_node.storage.blobs import check_blob
from dflc_node.storage.ledger import Ledger

FORMAT = 1
_ATTEMPTS = 1000
Content = dict[str, bytes | BinaryIO]  # by path within the home


def back_up(home: Home, target: Path) -> State:
    """Return the last final state in the backup. A damaged home is refused."""
    ledger, damage = find_damage(home)
    if damage:
        raise DamageError(f"no backup was made: {damage}")
    check_kept_models(home, ledger)
    header = {"dflc.format": str(FORMAT), "dflc.home": f"{home.genesis.digest.hex()} {home.index}"}
    with _frozen(home, ledger) as changing:
        _check_target(target, header["dflc.home"], ledger.final)
        header["dflc.round"] = str(ledger.final)
        try:
            with (
                files.drafted(target, private=True) as draft,
                tarfile.open(draft, "w", pax_headers=header, dereference=True) as tar,
            ):
                skipped = {*changing, disk.BLOBS, disk.JOURNAL, KEPT, LOCK}
                own = {path.resolve() for path in (target, draft)}
                for path in sorted(home.path.iterdir()):
                    if (
                        path.name not in skipped
                        and not files.is_draft(path)
                        and path.resolve() not in own
                    ):
                        tar.add(path, path.name)
                for name, content in changing.items():
                    _add(tar, name, content)
        except OSError as error:
            raise DflcError(f"cannot write {target}: {error.strerror or error}") from error
    return ledger.state(ledger.final)


def unpack(source: Path, folder: Path) -> None:
    """Into an empty folder."""
    try:
        with tarfile.open(source) as tar:
            if "dflc.format" not in tar.pax_headers:
                raise UsageError(f"{source} is not from `dflc backup`")
            check_format(source, int(tar.pax_headers["dflc.format"]), FORMAT)
            for entry in tar:  # `extractall` has no safe filter in Debian 12's Python
                if not (path := folder / entry.name).resolve().is_relative_to(folder.resolve()):
                    raise ValueError(f"{entry.name} lies outside the home")
                if entry.isfile() and (content := tar.extractfile(entry)):
                    path.parent.mkdir(parents=True, exist_ok=True)
                    path.touch(0o600)
                    with path.open("wb") as file:
                        shutil.copyfileobj(content, file)
    except (tarfile.TarError, EOFError, ValueError) as error:
        raise DamageError(f"{source} is not a whole backup ({error})".partition("\n")[0]) from error
    home = Home(folder)
    if damage := find_damage(home)[1]:
        raise DamageError(f"{source} is damaged: {damage.partition(';')[0]}")
    home.index  # noqa: B018, as it checks the keys
    for path in (*folder.rglob("*"), folder):
        files.sync(path)


@contextmanager
def _frozen(home: Home, ledger: Ledger) -> Iterator[Content]:
    """The files that a node changes, as a crash at one moment would have left them."""
    rounds = b""
    with suppress(FileNotFoundError):  # first, so that it is never ahead of the ledger
        rounds = (home.path / ROUNDS).read_bytes()
    for _ in range(_ATTEMPTS):
        with ExitStack() as opened:
            try:
                content = _capture(home, ledger, opened)
            except (FileNotFoundError, MissingError):  # the node has moved on, and pruned it
                continue
            yield content | {ROUNDS: rounds, disk.LEDGER: ledger.intact()}
            return
    raise DflcError(f"{home.path} changes too fast to copy; stop its node for the backup")


def _capture(home: Home, ledger: Ledger, opened: ExitStack) -> Content:
    """A blob never changes, and stays readable once it is open. The journal only grows."""
    folder, was_running = home.path / disk.JOURNAL, home.running() is not None
    ledger.refresh()
    standing, needed = journal.read_standing(folder), needed_blobs(ledger)
    live, content = ledger.live, Content()
    for round in sorted({*live, *(r for r in journal.rounds_in(folder) if r > live.start)}):
        segment = journal.Segment.read(path := journal.segment_path(folder, round))
        settled = round <= max(standing.observing, ledger.final)
        blobs = (home.path / disk.BLOBS / digest.hex() for digest in segment.blobs)
        if not settled or (path.exists() and all(blob.exists() for blob in blobs)):
            content[f"{disk.JOURNAL}/{path.name}"] = path.read_bytes()[: segment.end]
            needed |= segment.blobs
    # A running node goes on to vote, so whoever restores this copy must not trust its journal.
    doubted = standing.doubted or was_running or home.running() is not None
    encoded = journal.encode_standing(standing._replace(doubted=doubted))
    content[f"{disk.JOURNAL}/{journal.STANDING}"] = encoded
    paths = {d: home.path / disk.BLOBS / d.hex() for d in {*needed, home.genesis.state.model}}
    held = {digest: opened.enter_context(path.open("rb")) for digest, path in paths.items()}
    if (home.path / KEPT).exists():
        content[KEPT] = opened.enter_context((home.path / KEPT).open("rb"))
    for digest, file in held.items():
        check_blob(file, digest)
        content[f"{disk.BLOBS}/{digest.hex()}"] = file
    return content


def _add(tar: tarfile.TarFile, name: str, content: bytes | BinaryIO) -> None:
    file = io.BytesIO(content) if isinstance(content, bytes) else content
    entry = tarfile.TarInfo(name)
    entry.size, entry.mode, entry.mtime = file.seek(0, os.SEEK_END), 0o600, int(time.time())
    entry.uid, entry.gid = os.getuid(), os.getgid()
    file.seek(0)
    tar.addfile(entry, file)


def _check_target(target: Path, owner: str, round: int) -> None:
    """Only a backup of this home is replaced, and never by an older one."""
    if not target.exists() or (target.is_file() and target.stat().st_size == 0):
        return
    found: dict[str, str] = {}
    with suppress(tarfile.TarError, OSError), tarfile.open(target) as tar:
        found = dict(tar.pax_headers)
    if found.get("dflc.home") != owner:
        raise UsageError(f"{target} exists and is not a backup of this home; choose another name")
    if int(found["dflc.round"]) > round:
        raise UsageError(
            f"{target} holds round {found['dflc.round']}, and this home only round {round}; "
            "choose another name"
        )
