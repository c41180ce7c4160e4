"""Node processes forked from one that has done the imports, which take most of a short test."""

import atexit
import multiprocessing
import os
import sys

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    [__name__, "dflc_node.cli.main", "dflc_node.node.process", "dflc_node.byzantine.attack"]
)


class Forked:
    """As much of `subprocess.Popen` as the tests use."""

    def __init__(self, arguments, log):
        self._process = _CONTEXT.Process(target=_run, args=(arguments, log))
        self._process.start()
        self.pid = self._process.pid

    def poll(self):
        return self._process.exitcode

    returncode = property(poll)

    def wait(self):
        self._process.join()

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)


def _run(arguments, log):
    from dflc_node.cli.main import main

    descriptor = os.open(log, os.O_WRONLY | os.O_APPEND)
    for stream in (1, 2):
        os.dup2(descriptor, stream)
    sys.argv = ["dflc", *arguments]
    try:
        main()
    finally:
        atexit._run_exitfuncs()  # as a process that was started afresh would
