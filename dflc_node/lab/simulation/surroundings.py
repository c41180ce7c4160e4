"""What a node's task has to itself by having a process, for tasks that share the simulator's."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path

from dflc_node.tasks.own import arguments_of
from dflc_node.tasks.sources import Source


class Surroundings:
    """One task's `sys.argv` and working directory, which hold only while its code runs."""

    def __init__(self, task: str) -> None:
        self._is_own = Source.parse(task) is not None
        self._arguments, self._folder = arguments_of(task), Path(os.curdir)

    @contextmanager
    def entered(self) -> Iterator[None]:
        if not self._is_own:  # built-in tasks use neither, and so can run in threads side by side
            yield
            return
        with chdir(self._folder), _new_threads_as_daemons():
            outer, sys.argv = sys.argv, self._arguments
            try:
                yield
            finally:
                self._arguments, self._folder, sys.argv = sys.argv, Path.cwd(), outer


@contextmanager
def _new_threads_as_daemons() -> Iterator[None]:
    """So that one which the task leaves running cannot keep the simulator from exiting.

    A new thread copies the flag from the one that makes it, where no public name can change it.
    """
    fields = vars(threading.current_thread())
    before, fields["_daemonic"] = fields["_daemonic"], True
    try:
        yield
    finally:
        fields["_daemonic"] = before
