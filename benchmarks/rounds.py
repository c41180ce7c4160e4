"""What the benchmarks share: a throwaway cluster, and the time from one final round to the next."""

import time
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.system.harness import Nodes


@contextmanager
def cluster(count, *settings, **options):
    """The homes go in TMPDIR."""
    with TemporaryDirectory() as folder, Nodes(Path(folder), count, *settings, **options) as nodes:
        yield nodes


def timed(nodes, rounds, warm_up=3):
    """The mean seconds a round on node0, and its lines for those rounds."""
    first = nodes.round(0) + warm_up
    while nodes.round(0) < first + rounds:
        assert nodes.processes[0].poll() is None, nodes.log(0)
        time.sleep(0.5)
    before, *lines = nodes.lines(0)[first - 1 : first + rounds]
    return (lines[-1]["time"] - before["time"]) / rounds, lines
