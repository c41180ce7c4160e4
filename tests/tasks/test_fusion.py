import pytest
from torch import nn

from dflc_node.tasks.builtin.fusion import Benchmark, site_scenarios
from dflc_node.tasks.task import Site
from fusion_models.networks import PaperNetwork
from fusion_models.sets import attack_families


def test_the_network_has_the_papers_shape():
    widths = [m.out_features for m in PaperNetwork().modules() if isinstance(m, nn.Linear)]
    assert widths == [2048, 1024, 512, 256, 128, 64, 4]


@pytest.mark.parametrize("count", [2, 4, 7])
def test_together_the_sites_see_every_attack_and_alone_none_does(count):
    options = {"sensors": 20, "window": 4}
    seen = [set(site_scenarios(Site(i, count, "cpu", 0, options))) for i in range(count)]
    every = {scenario for family in attack_families().values() for scenario in family}
    assert set().union(*seen) == every
    assert all(scenarios < every for scenarios in seen)


def site(window):
    return Site(0, 1, "cpu", 0, {"sensors": 20, "window": window, "backdoor": False})


def test_the_evaluation_set_is_as_hard_as_the_rows_that_it_stands_for():
    metrics = Benchmark(site(4))(lambda reports: reports.float().mean(dim=2))
    assert metrics["ber"] == metrics["majority_ber"] == pytest.approx(0.1565, abs=0.002)
    assert metrics["bayes_ber"] == pytest.approx(0.0795, abs=0.002)


def test_a_window_too_long_for_exact_bayes_goes_without_it():
    assert set(Benchmark(site(30))(lambda r: r.float().mean(dim=2))) == {"ber", "majority_ber"}
