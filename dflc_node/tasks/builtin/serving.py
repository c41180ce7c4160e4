"""Answering requests from a fusion model. Its network is a copy, which training never sees."""

from typing import Any

import msgspec
import numpy as np

from dflc_node.aggregation.layout import Weights
from dflc_node.errors import UsageError
from dflc_node.tasks.pytorch import TorchTask
from fusion_models import FusionError, Model
from fusion_models.deciding import decide_steps


class _Request(msgspec.Struct):
    reports: list[list[bool | float | None]]


class Decider:
    def __init__(self, model: Model) -> None:
        self._model = model
        self._loader = TorchTask(model.network, lambda *_: None)
        self._holds = b""  # the hash of the weights that are loaded

    def __call__(self, body: bytes, digest: bytes, weights: Weights) -> dict[str, Any]:
        try:
            rows = msgspec.json.decode(body, type=_Request).reports
        except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
            raise UsageError(f'{error}; send {{"reports": [[0, 1, ...], ...]}}') from None
        sensors = self._model.sensors[0]
        for step, row in enumerate(rows):
            if len(row) != sensors or not {0, 1, None}.issuperset(row):
                raise UsageError(
                    f"row {step} needs {sensors} reports, each 0, 1, or null if missing"
                )
        if self._holds != digest:
            self._loader.load(weights)
            self._holds = digest
        try:
            found = decide_steps(self._model, np.array(rows, np.float32), self._model.windows[0])
        except FusionError as error:
            raise UsageError(error) from None
        if not np.isfinite(found).all():
            raise UsageError("the model gives no finite answer; its training has diverged")
        return {"states": (found > 0.5).astype(int).tolist(), "probabilities": found.tolist()}
