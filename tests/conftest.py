import os

import pytest
from hypothesis import settings

from dflc_node.aggregation.layout import Layout
from dflc_node.aggregation.structure import Structure, Tensor
from dflc_node.home.keys import deal
from dflc_node.ledger.genesis import Genesis, GenesisDocument, TrainingSpec
from dflc_node.ledger.settings import Agreed
from dflc_node.ledger.state import Snapshot
from dflc_node.wire.blobs import in_memory

# Tests run side by side, and threads that spin while they wait would only slow the others.
os.environ.setdefault("OMP_NUM_THREADS", "1")
FASHION_MNIST = os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist")
MLP = ("task.network=mlp", f"site.data={FASHION_MNIST}")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def packed(weights):
    """The layout of these weights, and their bytes."""
    parameters = tuple(Tensor(name, "float32", a.shape) for name, a in weights.parameters.items())
    buffers = tuple(Tensor(name, a.dtype.name, a.shape) for name, a in weights.buffers.items())
    layout = Layout.of(Structure(parameters, buffers))
    return layout, in_memory(layout.pack({**weights.parameters, **weights.buffers}.get))


class Founded:
    """A genesis for any weights, with everyone's keys."""

    def __init__(self, weights, nodes=4, **agreed):
        self.layout, self.model = layout, _ = packed(weights)
        start = TrainingSpec(
            task="test",
            settings=Agreed(**agreed),
            model=self.model.digest.hex(),
            origin=None,
            parameters=layout.parameters,
            buffers=layout.buffers,
        )
        keys = deal(nodes)
        self.genesis = Genesis.of(
            GenesisDocument(members=tuple(k.public() for k in keys), start=start)
        )
        self.signers = [
            k.identity_in(self.genesis, i, in_memory).signer for i, k in enumerate(keys)
        ]
        self.first = Snapshot(self.genesis.state, {self.model.digest: self.model})


@pytest.fixture(scope="session")
def founded():
    return Founded
