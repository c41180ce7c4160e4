"""A PyTorch module and its training loop, as a task."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol, SupportsFloat

import numpy as np
import torch
from numpy.random import SeedSequence
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from dflc_node.aggregation.layout import Array, Weights, dtype_named
from dflc_node.aggregation.structure import Structure
from dflc_node.errors import DflcError, UsageError
from dflc_node.tasks import kept
from dflc_node.tasks.adapters import adapter_of
from dflc_node.tasks.devices import choose_device
from dflc_node.tasks.seeding import seed_generators
from dflc_node.tasks.task import PUBLIC, Site, Task, Turn
from dflc_node.tasks.torch_tensors import ModelTensors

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


class Stateful(Protocol):
    def state_dict(self) -> Any: ...
    def load_state_dict(self, state: Any, /) -> object: ...


class TorchTask(Task):
    """A model, a function that trains it for one round, and optionally two that measure it.

    The node puts the agreed weights into `model` in place, so an optimizer can outlive a round.
    `train` may return a mapping of numbers, to be recorded.

    `loss` is on a small batch of this site's data. The node calls it to try out other sites'
    updates, and falls back on `evaluate`.

    `local` names tensors that stay at the site, and `keep` holds objects such as optimizers. Both
    outlive a restart. `carry` names parameters without gradients that training changes, as it does
    an EMA teacher's. In names, * matches any text.

    `private` says that training has differential privacy, so that nothing else that depends on the
    data leaves the site. Unset, it is true if the task uses Opacus.
    """

    def __init__(
        self,
        model: nn.Module,
        train: Callable[[Any, Turn], object],
        evaluate: Callable[[Any], Mapping[str, Any]] | None = None,
        *,
        loss: Callable[[Any], SupportsFloat] | None = None,
        local: Iterable[str] = (),
        keep: Mapping[str, Stateful] | None = None,
        carry: Iterable[str] = (),
        private: bool | None = None,
    ) -> None:
        self._model = model
        self._loss = loss
        self._train = train
        self._evaluate = evaluate
        self._site = Site(0, 1, "cpu", 0, {})
        self._tensors = ModelTensors(model)
        self._local = self._tensors.matching(local, "`local`")
        self._keep = _checked(keep or {})
        self.structure = self._tensors.structure(
            self._local, self._tensors.matching(carry, "`carry`")
        )
        self._built = self._tensors.now()
        agreed = {name: tensor for name, tensor in self._built.items() if name not in self._local}
        self.adapter = adapter_of(model, agreed)
        self.private, self.public = private, PUBLIC if private else None
        # A part that was put in evaluation mode on purpose, such as a frozen base, stays in it.
        self._resting = [part for part in model.modules() if model.training and not part.training]
        self._loaded = Weights({}, {})
        self._frozen: Mapping[str, Array] = {}
        self._aliases: dict[str, str] = {}  # further names of buffers, each with its first
        self._unclaimed: dict[str, Any] = {}  # kept by an earlier version of the task

    def at(self, site: Site) -> "TorchTask":
        """Move the model to the site's device, unless its author has placed or wrapped it."""
        self._site = site
        wrapped = any(isinstance(part, DistributedDataParallel) for part in self._model.modules())
        if not wrapped and all(tensor.is_cpu for tensor in self._built.values()):
            self._model.to(site.device)
            self._built = self._tensors.now()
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
        own = self.structure.renamed(self._tensors.also_under(agreed.names))
        if not agreed.parameters:  # the genesis takes all of a TorchScript model for buffers
            own = own._replace(parameters=(), buffers=(*own.parameters, *own.buffers))
        own.check_against(agreed)
        self.structure, self._frozen = agreed, frozen
        # `.to(device)` gives each module its own copy of a buffer that they shared.
        buffers = {tensor.name for tensor in agreed.buffers}
        self._aliases = {name: first for name, first in agreed.tied.items() if first in buffers}
        self._copy_in(frozen)

    def load(self, model: Weights) -> None:
        aliases = {name: model.buffers[first] for name, first in self._aliases.items()}
        self._copy_in({**model.parameters, **model.buffers, **aliases})
        self._loaded = model

    def train(self, turn: Turn, update: Weights) -> object:
        enter(self._site, turn.entropy)
        self._model.train()
        for part in self._resting:
            part.training = False
        measured = self._train(self._model, turn)
        tensors = self._tensors.now()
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
        return measured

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

    def save(self, path: Path) -> None:
        if self._local or self._keep:
            tensors = self._tensors.now() if self._local else {}
            # A copy, since torch would save the whole of a storage that the tensor is a part of.
            local = {name: tensors[name].detach().to("cpu", copy=True) for name in self._local}
            objects = {name: each.state_dict() for name, each in self._keep.items()}
            kept.write(path, {"local": local, "keep": self._unclaimed | objects})

    def restore(self, path: Path) -> None:
        if not (self._local or self._keep):
            return
        content = kept.read(path)
        local, self._unclaimed = content.get("local", {}), content.get("keep", {})
        try:
            self._copy_in({name: _array(local[name]) for name in self._local & local.keys()})
            for name in [name for name in self._keep if name in self._unclaimed]:
                self._keep[name].load_state_dict(self._unclaimed.pop(name))
        except (DflcError, ValueError, KeyError, RuntimeError) as error:
            raise DflcError(
                f"{path} does not fit this task ({error}); run the task that wrote it, or delete "
                "it to start this site's own state afresh"
            ) from None

    def _copy_in(self, arrays: Mapping[str, Array]) -> None:
        tensors = self._tensors.now()
        with torch.no_grad(), _reading():
            for name, array in arrays.items():
                _sized(tensors, name, array).copy_(_tensor(array))
            self._tensors.put_back(tensors, arrays.keys())

    def _check_frozen(self, tensors: Mapping[str, torch.Tensor]) -> None:
        """By a sample, so that a round's time does not follow the size of the base."""
        for name, agreed in self._frozen.items():
            tensor, stride = _sized(tensors, name, agreed), agreed.size // _SAMPLE | 1
            sample = _array(tensor.take(torch.arange(0, agreed.size, stride, device=tensor.device)))
            if tensor.requires_grad or sample.tobytes() != agreed.flat[::stride].tobytes():
                self._copy_in(self._frozen)
                raise DflcError(
                    f"training changed or unfroze {name!r}, which was frozen at `init` and never "
                    "travels; leave it alone, or make a new cluster in which it is trainable, or "
                    "is named in TorchTask's `carry`"
                )


def _checked(keep: Mapping[str, Stateful]) -> dict[str, Stateful]:
    if not isinstance(keep, Mapping):
        raise UsageError('`keep` takes names and objects, as in keep={"optimizer": optimizer}')
    for name, each in keep.items():
        if not (hasattr(each, "state_dict") and hasattr(each, "load_state_dict")):
            raise UsageError(
                f"`keep` holds {name!r}, a {type(each).__name__}, which needs the methods "
                "state_dict and load_state_dict"
            )
    return dict(keep)


def _sized(tensors: Mapping[str, torch.Tensor], name: str, like: Array) -> torch.Tensor:
    if name not in tensors or tensors[name].shape != like.shape:
        now = f"has the shape {tuple(tensors[name].shape)}" if name in tensors else "is gone"
        raise DflcError(f"{name!r} {now}, and was to have the shape {like.shape}; keep it fixed")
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
