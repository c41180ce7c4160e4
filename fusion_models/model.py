"""A trained network as a rule: it knows the sizes that it was trained for, and has a file."""

import json
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Self

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from fusion_models.arrays import Floats, FusionError, Reports
from fusion_models.networks import NETWORKS, Network
from fusion_models.rules.rule import Rule

FORMAT = 1
EXPORT_FORMATS = (1, 2)  # of `dflc export`
_KEY = "fusion"


@dataclass(frozen=True)
class Model(Rule):
    kind: str  # a key of NETWORKS
    network: Network
    sensors: range
    windows: range  # the numbers of steps

    @classmethod
    def blank(cls, kind: str, sensors: range, windows: range) -> Self:
        if kind not in NETWORKS:
            raise FusionError(f"there is no network {kind!r}; choose from {', '.join(NETWORKS)}")
        if kind != "equivariant" and len(sensors) * len(windows) > 1:
            raise FusionError(f"the {kind} network has one size; give that, or use equivariant")
        return cls(kind, NETWORKS[kind](sensors[0], windows[0]).eval(), sensors, windows)

    @classmethod
    def load(cls, path: str | PathLike[str], device: str = "cpu") -> Self:
        """From `save`, or from `dflc export` on a cluster with the fusion task."""
        Path(path).open("rb").close()  # for an error that names the file
        try:
            with safe_open(path, "pt") as file:
                model = cls.blank(*_description(file.metadata() or {}))
                model.network.load_state_dict({n: file.get_tensor(n) for n in file.offset_keys()})
        except FusionError as error:
            raise FusionError(f"{path}: {error}") from None
        except (SafetensorError, KeyError, ValueError, TypeError, RuntimeError) as error:
            raise FusionError(
                f"{path} is not a fusion model; use one from `dflc fusion train` or `dflc export`"
            ) from error
        model.network.to(device)
        return model

    @classmethod
    def check_replaceable(cls, path: str | PathLike[str]) -> None:
        """Refuse any file but one from `save`. An export may be all that is left of a cluster."""
        cls.load(path)
        with safe_open(path, "pt") as file:
            if _KEY not in file.metadata():
                raise FusionError(f"{path} is a cluster's exported model; choose another name")

    def save(self, path: str | PathLike[str]) -> None:
        sizes = {"sensors": _ends(self.sensors), "window": _ends(self.windows)}
        described = json.dumps({"format": FORMAT, "network": self.kind, **sizes})
        draft = Path(path).with_name(f".{Path(path).name}.draft")
        draft.write_bytes(save(self.network.state_dict(), {_KEY: described}))
        draft.replace(path)

    def check(self, steps: int, sensors: int) -> None:
        if steps not in self.windows or sensors not in self.sensors:
            raise FusionError(
                f"this model is for {_span(self.sensors)} sensors and {_span(self.windows)} "
                f"steps, not {sensors} and {steps}; train one for that size, or use a rule"
            )

    def window_for(self, steps: int) -> int:
        """The longest window that it takes, for a run of that many steps."""
        return min(max(steps, self.windows[0]), self.windows[-1])

    def _of_windows(self, reports: Reports) -> Floats:
        with torch.inference_mode():
            inputs = torch.from_numpy(reports.astype(np.float32))
            found: Floats = self.network(inputs.to(next(self.network.parameters()))).numpy(
                force=True
            )
        return found


def _description(metadata: dict[str, str]) -> tuple[str, range, range]:
    found = json.loads(metadata[_KEY if _KEY in metadata else "dflc"])
    if found["format"] not in ((FORMAT,) if _KEY in metadata else EXPORT_FORMATS):
        raise FusionError(f"it has format version {found['format']}; use a later dflc")
    if _KEY not in metadata:
        if found["task"] != "fusion":
            raise FusionError(f"it is a model of the task {found['task']!r}, not of fusion")
        found = found["options"]
    sensors, windows = (np.ravel(found[key]) for key in ("sensors", "window"))
    return found["network"], range(sensors[0], sensors[-1] + 1), range(windows[0], windows[-1] + 1)


def _ends(sizes: range) -> tuple[int, int]:
    return sizes[0], sizes[-1]


def _span(sizes: range) -> str:
    return " to ".join(map(str, dict.fromkeys(_ends(sizes))))
