"""The parent of a task's processes, which sees to it that none of them outlives the node.

It runs none of the task's code, so it works however the task is stuck. Its standard input is a
socket to the node, which the kernel closes even after kill -9. It is run as a script and imports
only the standard library, so that it starts at once and stays small.
"""

import ctypes
import os
import select
import shutil
import signal
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

LET_FINISH = b"f"  # from the node: the task is idle, and will exit by itself
FINISH_SECONDS = 5.0  # for its exit handlers
TERM_SECONDS = 1.0  # from SIGTERM to SIGKILL, in which multiprocessing clears its part of /dev/shm
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36


def descendants(ancestor: int) -> dict[int, list[bytes]]:
    """Each process below this one, with the fields of its /proc/PID/stat from the state on."""
    children: dict[int, dict[int, list[bytes]]] = {}
    for folder in Path("/proc").iterdir():
        if folder.name.isdigit():
            with suppress(OSError, IndexError):  # it has just ended
                fields = (folder / "stat").read_bytes().rpartition(b")")[2].split()
                children.setdefault(int(fields[1]), {})[int(folder.name)] = fields
    found, waiting = dict[int, list[bytes]](), [ancestor]
    while waiting:
        found |= (below := children.pop(waiting.pop(), {}))
        waiting += below
    return found


def die_with_parent() -> None:
    """For the processes below the keeper, in case the keeper itself is killed."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)


class _Keeper:
    def __init__(self, command: list[str]) -> None:
        # Orphans become this process's children, so not even a daemon gets out of its sight.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        self._signals, wakeup = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(wakeup)
        for number in (signal.SIGCHLD, signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, lambda *_: None)  # only the node says when to stop
        no_input = (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0)
        self._child = os.posix_spawn(command[0], command, os.environ, file_actions=[no_input])
        self._child_lives = True

    def watch(self) -> None:
        """Return once the task has ended, or must."""
        while self._reap() and self._child_lives:
            if 0 in select.select([0, self._signals], [], [])[0]:
                with suppress(OSError):
                    if os.read(0, 1) == LET_FINISH:
                        end = time.monotonic() + FINISH_SECONDS
                        while self._reap() and self._child_lives and self._pause(end):
                            pass
                return

    def kill_all(self) -> None:
        number, seconds = signal.SIGTERM, TERM_SECONDS
        while self._reap():
            for pid in descendants(os.getpid()):
                with suppress(OSError):
                    os.kill(pid, number)
            end = time.monotonic() + seconds
            while self._reap() and self._pause(end):
                pass
            number, seconds = signal.SIGKILL, 0.1  # again and again, as they may be forking

    def _pause(self, end: float) -> bool:
        """Wait for a signal. False if the time is up."""
        return bool(select.select([self._signals], [], [], max(end - time.monotonic(), 0))[0])

    def _reap(self) -> bool:
        """Collect the dead, and tell the node the task's exit code. False if none are left."""
        with suppress(BlockingIOError):
            os.read(self._signals, 4096)
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self._child:
                    self._child_lives = False
                    with suppress(OSError):
                        os.write(0, b"%d" % os.waitstatus_to_exitcode(ended[1]))
            return True
        return False


def main() -> None:
    """Run the command in the arguments, with a folder for scratch files as a last argument."""
    scratch = tempfile.mkdtemp(prefix="dflc-")
    try:
        keeper = _Keeper([*sys.argv[1:], scratch])
        keeper.watch()
        keeper.kill_all()
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


if __name__ == "__main__":
    main()
