"""Running commands in the test's own process, where a test needs hundreds of them."""

import io
import shutil
from contextlib import redirect_stdout
from typing import NamedTuple

from dflc_node.cli.main import app
from dflc_node.errors import DflcError


class Result(NamedTuple):
    status: int
    said: str  # what it printed, and then its error


def command(*arguments):
    """Any error but the two kinds that `dflc` puts in one line goes through to the test."""
    with redirect_stdout(io.StringIO()) as out:
        try:
            app(list(map(str, arguments)), standalone_mode=False)
        except (DflcError, FileNotFoundError) as error:
            return Result(getattr(error, "exit_status", 2), out.getvalue() + str(error))
    return Result(0, out.getvalue())


def copy_cluster(cluster, source, count=4):
    """A copy of these homes, and a function that starts some of them on ports of their own."""
    nodes = cluster(count, task=None)
    shutil.copytree(source, nodes.folder, ignore=shutil.ignore_patterns("*.log"))
    peers = ",".join(f"127.0.0.1:{nodes.port + 2 * index}" for index in range(count))

    def start(indices=None, *arguments):
        for index in range(count) if indices is None else indices:
            port = f"--set=http.port={nodes.port + 2 * index + 1}"
            nodes.start([index], f"--set=peers={peers}", port, *arguments)

    nodes.forked = True
    return nodes, start
