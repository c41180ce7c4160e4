"""What a real node gives its task, and makes of what the task returns."""

import json

TASK = """
import os, torch
from dflc_node import TorchTask

def make(site):
    def train(model, turn):
        model.weight.data += torch.randn_like(model.weight)
    found = {os.fsdecode(b"caf\\xe9"): 1, "site": "north", "per_class": torch.ones(2), "loss": 2}
    return TorchTask(torch.nn.Linear(8, 2), train, lambda model: found)
"""


def test_noise_is_secret_odd_metrics_are_survived_and_the_device_is_told(cluster, tmp_path):
    (tmp_path / "task.py").write_text(TASK)
    settings, task = ("log_format=json", "device=cpu"), f"{tmp_path}/task.py:make"
    one, other = cluster(1, *settings, task=task), cluster(1, *settings, task=task)
    other.start(None, "--rounds=1")
    one.start()
    one.reach(2)
    assert one.lines(0)[0]["metrics"] == {"caf\\udce9": 1, "loss": 2}
    assert one.metric(0, "dflc_task_metric", name="caf\\udce9") == 1
    assert one.metric(0, "dflc_device_info", device="cpu") == 1
    assert "the task trains on cpu" in [json.loads(r)["message"] for r in one.log(0).splitlines()]
    assert other.statuses() == [0]
    assert one.lines(0)[0]["model"] != other.lines(0)[0]["model"]
