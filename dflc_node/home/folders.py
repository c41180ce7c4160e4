"""Filling a folder so that a command which is stopped at any point can be run again.

The content is written in a hidden draft, which is renamed to READY once it is complete, and then
emptied into the folder. So a draft that is left over is deleted, and a READY is moved into place.
"""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from dflc_node.errors import UsageError
from dflc_node.home.home import GENESIS, SETTINGS
from dflc_node.storage import files

DRAFT, READY = ".dflc-draft-", ".dflc-ready"


@contextmanager
def new_folder(folder: Path) -> Iterator[Path]:
    """Fill a draft, whose content appears in the new or empty `folder` only if all went well."""
    with claimed(folder):
        check_empty(folder)
        with drafted(folder) as draft:
            yield draft


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Keep other commands out of the folder, and deal with what a killed one left in it."""
    if folder.exists() and not folder.is_dir():
        raise UsageError(f"{folder} exists and is not a folder; choose another name")
    with ExitStack() as cleanup:
        if not folder.exists():
            cleanup.callback(_remove_if_empty, folder)
            folder.mkdir(parents=True, exist_ok=True)
        cleanup.callback(os.close, descriptor := os.open(folder, os.O_RDONLY))
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UsageError(f"another dflc is writing to {folder}; wait for it to end") from None
        except OSError:
            pass  # a file system without locks
        _settle(folder)
        yield


def check_empty(folder: Path) -> None:
    if any(folder.iterdir()):
        raise UsageError(f"{folder} exists and is not empty; choose another folder or remove it")


@contextmanager
def drafted(folder: Path) -> Iterator[Path]:
    """Add a draft's content to a folder that has been claimed."""
    try:
        draft = Path(tempfile.mkdtemp(prefix=DRAFT, dir=folder))
        yield draft
        draft.rename(folder / READY)
        _settle(folder)
    except BaseException:
        with suppress(OSError):  # the first error is the one to show
            _settle(folder)
        raise


def _settle(folder: Path) -> None:
    for draft in folder.glob(f"{DRAFT}*"):
        shutil.rmtree(draft)
    if (ready := folder / READY).is_dir():
        # Those two go last, since they are what marks a cluster or a home as complete.
        for entry in sorted(ready.iterdir(), key=lambda e: (e.name == SETTINGS, e.name == GENESIS)):
            entry.rename(folder / entry.name)
        ready.rmdir()
        files.sync(folder)


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
