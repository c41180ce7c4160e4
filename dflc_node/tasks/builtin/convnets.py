"""LeNet-5 and torchvision's ResNets, trained by SGD with momentum or by Adam."""

from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from dflc_node.aggregation.layout import Array
from dflc_node.tasks.builtin.descent import PrivateGradient, checked, descend, kept_with
from dflc_node.tasks.builtin.images import CLASSES, SHAPES
from dflc_node.tasks.builtin.site_images import SiteImages
from dflc_node.tasks.pytorch import TorchTask, on_device, prepare
from dflc_node.tasks.seeding import seeded_generator
from dflc_node.tasks.task import Site, Turn


class Recipe(NamedTuple):
    batch: int
    rate: float  # in round r it is rate / (1 + (r - 1) / halved_at)
    halved_at: int
    tests: int | None


RECIPES = {
    "lenet5": Recipe(64, 0.05, 20, None),
    "resnet18": Recipe(64, 0.02, 100, 1000),
    "resnet50": Recipe(64, 0.01, 100, 1000),
}
PRIVATE = 4  # SGD's learning rate on clipped gradients, in usual ones
ADAM = 0.04  # its learning rate, as a share of SGD's


def lenet5(channels: int, side: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(channels, 6, 5, padding=(32 - side) // 2),
        nn.MaxPool2d(2),
        nn.ReLU(inplace=True),
        nn.Conv2d(6, 16, 5),
        nn.MaxPool2d(2),
        nn.ReLU(inplace=True),
        nn.Flatten(),
        nn.Linear(400, 120),
        nn.ReLU(inplace=True),
        nn.Linear(120, 84),
        nn.ReLU(inplace=True),
        nn.Linear(84, CLASSES),
    )


def network(site: Site) -> nn.Module:
    channels, side, _ = SHAPES[site.options["dataset"]]
    if site.options["network"] == "lenet5":
        model = lenet5(channels, side)
    else:
        from torchvision.models import get_model  # seconds to import

        model = get_model(site.options["network"], num_classes=CLASSES, zero_init_residual=True)
    return model.to(site.device, memory_format=torch.channels_last)  # type: ignore[call-overload,no-any-return]


def blank(site: Site) -> TorchTask:
    return TorchTask(checked(network(prepare(site)), site), lambda *_: None)


def make(site: Site) -> TorchTask:
    site, recipe = prepare(site), RECIPES[site.options["network"]]
    site_images, model = SiteImages(site, recipe.batch, recipe.tests), checked(network(site), site)
    optimizer: torch.optim.Optimizer = torch.optim.SGD(model.parameters(), momentum=0.9, fused=True)
    if site.options["optimizer"] == "adam":
        optimizer = torch.optim.Adam(model.parameters(), fused=True)
        recipe = recipe._replace(rate=recipe.rate * ADAM)
    channels = -1 if site.options["network"] == "lenet5" else 3  # a stock ResNet takes colour

    def scores(pixels: torch.Tensor) -> torch.Tensor:
        inputs = (pixels.expand(-1, channels, -1, -1) - 75.0) / 85
        found: torch.Tensor = model(
            inputs if site_images.budget else inputs.contiguous(memory_format=torch.channels_last)
        )
        return found

    def loss_of(pixels: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        return nn.functional.cross_entropy(scores(pixels), labels)

    budget = site_images.budget
    private = PrivateGradient(model, loss_of, budget) if budget else None
    rate = recipe.rate * (PRIVATE if budget and site.options["optimizer"] == "sgd" else 1)

    def train(_: nn.Module, turn: Turn) -> dict[str, torch.Tensor]:
        examples, batches = site_images.examples(turn)
        optimizer.param_groups[0]["lr"] = rate / (1 + (turn.round - 1) / recipe.halved_at)
        return descend(optimizer, loss_of, private, *on_device(examples, site), batches)

    def loss(_: nn.Module) -> torch.Tensor:
        return loss_of(*on_device(site_images.witnessed(seeded_generator()), site))

    def classify(pixels: Array) -> Array:
        parts = torch.tensor(pixels, device=site.device).split(250)
        return np.concatenate([scores(part).argmax(dim=1).numpy(force=True) for part in parts])

    def evaluate(_: nn.Module) -> dict[str, float]:
        return site_images.measure(classify)

    keep = kept_with(budget, site.options["optimizer"], optimizer)
    task = TorchTask(model, train, evaluate, loss=loss, keep=keep).at(site)
    task.public = site_images.public
    return task
