"""Letting a command clean up when it is told to stop."""

import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import NoReturn


class _Stopped(BaseException):
    """Not SystemExit, which counts as the task's own failure while a task is being built."""


@contextmanager
def stoppable() -> Iterator[None]:
    """Make SIGTERM and SIGHUP unwind the stack as Ctrl-C does, and exit with 128 + the signal."""

    def stop(number: int, _: object) -> NoReturn:
        raise _Stopped(number)

    try:
        with ExitStack() as handlers:
            for number in (signal.SIGTERM, signal.SIGHUP):
                if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
                    handlers.callback(signal.signal, number, signal.signal(number, stop))
            yield
    except _Stopped as stopped:
        sys.exit(128 + stopped.args[0])
