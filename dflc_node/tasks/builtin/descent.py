"""The training loop of the built-in tasks that use torch, with and without privacy."""

from collections.abc import Callable, Iterable
from typing import TypeVar

import torch
from torch import nn
from torch.func import functional_call, grad, vmap

from dflc_node.errors import UsageError
from dflc_node.tasks.builtin.privacy import CLIP, Budget
from dflc_node.tasks.pytorch import Stateful
from dflc_node.tasks.task import Site

_AT_ONCE = 256  # examples whose gradients are in memory together

M = TypeVar("M", bound=nn.Module)
Loss = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]


class PrivateGradient(nn.Module):
    def __init__(self, model: nn.Module, loss: Loss, budget: Budget) -> None:
        """`loss` takes inputs and labels, and calls the model."""
        super().__init__()
        self.model, self._loss, self._budget = model, loss, budget

    def forward(self, inputs: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        return self._loss(inputs, labels)

    def fill(self, inputs: torch.Tensor, labels: torch.Tensor) -> None:
        """Set each parameter's gradient to the noisy mean of the clipped ones, even of none."""
        weights = {name: parameter.detach() for name, parameter in self.named_parameters()}

        def of_one(weights: dict[str, torch.Tensor], *example: torch.Tensor) -> torch.Tensor:
            found: torch.Tensor = functional_call(self, weights, tuple(t[None] for t in example))
            return found

        sums = {
            name: torch.randn_like(w) * (self._budget.noise * CLIP) for name, w in weights.items()
        }
        for start in range(0, len(labels), _AT_ONCE):
            part = slice(start, start + _AT_ONCE)
            each = vmap(grad(of_one), (None, 0, 0))(weights, inputs[part], labels[part])
            norms = torch.stack([g.reshape(len(g), -1).norm(dim=1) for g in each.values()]).norm(
                dim=0
            )
            factors = CLIP / norms.clamp(min=CLIP)
            for name, gradients in each.items():
                sums[name] += torch.tensordot(factors, gradients, 1)
        for name, parameter in self.named_parameters():
            parameter.grad = sums[name] / self._budget.batch


def descend(
    optimizer: torch.optim.Optimizer,
    loss_of: Loss,
    private: PrivateGradient | None,
    inputs: torch.Tensor,
    labels: torch.Tensor,
    batches: Iterable[slice],
) -> dict[str, torch.Tensor]:
    """Return the training's metrics. A private one has none, since they would not be private."""
    losses = []
    for batch in batches:
        if private:
            private.fill(inputs[batch], labels[batch])
        else:
            optimizer.zero_grad()
            (loss := loss_of(inputs[batch], labels[batch])).backward()
            losses.append(loss.detach())
        optimizer.step()
    return {"loss": torch.stack(losses).mean()} if losses else {}


def checked(model: M, site: Site) -> M:
    mixes = any(isinstance(part, nn.modules.batchnorm._BatchNorm) for part in model.modules())
    if mixes and site.options["epsilon"]:
        raise UsageError(
            "site.epsilon cannot hold on a network with BatchNorm, which mixes examples; choose "
            "lenet5 or mlp for the vision task, and small or equivariant for fusion"
        )
    return model


def kept_with(budget: Budget | None, name: str, optimizer: Stateful) -> dict[str, Stateful]:
    """A private optimizer has a name of its own, so that it never takes up unclipped gradients."""
    return {f"private {name}": optimizer, "budget": budget} if budget else {name: optimizer}
