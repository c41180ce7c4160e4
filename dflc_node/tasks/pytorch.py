"""A PyTorch module and its training loop, as a task."""

import warnings
from collections.abc import Callable, Mapping

import torch
from torch import nn

from dflc_node.aggregation.layout import Array, Weights
from dflc_node.errors import UsageError
from dflc_node.tasks.task import Site, Turn


def prepare(site: Site) -> None:
    """Set torch up for this site, before a model is built."""
    device, gpus = torch.device(site.device), torch.cuda.device_count
    if device.type == "cuda" and (device.index or 0) >= gpus():
        raise UsageError(f"device is {device}, and torch sees {gpus()} GPUs here; set device=cpu")
    torch.set_num_threads(site.threads)
    torch.manual_seed(site.seed)


class TorchTask:
    def __init__(
        self,
        model: nn.Module,
        train: Callable[[nn.Module, Turn], None],
        evaluate: Callable[[nn.Module], Mapping[str, float]] | None = None,
    ) -> None:
        self._model = model
        self._train = train
        self._evaluate = evaluate
        self._loaded = Weights({}, {})

    def initial(self) -> Weights:
        return Weights(
            {name: _array(tensor) for name, tensor in self._model.named_parameters()},
            {name: _array(tensor) for name, tensor in self._model.named_buffers()},
        )

    @torch.no_grad()
    def load(self, model: Weights) -> None:
        # In place, so that an optimizer keeps its hold on the parameters.
        for name, tensor in self._model.named_parameters():
            tensor.copy_(_tensor(model.parameters[name]))
        for name, buffer in self._model.named_buffers():
            buffer.copy_(_tensor(model.buffers[name]))
        self._loaded = model

    def train(self, turn: Turn, update: Weights) -> None:
        self._model.train()
        self._train(self._model, turn)
        for name, tensor in self._model.named_parameters():
            before = _tensor(self._loaded.parameters[name])
            torch.sub(tensor.detach().cpu(), before, out=_tensor(update.parameters[name]))
        for name, buffer in self._model.named_buffers():
            update.buffers[name][...] = _array(buffer)

    @torch.no_grad()
    def evaluate(self) -> Mapping[str, float]:
        self._model.eval()
        return self._evaluate(self._model) if self._evaluate else {}


def _array(tensor: torch.Tensor) -> Array:
    return tensor.numpy(force=True)


def _tensor(array: Array) -> torch.Tensor:
    # The agreed model is mapped read-only, and is only read. torch warns all the same.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return torch.from_numpy(array)
