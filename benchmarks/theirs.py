"""ByzFL's aggregators and attacks, in the simulator."""

from dataclasses import dataclass

from dflc_node.byzantine.catalogue import Kind
from dflc_node.byzantine.crafted import Crafted
from dflc_node.lab.simulation import run as running
from dflc_node.lab.simulation import trial
from dflc_node.lab.simulation.adaptive import Adaptive

THEIRS = ["byzfl-sign-flipping", "byzfl-optimal-ipm", "byzfl-optimal-alie"]


@dataclass(frozen=True)
class Pipeline:
    """ByzFL's pre-aggregators and aggregator, by their class names."""

    names: str
    faulty: int

    def __call__(self, rows):
        import byzfl

        faulty = min(self.faulty, (len(rows) - 1) // 2)
        special = {"Median": {}, "GeometricMedian": {"nu": 1e-3, "T": 8}}
        for name in self.names.split():
            rows = getattr(byzfl, name)(**special.get(name, {"f": faulty}))(rows.copy())
        return rows.astype("float32")


class SignFlipping(Crafted):
    def craft(self, honest, own):
        import byzfl

        return byzfl.SignFlipping()(honest)


class OptimalIpm(Adaptive):
    """ByzFL's line search, against the very rule that it will meet."""

    name = "Optimal_InnerProductManipulation"

    def craft(self, honest, own):
        import byzfl

        # Its default stride of 10 is far beyond what any rule here lets in.
        search = getattr(byzfl, self.name)(pre_agg_list=[], evals=8, delta=2.0)
        search.agg = self._met
        return search(honest).astype("float32")

    def _met(self, rows):
        return self.foresee(self.wrap(rows[-1].astype("float32"))).step


class OptimalAlie(OptimalIpm):
    name = "Optimal_ALittleIsEnough"


for flag, attack in zip(THEIRS, ("SignFlipping", "OptimalIpm", "OptimalAlie"), strict=True):
    trial.ATTACKS[flag] = Kind(f"{__name__}:{attack}", "")


def run(one):
    """A worker imports this module to find this function, and so learns of these attacks."""
    return running.run(one)
