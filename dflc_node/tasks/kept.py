"""The file that holds what a task keeps at its site: local tensors, optimizers and the like."""

import zipfile
from pathlib import Path
from typing import Any

import torch

from dflc_node.errors import DamageError, check_format
from dflc_node.storage import files

FORMAT = 1


def read(path: Path) -> dict[str, Any]:
    """Empty if the site has never trained."""
    if not path.exists():
        return {}
    try:
        with zipfile.ZipFile(path) as archive:  # torch writes checksums, and does not check them
            if archive.testzip():
                raise zipfile.BadZipFile("a checksum is wrong")
    except (zipfile.BadZipFile, ValueError, EOFError, NotImplementedError) as error:
        raise DamageError(
            f"{path} is damaged ({error}); take it from a backup, or delete it to start this "
            "site's local tensors, optimizers and any privacy accountant afresh"
        ) from None
    # It is as trusted as the task's code, which lies beside it.
    content: dict[str, Any] = torch.load(path, map_location="cpu", weights_only=False)
    check_format(path, content.pop("format"), FORMAT)
    return content


def write(path: Path, content: dict[str, Any]) -> None:
    with (
        files.disk_errors(path.parent),
        files.drafted(path, private=True) as draft,
        draft.open("wb") as file,
    ):
        torch.save({"format": FORMAT, **content}, file)
