"""Federated learning with no server and nobody to trust. These names are for your own task."""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = ["Site", "TorchTask", "Turn"]

if TYPE_CHECKING:
    from dflc_node.tasks.pytorch import TorchTask
    from dflc_node.tasks.task import Site, Turn
else:

    def __getattr__(name: str) -> object:
        """On first use, since torch takes seconds to import."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module = "pytorch" if name == "TorchTask" else "task"
        return getattr(import_module(f"{__name__}.tasks.{module}"), name)
