"""Decision fusion with Byzantine sensors.

n sensors report a binary state over a window of m steps, and some of them lie. Reports are
boolean arrays of shape (windows, m, n); states have shape (windows, m). The networks are in
`fusion_models.networks`, which is the only module that imports torch.
"""

from fusion_models.generator import Windows, generate
from fusion_models.rules import bayes, bit_error_rate, majority, posterior
from fusion_models.scenarios import FixedCount, Independent, MaxEntropy, Scenario, table_rows

__all__ = [
    "FixedCount",
    "Independent",
    "MaxEntropy",
    "Scenario",
    "Windows",
    "bayes",
    "bit_error_rate",
    "generate",
    "majority",
    "posterior",
    "table_rows",
]
