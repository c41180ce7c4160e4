"""A module's tensors by their plain names, and which of them are trained, carried, frozen or local.

`state_dict()` gives the names. Its values may be copies, so the module's own tensors are used.
"""

from collections.abc import Collection, Iterable, Mapping
from fnmatch import fnmatchcase

import torch
from torch import nn

from dflc_node.aggregation.structure import DTYPES, Structure, Tensor
from dflc_node.errors import UsageError

_EXTRA = "_extra_state"  # the last part of the name under which `get_extra_state` is stored
_WRAPPERS = {  # by class name, since some are optional; each with the child that it wraps
    "DistributedDataParallel": "module",
    "DataParallel": "module",
    "OptimizedModule": "_orig_mod",  # torch.compile
    "GradSampleModule": "_module",  # Opacus
}


class ModelTensors:
    def __init__(self, model: nn.Module) -> None:
        self._model = model
        self._wrapped = {
            f"{path}.{_WRAPPERS[kind.__name__]}".lstrip(".")
            for path, part in model.named_modules(remove_duplicate=False)
            for kind in type(part).__mro__
            if kind.__name__ in _WRAPPERS
        }
        own = self._own()
        by_identity = {id(tensor): path for path, tensor in own.items()}
        self._paths: dict[str, str] = {}  # by name: where in the module the tensor is
        self._extras: dict[str, nn.Module] = {}  # by name: whose extra state it is
        self._plain: dict[str, str] = {}  # by the name in the state dict
        for key, value in model.state_dict(keep_vars=True).items():
            if not isinstance(value, torch.Tensor):
                continue
            name = self._plain[key] = self._unwrapped(key)
            if path := key if key in own else by_identity.get(id(value)):
                self._paths[name] = path
            elif key.rpartition(".")[2] == _EXTRA:
                self._extras[name] = model.get_submodule(key.rpartition(".")[0])
            else:
                raise UsageError(
                    f"the state dict holds {key!r}, which is no parameter or buffer of the model, "
                    "so it could not be loaded; register it as a buffer, or remove the hook"
                )

    def now(self) -> dict[str, torch.Tensor]:
        """Anew, since training may have replaced a buffer. Those of extra state are copies."""
        own = self._own()
        found = {name: own[path] for name, path in self._paths.items() if path in own}
        return found | {name: part.get_extra_state() for name, part in self._extras.items()}

    def put_back(self, tensors: Mapping[str, torch.Tensor], names: Collection[str]) -> None:
        """After writing to those tensors of `now`."""
        for name in self._extras.keys() & names:
            self._extras[name].set_extra_state(tensors[name])

    def also_under(self, names: Iterable[str]) -> dict[str, str]:
        """Follow a genesis that has the names with their wrappers. Return them, by plain name."""
        renamed = {self._plain[n]: n for n in names if self._plain.get(n, n) != n}
        self._paths = {renamed.get(name, name): path for name, path in self._paths.items()}
        return renamed

    def matching(self, patterns: Iterable[str] | str, argument: str) -> set[str]:
        """The names that match, and any others of the same tensors."""
        tensors, found = self.now(), set[str]()
        for pattern in [patterns] if isinstance(patterns, str) else patterns:
            if not (names := {name for name in tensors if fnmatchcase(name, pattern)}):
                raise UsageError(
                    f"{argument} names {pattern!r}, and no tensor matches; they are called "
                    f"{', '.join(list(tensors)[:3])} and so on, and * matches any text"
                )
            found |= names
        chosen = {id(tensors[name]) for name in found}
        return {name for name, tensor in tensors.items() if id(tensor) in chosen}

    def structure(self, local: Collection[str], carried: Collection[str]) -> Structure:
        """`carried` are parameters without gradients that travel all the same, as buffers."""
        tensors = {name: tensor for name, tensor in self.now().items() if name not in local}
        paths = dict(self._model.named_parameters(remove_duplicate=False))
        parameters = {name: t for name, t in tensors.items() if self._paths.get(name) in paths}
        for name, tensor in tensors.items():
            _check(name, tensor)
        carried = {*carried, *_copies(parameters)}
        trained, buffers, frozen, tied = [], [], [], {}
        first_names: dict[object, str] = {}
        for name, tensor in tensors.items():
            dtype, shape = str(tensor.dtype).removeprefix("torch."), tuple(tensor.shape)
            place = tensor.device, tensor.data_ptr() or id(tensor), dtype, shape, tensor.stride()
            if (first := first_names.setdefault(place, name)) != name:
                tied[name] = first
            elif name in parameters and tensor.requires_grad:
                trained.append(Tensor(name, "float32", shape))
            elif name in parameters and name not in carried:
                frozen.append(Tensor(name, dtype, shape))
            else:
                buffers.append(Tensor(name, dtype, shape))
        return Structure(tuple(trained), tuple(buffers), tuple(frozen), tied)

    def _own(self) -> dict[str, torch.Tensor]:
        return {
            **dict(self._model.named_parameters(remove_duplicate=False)),
            **dict(self._model.named_buffers(remove_duplicate=False)),
        }

    def _unwrapped(self, key: str) -> str:
        """Without the wrappers, which other sites may not use."""
        if not self._wrapped:
            return key
        parts = key.split(".")
        return ".".join(
            p for n, p in enumerate(parts, 1) if ".".join(parts[:n]) not in self._wrapped
        )


def _check(name: str, tensor: torch.Tensor) -> None:
    if nn.parameter.is_lazy(tensor):
        raise UsageError(f"{name!r} has no shape yet; run one batch through the model first")
    if str(tensor.dtype).removeprefix("torch.") not in DTYPES or tensor.layout != torch.strided:
        raise UsageError(
            f"{name!r} is a {tensor.type()}, which cannot be agreed on; use dense real tensors"
        )


def _copies(parameters: Mapping[str, torch.Tensor]) -> list[str]:
    """Those without gradients that start as copies of trained ones, as an EMA teacher does."""

    def outline(tensor: torch.Tensor) -> object:
        places = torch.linspace(0, tensor.numel() - 1, 8, dtype=torch.float64).long()
        return tensor.shape, tensor.dtype, *tensor.take(places.to(tensor.device)).tolist()

    real = {name: t.detach() for name, t in parameters.items() if t.numel() and not t.is_meta}
    resting = {name: real[name] for name in real if not parameters[name].requires_grad}
    shapes = {tensor.shape for tensor in resting.values()}
    trained = {
        outline(t): t for name, t in real.items() if name not in resting and t.shape in shapes
    }
    shapes = {tensor.shape for tensor in trained.values()}
    found = [
        name
        for name, tensor in resting.items()
        if tensor.shape in shapes
        and (twin := trained.get(outline(tensor))) is not None
        and torch.equal(twin.to(tensor.device), tensor)
    ]
    # Vectors of ones or zeros are equal by chance.
    return found if any(resting[name].ndim > 1 for name in found) else []
