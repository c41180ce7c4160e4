"""A client that never asks `expired()`. Site 0 trains until node1 is `site.lag` rounds ahead."""

import time
from pathlib import Path

import numpy as np


class Client:
    def __init__(self, site):
        self.site, self.rng = site, np.random.default_rng(site.index)
        self.own = np.arange(16) >= 8 if site.index == 0 else np.arange(16) < 8

    def get_parameters(self, config):
        return [np.zeros(16, np.float32)]

    def fit(self, arrays, config):
        records = Path(config["folder"], "node1", "rounds.jsonl")
        until = config["server_round"] + config.get("lag", -1)
        while self.site.index == 0 and records.read_bytes().count(b"\n") < until:
            time.sleep(0.01)
        change = 0.1 * (1 - arrays[0]) * (1 + 0.1 * self.rng.normal(size=16))
        return [arrays[0] + self.own * change], 1, {}

    def evaluate(self, arrays, config):
        return float(np.mean((1 - arrays[0][self.own]) ** 2)), 1, {"rare": arrays[0][8:].mean()}


def make(site):
    return Client(site)
