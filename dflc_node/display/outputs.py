"""A result replaces only an earlier one of its kind. Commands check that before the work."""

from pathlib import Path

from dflc_node.errors import UsageError


def claim(path: Path, opening: bytes, kind: str, option: str = "--out") -> None:
    """Refuse a file that has content and does not begin with `opening`, or cannot be written."""
    if path.is_fifo() or path.is_char_device():  # such as /dev/stdout
        return
    check_writable(path)
    if path.exists():
        with path.open("rb") as file:
            if file.read(len(opening)) not in (b"", opening):
                raise UsageError(
                    f"{path} exists and is not {kind}; choose another name with {option}"
                )


def check_writable(path: Path) -> None:
    """Raise the error that writing would, and leave no empty file behind."""
    existed = path.exists()
    path.open("ab").close()
    if not existed:
        path.resolve().unlink()
