"""Attacks on the model. Consensus cannot see them; trust scoring has to."""

from dflc_node.aggregation.layout import Weights
from dflc_node.byzantine.attack import Attack


class Scale(Attack):
    sign = 1

    def poison(self, update: Weights) -> None:
        for change in update.parameters.values():
            change *= self.sign * self.options["factor"]


class SignFlip(Scale):
    sign = -1
