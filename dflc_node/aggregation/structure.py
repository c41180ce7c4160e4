"""All that a model consists of, and whether two sites have built the same one."""

from collections.abc import Mapping
from math import prod
from typing import NamedTuple

from dflc_node.errors import DflcError, UsageError

MAX_VALUES = 2**31
DTYPES = {  # of buffers and frozen tensors, with their sizes
    "bool": 1,
    **{f"{sign}int{8 * size}": size for sign in ("", "u") for size in (1, 2, 4, 8)},
    "bfloat16": 2,
    "float16": 2,
    "float32": 4,
    "float64": 8,
}


class Tensor(NamedTuple):
    name: str
    dtype: str
    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * DTYPES[self.dtype]


class Adapter(NamedTuple):
    """How peft stores the part of a model that it trains."""

    config: str  # the text of adapter_config.json
    names: dict[str, str]  # each tensor's in peft's file, by its name in the model


class Structure(NamedTuple):
    """Tensors are in the model's own order."""

    parameters: tuple[Tensor, ...]
    buffers: tuple[Tensor, ...] = ()
    frozen: tuple[Tensor, ...] = ()  # fixed at `init`, and never sent
    tied: Mapping[str, str] = {}  # each further name of a tensor, with its first

    @property
    def names(self) -> list[str]:
        return [*(t.name for t in (*self.parameters, *self.buffers, *self.frozen)), *self.tied]

    def renamed(self, names: Mapping[str, str]) -> "Structure":
        parameters, buffers, frozen = (
            tuple(t._replace(name=names.get(t.name, t.name)) for t in part)
            for part in (self.parameters, self.buffers, self.frozen)
        )
        tied = {names.get(name, name): names.get(first, first) for name, first in self.tied.items()}
        return Structure(parameters, buffers, frozen, tied)

    def check_size(self) -> None:
        """By the shapes alone, before anything is copied."""
        values = sum(tensor.size for tensor in (*self.parameters, *self.buffers))
        if values > MAX_VALUES:
            raise UsageError(
                f"the model has {values:,} trainable parameters and buffer values, and the limit "
                f"is {MAX_VALUES:,}; make it smaller, or freeze a part of it"
            )
        if values == 0:
            raise UsageError("the model has nothing to train; unfreeze some of its parameters")

    def check_against(self, agreed: "Structure") -> None:
        own, theirs = self._descriptions(), agreed._descriptions()
        for name in own | theirs:
            if own.get(name) != theirs.get(name):
                raise DflcError(
                    f"this node's task builds another model than the cluster's: {name!r} is "
                    f"{own.get(name, 'missing')} here, and {theirs.get(name, 'missing')} in the "
                    "genesis; run the same task code and options as the others"
                )

    def _descriptions(self) -> dict[str, str]:
        """Whether a tensor without gradients travels, or is shared, is the genesis's to say."""
        untrained = {
            t.name: f"not trained, of {t.dtype}, shape {t.shape}"
            for t in (*self.buffers, *self.frozen)
        }
        buffers = {tensor.name for tensor in self.buffers}
        return {
            **{t.name: f"a parameter of shape {t.shape}" for t in self.parameters},
            **untrained,
            **{
                name: untrained[first] if first in buffers else f"tied to {first!r}"
                for name, first in self.tied.items()
            },
        }


def aligned(tensors: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    """Wide types first, which keeps each tensor aligned when they lie end to end."""
    return tuple(sorted(tensors, key=lambda tensor: (-DTYPES[tensor.dtype], tensor.name)))
