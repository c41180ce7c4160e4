"""Decision fusion with Byzantine sensors.

n sensors report a binary state over a window of m steps, and some of them lie. Reports are arrays
of shape (windows, m, n), with 0, 1, or NaN for a missing one; states have shape (windows, m).
torch is imported only once `Model` or `train` is used.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from fusion_models.arrays import FusionError
from fusion_models.game import Equilibrium, equilibrium
from fusion_models.generator import Windows, generate
from fusion_models.metrics import Estimate, Scores, score
from fusion_models.reading import ReportFile, read_reports
from fusion_models.rules.bayes import Bayes, Optimum
from fusion_models.rules.dawid_skene import DawidSkene
from fusion_models.rules.isolation import HardIsolation, SoftIsolation
from fusion_models.rules.passing import MessagePassing
from fusion_models.rules.rule import Rule
from fusion_models.rules.voting import ChairVarshney, Majority
from fusion_models.scenarios import FixedCount, Independent, MaxEntropy, Mixture, Scenario
from fusion_models.sets import global_set, table_rows, training_set

__all__ = [
    "Bayes",
    "ChairVarshney",
    "DawidSkene",
    "Equilibrium",
    "Estimate",
    "FixedCount",
    "FusionError",
    "HardIsolation",
    "Independent",
    "Majority",
    "MaxEntropy",
    "MessagePassing",
    "Mixture",
    "Model",
    "Optimum",
    "ReportFile",
    "Rule",
    "Scenario",
    "Scores",
    "SoftIsolation",
    "Windows",
    "equilibrium",
    "generate",
    "global_set",
    "read_reports",
    "score",
    "table_rows",
    "train",
    "training_set",
]

if TYPE_CHECKING:
    from fusion_models.model import Model
    from fusion_models.training import train
else:

    def __getattr__(name: str) -> object:
        if name not in ("Model", "train"):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.training"), name)
