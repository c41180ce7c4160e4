"""Finding the processes below a real node."""

from contextlib import suppress

import psutil


def below(nodes, index):
    return psutil.Process(nodes.processes[index].pid).children(recursive=True)


def workers(nodes, index):
    """The processes that run the task, and their forks."""
    found = []
    for process in below(nodes, index):
        with suppress(psutil.Error):
            if process.cmdline()[2:4] == ["-m", "dflc_node.tasks.process.worker"]:
                found.append(process)
    return found


def all_gone(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                return False
    return True


def errors(nodes, index):
    return [line for line in nodes.log(index).splitlines() if " ERROR " in line]
