"""Networks from reports (windows, steps, sensors) to the probability of state 1 at each step."""

from abc import ABC, abstractmethod
from itertools import pairwise
from math import log, sqrt

import torch
from torch import Tensor, nn
from torch.nn import functional

HIDDEN = (2048, 1024, 512, 256, 128, 64)


class Network(nn.Module, ABC):
    @abstractmethod
    def odds(self, signs: Tensor) -> Tensor:
        """The log-odds, from reports as -1 and +1, with 0 for a missing one."""

    def forward(self, reports: Tensor) -> Tensor:
        return self.odds(_signs(reports)).sigmoid()

    def loss(self, reports: Tensor, states: Tensor) -> Tensor:
        return functional.binary_cross_entropy_with_logits(
            self.odds(_signs(reports)), states.float()
        )


class PaperNetwork(Network):
    """From "Deep Learning for Resilient Adversarial Decision Fusion in Byzantine Networks"."""

    def __init__(self, sensors: int = 20, window: int = 4) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for inputs, outputs in pairwise((sensors * window, *HIDDEN)):
            layers += [nn.Linear(inputs, outputs), nn.BatchNorm1d(outputs), nn.ReLU(inplace=True)]
        self.layers = nn.Sequential(*layers, nn.Linear(HIDDEN[-1], window))

    def odds(self, signs: Tensor) -> Tensor:
        odds: Tensor = self.layers(signs.flatten(1))
        return odds

    def loss(self, reports: Tensor, states: Tensor) -> Tensor:
        return functional.mse_loss(self(reports), states.float())


class SmallNetwork(Network):
    """Two hidden layers, for small devices."""

    def __init__(self, sensors: int = 20, window: int = 4) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(sensors * window, 128),
            nn.ReLU(inplace=True),
            nn.Linear(128, 64),
            nn.ReLU(inplace=True),
            nn.Linear(64, window),
        )

    def odds(self, signs: Tensor) -> Tensor:
        odds: Tensor = self.layers(signs.flatten(1))
        return odds


class EquivariantNetwork(Network):
    """It treats all sensors alike and all steps alike, so its weights fit any size.

    Liars that always flip still show which steps have equal states. So the network first matches
    steps against each other, and cleans every sensor's reports by that. Then it alternates between
    judging each sensor against its beliefs, and pooling the sensors' reports by that judgement.
    """

    def __init__(
        self, sensors: int = 20, window: int = 4, width: int = 12, passes: int = 2
    ) -> None:
        super().__init__()
        self.sharpness = nn.Parameter(torch.tensor(0.7))
        self.first = _perceptron(4, 2 * width, width)
        self.beliefs = nn.ModuleList(nn.Linear(2 * width, width, bias=False) for _ in range(passes))
        self.judges = nn.ModuleList(_perceptron(width + 4, 2 * width, width) for _ in range(passes))
        self.pooled = nn.Linear(2 * width, 1, bias=False)
        self.last = _perceptron(3 * width, 2 * width, 1)

    def odds(self, signs: Tensor) -> Tensor:
        _, steps, sensors = signs.shape
        scaled = signs / sqrt(sensors)
        alike = (torch.bmm(scaled, signs.mT) * self.sharpness).tanh()
        cleaned = torch.bmm(alike, signs) / steps
        # For each sensor: how well it fits the pattern, how often it reports, and the sizes.
        facts = signs.new_empty(len(signs), sensors, 4)
        facts[..., 0] = (cleaned * signs).mean(dim=1) * 4 - 2
        facts[..., 1] = signs.abs().mean(dim=1) * 2 - 2
        facts[..., 2], facts[..., 3] = log(steps / 10), log(sensors / 30)
        views, voices = (
            torch.stack([scaled, cleaned / sqrt(sensors)], dim=2).flatten(1, 2),
            signs.mT / steps,
        )

        pooled = torch.bmm(views, self.first(facts)).view(len(signs), steps, -1)
        for believe, judge in zip(self.beliefs, self.judges, strict=True):
            belief = believe(pooled).tanh()
            judged = judge(torch.cat([torch.bmm(voices, belief) * 2, facts], dim=2))
            pooled = pooled + torch.bmm(views, judged).view_as(pooled)
        odds: Tensor = self.pooled(pooled) * 4 + self.last(torch.cat([pooled, belief], dim=2))
        return odds.squeeze(2)


NETWORKS: dict[str, type[Network]] = {
    "paper": PaperNetwork,
    "small": SmallNetwork,
    "equivariant": EquivariantNetwork,
}


def _perceptron(inputs: int, hidden: int, outputs: int) -> nn.Module:
    return nn.Sequential(
        nn.Linear(inputs, hidden), nn.ReLU(inplace=True), nn.Linear(hidden, outputs)
    )


def _signs(reports: Tensor) -> Tensor:
    return (reports * 2.0 - 1).nan_to_num_().float()
