"""Keeping a task's worker processes, such as a DataLoader's, out of the node's affairs."""

import os
import signal
from collections.abc import Callable, Iterable, Sequence


def detach_forks(signals: Sequence[int], owned: Callable[[], Iterable[int]]) -> None:
    """`owned` gives the descriptors of the node's sockets."""

    def detach() -> None:
        # Or a signal to the worker would be written to the event loop's pipe, and stop the node.
        signal.set_wakeup_fd(-1)
        for number in signals:
            if signal.getsignal(number) is not signal.SIG_IGN:
                signal.signal(number, signal.SIG_DFL)
        # Or a worker that outlives a killed node would hold its ports and its peers.
        nothing = os.open(os.devnull, os.O_RDONLY)
        for descriptor in owned():
            if descriptor >= 0:
                os.dup2(nothing, descriptor, inheritable=False)
        os.close(nothing)

    os.register_at_fork(after_in_child=detach)
