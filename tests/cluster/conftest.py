from contextlib import ExitStack

import pytest

from dflc_node import Cluster


@pytest.fixture
def create(tmp_path):
    """Makes a small synthetic cluster, and stops it afterwards."""
    with ExitStack() as stack:

        def make(nodes, settings=None):
            settings = {"task.megabytes": 0.01, **(settings or {})}
            made = Cluster.create(
                tmp_path / "run", nodes=nodes, task="synthetic", settings=settings
            )
            return stack.enter_context(made)

        yield make
