"""The network of the paper.

That is "Deep Learning for Resilient Adversarial Decision Fusion in Byzantine Networks".
"""

from itertools import pairwise

from torch import Tensor, nn

HIDDEN = (2048, 1024, 512, 256, 128, 64)


class PaperNetwork(nn.Module):
    """Seven dense layers, from reports (windows, steps, sensors) to P(state = 1) at each step."""

    def __init__(self, sensors: int = 20, window: int = 4) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for inputs, outputs in pairwise((sensors * window, *HIDDEN)):
            layers += [nn.Linear(inputs, outputs), nn.BatchNorm1d(outputs), nn.ReLU(inplace=True)]
        self.layers = nn.Sequential(*layers, nn.Linear(HIDDEN[-1], window), nn.Sigmoid())

    def forward(self, reports: Tensor) -> Tensor:
        probabilities: Tensor = self.layers(reports.flatten(1).float() * 2 - 1)
        return probabilities
