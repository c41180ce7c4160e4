"""health.json: what is wrong with a node's training, for `status` and for the node's next run."""

from contextlib import suppress
from pathlib import Path
from typing import Self

import msgspec

from dflc_node.errors import check_format
from dflc_node.storage import files

NAME, FORMAT = "health.json", 1


class Health(msgspec.Struct, frozen=True):
    failures: int = 0  # rounds in a row in which training has failed, across restarts
    cause: str = ""  # of the last
    waiting: str = ""  # why the running node's round cannot move the model yet
    format: int = FORMAT

    @classmethod
    def read(cls, home: Path) -> Self:
        """Nothing rests on this file that the next round will not find again."""
        with suppress(FileNotFoundError, ValueError):
            found = msgspec.json.decode((home / NAME).read_bytes(), type=cls)
            check_format(home / NAME, found.format, FORMAT)
            return found
        return cls()

    def write(self, home: Path) -> None:
        if self == Health():
            (home / NAME).unlink(missing_ok=True)
        else:
            files.replace(home / NAME, msgspec.json.encode(self))

    @property
    def failing(self) -> str | None:
        if not self.failures:
            return None
        rounds = f"{self.failures} rounds running" if self.failures > 1 else "its last round"
        return f"training failed in {rounds}: {self.cause}"
