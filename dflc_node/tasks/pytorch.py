"""A PyTorch module and its training loop, as a task."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, SupportsFloat

import numpy as np
import torch
from numpy.random import SeedSequence
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from dflc_node.aggregation.layout import Array, Weights, dtype_named
from dflc_node.aggregation.structure import DTYPES, Structure, Tensor
from dflc_node.errors import DflcError, UsageError
from dflc_node.tasks.devices import choose_device
from dflc_node.tasks.seeding import seed_generators
from dflc_node.tasks.task import Site, Task, Turn

_SAMPLE = 64  # values of each frozen tensor that are watched


def prepare(site: Site) -> Site:
    """Choose the device and set torch up, before a model is built."""
    device = choose_device(site.device, site.seat, site.rank, site.processes)
    use_device(device)
    torch.set_num_threads(site.threads)
    torch.manual_seed(site.seed)
    return replace(site, device=device)


def use_device(device: str) -> None:
    """Make a bare "cuda" mean this site's GPU. In a simulation, sites share a process."""
    if device != "cpu":
        torch.cuda.set_device(device)


def enter(site: Site, entropy: SeedSequence) -> None:
    """Before the user's code runs: shuffles, dropout and privacy noise come from this secret."""
    use_device(site.device)
    seed_generators(entropy)


def on_device(examples: Sequence[Any], site: Site) -> tuple[torch.Tensor, torch.Tensor]:
    """A built-in task's inputs and labels."""
    inputs, labels = (torch.from_numpy(array).to(site.device) for array in examples[:2])
    return inputs, labels


class TorchTask(Task):
    """A model, a function that trains it for one round, and optionally two that measure it.

    The node puts the agreed weights into `model` in place, so an optimizer can outlive a round.
    `loss` is on a small batch of this site's data. The node calls it to try out other sites'
    updates, and falls back on `evaluate`.
    """

    def __init__(
        self,
        model: nn.Module,
        train: Callable[[Any, Turn], object],
        evaluate: Callable[[Any], Mapping[str, Any]] | None = None,
        *,
        loss: Callable[[Any], SupportsFloat] | None = None,
    ) -> None:
        self._model = model
        self._loss = loss
        self._train = train
        self._evaluate = evaluate
        self._site = Site(0, 1, "cpu", 0, {})
        self._wrappers = [  # the prefixes of the parts that are wrapped for several processes
            f"{name}." if name else ""
            for name, part in model.named_modules()
            if isinstance(part, DistributedDataParallel)
        ]
        self._built = self._tensors()
        self.structure = _structure_of(self._built)
        # A part that was put in evaluation mode on purpose, such as a frozen base, stays in it.
        self._resting = [part for part in model.modules() if model.training and not part.training]
        self._loaded = Weights({}, {})
        self._frozen: Mapping[str, Array] = {}

    def at(self, site: Site) -> "TorchTask":
        """Move the model to the site's device, unless its author has placed or wrapped it."""
        self._site = site
        if not self._wrappers and all(tensor.is_cpu for tensor in self._built.values()):
            self._model.to(site.device)
            self._built = self._tensors()
        self.device = ",".join(
            sorted({str(self._built[t.name].device) for t in self.structure.parameters})
        )
        return self

    def initial(self, name: str) -> Array:
        tensor = self._built[name]
        if tensor.is_meta:
            raise UsageError(f"{name!r} is on the meta device, and has no values; give it some")
        return _array(tensor)

    def join(self, agreed: Structure, frozen: Mapping[str, Array]) -> None:
        super().join(agreed, frozen)
        self._frozen = frozen
        self._copy_in(frozen)

    def load(self, model: Weights) -> None:
        self._copy_in({**model.parameters, **model.buffers})
        self._loaded = model

    def train(self, turn: Turn, update: Weights) -> None:
        enter(self._site, turn.entropy)
        self._model.train()
        for part in self._resting:
            part.training = False
        self._train(self._model, turn)
        tensors = self._tensors()  # anew, since a buffer may have been replaced
        with torch.no_grad(), _reading():
            self._check_frozen(tensors)
            for name, change in update.parameters.items():
                after, before = (
                    _sized(tensors, name, change),
                    _tensor(self._loaded.parameters[name]),
                )
                # Against the value as it was loaded, so that the agreed model keeps the small
                # changes that a narrow type cannot hold yet.
                if after.itemsize < before.itemsize:
                    before = before.to(after.dtype).float()
                torch.sub(after.cpu(), before, out=_tensor(change))
            for name, value in update.buffers.items():
                _tensor(value).copy_(_sized(tensors, name, value))

    @torch.no_grad()
    def evaluate(self) -> Mapping[str, Any]:
        use_device(self._site.device)
        self._model.eval()
        return self._evaluate(self._model) if self._evaluate else {}

    @torch.no_grad()
    def loss(self, entropy: SeedSequence) -> float | None:
        enter(self._site, entropy)
        self._model.eval()
        return float(self._loss(self._model)) if self._loss else super().loss(entropy)

    def _tensors(self) -> dict[str, torch.Tensor]:
        state = self._model.state_dict(keep_vars=True)
        return {self._plain(name): v for name, v in state.items() if isinstance(v, torch.Tensor)}

    def _plain(self, name: str) -> str:
        """A tensor's name without DistributedDataParallel, which other sites may not use."""
        for prefix in self._wrappers:
            if name.startswith(wrapped := f"{prefix}module."):
                return prefix + name.removeprefix(wrapped)
        return name

    def _copy_in(self, arrays: Mapping[str, Array]) -> None:
        tensors = self._tensors()
        with torch.no_grad(), _reading():
            for name, array in arrays.items():
                _sized(tensors, name, array).copy_(_tensor(array))

    def _check_frozen(self, tensors: Mapping[str, torch.Tensor]) -> None:
        """By a sample, so that a round's time does not follow the size of the base."""
        for name, agreed in self._frozen.items():
            tensor, stride = _sized(tensors, name, agreed), agreed.size // _SAMPLE | 1
            sample = _array(tensor.take(torch.arange(0, agreed.size, stride, device=tensor.device)))
            if tensor.requires_grad or sample.tobytes() != agreed.flat[::stride].tobytes():
                self._copy_in(self._frozen)
                raise DflcError(
                    f"training changed or unfroze {name!r}, which was frozen at `init` and never "
                    "travels; leave it alone, or make a new cluster in which it is trainable"
                )


def _structure_of(tensors: Mapping[str, torch.Tensor]) -> Structure:
    parameters, buffers, frozen, tied = [], [], [], {}
    first_names: dict[object, str] = {}
    for name, tensor in tensors.items():
        dtype = str(tensor.dtype).removeprefix("torch.")
        if nn.parameter.is_lazy(tensor):
            raise UsageError(f"{name!r} has no shape yet; run one batch through the model first")
        if dtype not in DTYPES or tensor.layout != torch.strided:
            raise UsageError(
                f"{name!r} is a {tensor.type()}, which cannot be agreed on; use dense real tensors"
            )
        shape = tuple(tensor.shape)
        place = tensor.device, tensor.data_ptr() or id(tensor), dtype, shape, tensor.stride()
        if (first := first_names.setdefault(place, name)) != name:
            tied[name] = first
        elif not isinstance(tensor, nn.Parameter):
            buffers.append(Tensor(name, dtype, shape))
        elif tensor.requires_grad:
            parameters.append(Tensor(name, "float32", shape))
        else:
            frozen.append(Tensor(name, dtype, shape))
    return Structure(tuple(parameters), tuple(buffers), tuple(frozen), tied)


def _sized(tensors: Mapping[str, torch.Tensor], name: str, like: Array) -> torch.Tensor:
    if name not in tensors or tensors[name].shape != like.shape:
        raise DflcError(f"{name!r} no longer has the agreed shape {like.shape}; keep it fixed")
    return tensors[name]


# torch cannot hand bfloat16 to numpy or take it, so that goes as int16.


def _array(tensor: torch.Tensor) -> Array:
    if tensor.dtype == torch.bfloat16:
        return tensor.view(torch.int16).numpy(force=True).view(dtype_named("bfloat16"))
    return tensor.numpy(force=True)


def _tensor(array: Array) -> torch.Tensor:
    if array.dtype.kind == "V":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


@contextmanager
def _reading() -> Iterator[None]:
    """The agreed model is mapped read-only, and is only read. torch warns all the same."""
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        yield
