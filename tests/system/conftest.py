from contextlib import ExitStack
from itertools import count

import pytest

from tests.system.harness import Nodes


@pytest.fixture
def cluster(tmp_path):
    """Makes clusters, and kills what is left of them afterwards."""
    numbers = count()
    with ExitStack() as stack:

        def make(nodes, *settings, **options):
            folder = tmp_path / f"cluster{next(numbers)}"
            made = stack.enter_context(Nodes(folder, nodes, *settings, **options))
            made.forked = options.get("task", "synthetic") == "synthetic"
            return made

        yield make
