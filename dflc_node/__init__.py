"""Federated learning with no server and nobody to trust.

`Cluster` and `simulate` run experiments. `Site`, `TorchTask` and `Turn` are for your own task.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = ["Cluster", "DflcError", "Record", "Site", "TorchTask", "Turn", "simulate"]

if TYPE_CHECKING:
    from dflc_node.cluster.api import Cluster
    from dflc_node.cluster.records import Record
    from dflc_node.errors import DflcError
    from dflc_node.lab.simulation.api import simulate
    from dflc_node.tasks.pytorch import TorchTask
    from dflc_node.tasks.task import Site, Turn
else:
    _MODULES = {
        "Cluster": "cluster.api",
        "DflcError": "errors",
        "Record": "cluster.records",
        "Site": "tasks.task",
        "TorchTask": "tasks.pytorch",
        "Turn": "tasks.task",
        "simulate": "lab.simulation.api",
    }

    def __getattr__(name: str) -> object:
        """On first use, since torch takes seconds to import."""
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
