"""Feeding TensorBoard. torch's writer runs in a process of its own, which ends with its input."""

import logging
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from dflc_node.errors import UsageError
from dflc_node.home.round_file import encode_lines
from dflc_node.node.events import Recorded

log = logging.getLogger(__name__)

_PARTING = 60.0  # seconds for the writer to finish


class Board:
    def __init__(self, folder: str, node: int) -> None:
        if not find_spec("tensorboard"):
            raise UsageError(
                "`tensorboard` is set, and not installed; run `pip install tensorboard`"
            )
        own = Path(folder).expanduser() / f"node{node}"
        try:
            own.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UsageError(f"tensorboard: cannot make {own}: {error.strerror}") from error
        command = [sys.executable, "-P", "-m", "dflc_node.tasks.board", str(own)]
        # In a session of its own, so that Ctrl-C leaves it to write the last rounds.
        self._writer = subprocess.Popen(command, 0, stdin=subprocess.PIPE, start_new_session=True)
        self._thread = ThreadPoolExecutor(1, "dflc-board")
        self._broken = False

    def record(self, event: Recorded) -> None:
        self._thread.submit(self._send, encode_lines([dict(event.line)]))

    def close(self) -> None:
        self._thread.submit(self._writer.communicate)
        with suppress(subprocess.TimeoutExpired):
            self._writer.wait(_PARTING)
        self._writer.kill()
        self._thread.shutdown()

    def _send(self, text: bytes) -> None:
        assert self._writer.stdin is not None
        try:
            self._writer.stdin.write(text)
        except BrokenPipeError:
            if not self._broken:
                log.error("TensorBoard's writer has stopped; rounds.jsonl has all the figures")
            self._broken = True
