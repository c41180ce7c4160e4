"""A result replaces only an earlier one of its kind."""

from pathlib import Path

from dflc_node.errors import UsageError


def claim(path: Path, opening: bytes, kind: str) -> None:
    """Call it before the work, since it also finds a path that cannot be written."""
    with path.open("ab+") as file:
        file.seek(0)
        if file.read(len(opening)) not in (b"", opening):
            raise UsageError(f"{path} exists and is not {kind}; choose another name with --out")
