"""A home remembers the flags that it has run with, so that a report can mark it."""

from collections.abc import Iterable
from pathlib import Path

from msgspec import Struct, json

from dflc_node.byzantine.catalogue import Flag
from dflc_node.errors import DamageError, check_format
from dflc_node.storage import files

NAME, FORMAT = "byzantine.json", 1


class _Record(Struct):
    format: int
    node: int = 0
    flags: list[str] = []


def add(home: Path, node: int, flags: Iterable[Flag], next_round: int) -> None:
    known = (read(home) or (node, []))[1]
    names = {text.split()[0] for text in known}
    if new := [
        f"{f.name} from round {max(f.start, next_round)}" for f in flags if f.name not in names
    ]:
        files.replace(home / NAME, json.encode(_Record(FORMAT, node, known + new)))


def read(home: Path) -> tuple[int, list[str]] | None:
    """The node's index and its flags, if it has ever had any."""
    if not (path := home / NAME).exists():
        return None
    try:
        record = json.decode(path.read_bytes(), type=_Record)
    except ValueError as error:
        raise DamageError(f"{path} is damaged ({error}); delete it") from error
    check_format(path, record.format, FORMAT)
    return record.node, record.flags
