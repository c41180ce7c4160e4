"""rounds.jsonl as a file. Its agreed part follows from the ledger, and the rest is only here."""

import logging
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

import msgspec

from dflc_node.ledger.state import State
from dflc_node.storage import files

log = logging.getLogger(__name__)

Line = dict[str, Any]
_TAIL = 2**20  # bytes, which hold the last two lines unless a task has very many metrics
encode_lines = msgspec.json.Encoder().encode_lines


def last_logged(path: Path) -> int:
    """The round of the last line that follows its predecessor, which a flipped digit would not."""
    with suppress(FileNotFoundError), path.open("rb") as file:
        file.seek(max(file.seek(0, os.SEEK_END) - _TAIL, 0))
        last = 0
        for text in reversed(file.readlines()):
            round = _parse(text).get("round", 0)
            if round and round + 1 == last:
                break
            last = round
        else:
            return int(last == 1)
        return last
    return 0


def mend(path: Path, final: Iterable[State], ids: Sequence[int]) -> None:
    """Leave one line for each of these states. No metric is lost.

    A file that has more wrong with it than a missing end is first copied aside.
    """
    path.touch()
    texts = path.read_bytes().splitlines(keepends=True)
    if texts and not texts[-1].endswith(b"\n") and not _parse(texts[-1] + b"\n"):
        os.truncate(path, path.stat().st_size - len(texts.pop()))  # a crash cut it short
    mended = list(_lines(final, [text.rstrip() + b"\n" for text in texts], ids))
    if mended[: len(texts)] == texts:
        with path.open("ab") as file:
            file.writelines(mended[len(texts) :])
    else:
        names = (f".damaged-{n}" if n > 1 else ".damaged" for n in count(1))
        aside = next(p for name in names if not (p := path.with_name(path.name + name)).exists())
        files.create(aside, path.read_bytes())
        files.replace(path, b"".join(mended))
        log.warning("%s did not match the ledger, and is mended; the old one is %s", path, aside)


def _lines(states: Iterable[State], texts: list[bytes], ids: Sequence[int]) -> Iterator[bytes]:
    """Where the states skip rounds, as they may before an upgrade, the file is all there is."""
    by_round, last = defaultdict[int, list[bytes]](list), 0
    for text in texts:
        by_round[_parse(text).get("round", 0)].append(text)
    for state in states:
        yield from (text for round in range(last + 1, state.round) for text in by_round[round][:1])
        agreed, last = state.summary(ids), state.round
        text = max(by_round.pop(last, [b""]), key=len)
        found = _parse(text)
        own = found if found.get("state") == agreed["state"] else {}
        yield text if own | agreed == own else encode_lines([agreed | own | agreed])


def _parse(text: bytes) -> Line:
    """Empty unless it is a whole line."""
    with suppress(ValueError, RecursionError):
        line = msgspec.json.decode(text, type=Line)
        if text.endswith(b"\n") and type(line.get("round")) is int:
            return line
    return {}
