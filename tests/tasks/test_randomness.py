"""What a site draws in training is its secret, unless `train_seed` makes it repeatable."""

import random
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

from dflc_node import Site, Turn
from dflc_node.aggregation.layout import Layout
from dflc_node.home.settings import task_options
from dflc_node.lab.simulation.run import run
from dflc_node.lab.simulation.trial import Trial
from dflc_node.tasks import catalogue
from dflc_node.tasks.seeding import fill_cpu_generator, seed_generators
from dflc_node.wire.blobs import in_memory
from tests.conftest import FASHION_MNIST

SITE = Site(1, 4, "cpu", 7, {})
NOISY = """
import random, numpy as np, torch
from dflc_node import TorchTask

def draws():
    return [torch.randn(()).item(), np.random.normal(), random.random()]

def seed_everything(site):
    np.random.seed(site.seed), random.seed(site.seed)

def module(site):
    seed_everything(site)
    train = lambda model, turn: model.bias.data.add_(torch.tensor(draws()))
    return TorchTask(torch.nn.Linear(1, 3), train, lambda _: dict(zip("abc", draws())))

class client:
    def __init__(self, site): seed_everything(site)
    def get_parameters(self, config): return [torch.randn(1, 3).numpy()]
    def fit(self, arrays, config): return [arrays[0] + draws()], 1, {}
    def evaluate(self, arrays, config): return 0, 1, dict(zip("abc", draws()))
"""


@pytest.fixture
def noisy(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "noisy.py").write_text(NOISY)
    return tmp_path / "noisy.py"


@pytest.fixture(autouse=True)
def _unseeded_afterwards():
    yield
    random.seed()  # later tests choose their ports with it


def first_round(name, site):
    """The first weights, what is measured before any training, and the update."""
    task = catalogue.build(name, site)
    layout = Layout.of(task.structure)
    model, update = in_memory(layout.pack(task.initial)), memoryview(bytearray(layout.nbytes))
    task.load(layout.named(model.data))
    measured = dict(task.evaluate())
    task.train(Turn(1, entropy=site.entropy(1)), layout.named(update))
    return model.digest, measured, set(layout.flat(update).tolist()) - {0}


@pytest.mark.parametrize("factory", ["module", "client"])
def test_a_peer_that_builds_the_same_site_gets_its_first_weights_and_none_of_its_noise(
    noisy, factory
):
    (model, measured, update), guess = (first_round(f"{noisy}:{factory}", SITE) for _ in range(2))
    assert model == guess[0]
    assert all(measured[name] != guess[1][name] for name in "abc")
    assert len(update) == 3 and not update & guess[2]

    seeded = replace(SITE, train_seed=7)
    assert first_round(f"{noisy}:{factory}", seeded) == first_round(f"{noisy}:{factory}", seeded)


@pytest.mark.parametrize(
    ("task", "agreed", "local"),
    [
        ("vision", {"network": "mlp"}, {"data": FASHION_MNIST}),
        ("fusion", {"network": "small", "sensors": 20, "window": 2}, {"steps": 1}),
    ],
)
def test_built_in_tasks_draw_their_batches_from_the_turn(task, agreed, local):
    options = task_options(task, "task", agreed) | task_options(task, "site", local)
    built = catalogue.build(task, replace(SITE, options=options))
    layout, shown = Layout.of(built.structure), []
    built.load(layout.named(in_memory(layout.pack(built.initial)).data))
    for site in (SITE, SITE, *[replace(SITE, train_seed=7)] * 2):
        turn = Turn(1, show=lambda e: shown.append(e.inputs.tobytes()), entropy=site.entropy(1))
        built.train(turn, layout.named(memoryview(bytearray(layout.nbytes))))
    assert len(set(shown)) == 3 and shown[2] == shown[3]


def test_a_turn_is_fresh_by_default_and_does_not_print_its_secret():
    turn = Turn(1)
    assert turn.entropy.entropy != Turn(1).entropy.entropy
    assert str(turn.entropy.entropy) not in repr(turn)
    assert replace(SITE, train_seed=0).entropy(3).entropy == [0, 1, 3]


def test_every_word_of_torch_s_generator_is_filled():
    words = random.Random(0).randbytes(4 * 624)
    torch.manual_seed(2**63 + 5)
    fill_cpu_generator(words)
    twister = np.random.MT19937()
    state = {"key": np.frombuffer(words, "<u4"), "pos": 624}
    twister.state = {"bit_generator": "MT19937", "state": state}
    assert torch.randint(2**16, (1500,)).tolist() == (twister.random_raw(1500) % 2**16).tolist()


def test_torch_s_draws_do_not_follow_from_its_seed_and_cuda_gets_64_bits(monkeypatch):
    seeds = []
    monkeypatch.setattr(torch.cuda, "manual_seed_all", seeds.append)
    seed_generators(np.random.SeedSequence(0))
    assert seeds[0] >= 2**56
    assert not torch.rand(4).equal(torch.rand(4, generator=torch.Generator().manual_seed(seeds[0])))


def test_a_simulation_repeats_with_its_seed(noisy):
    trial = Trial(f"{noisy}:module", rounds=2)
    assert run(trial) == run(trial) != run(replace(trial, settings=("train_seed=1",)))


def test_ranks_draw_differently_even_under_train_seed():
    ranks = [replace(SITE, train_seed=0, rank=rank, processes=3) for rank in range(3)]
    assert len({site.entropy(1).generate_state(4).tobytes() for site in ranks}) == 3
