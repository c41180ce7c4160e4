import json

import numpy as np
import pytest

from dflc_node.home.export import export
from dflc_node.home.home import Home
from fusion_models import FixedCount, Model, Scenario, generate, writing
from tests.system.processes import workers


def test_a_node_trains_on_its_file_and_decides_from_the_final_model(cluster, tmp_path):
    scenario = Scenario(liars=FixedCount(count=2), sensors=8, missing=0.05)
    with (tmp_path / "own.csv").open("w") as file:
        writing.write(file, writing.generated(scenario, 1000, 0, long=True))
    settings = ("task.network=equivariant", "task.sensors=8", f"site.data={file.name}")
    nodes = cluster(1, *settings, "keep_every=1", "threads=1", task="fusion")
    nodes.start()
    nodes.reach(5)
    measured = nodes.lines(0)[4]["metrics"]
    assert measured["site_ber"] < measured["site_majority_ber"] / 2

    reports = generate(scenario, 50, 1).reports
    rows = np.where(np.isnan(reports), None, reports).reshape(-1, 8).tolist()
    answers = [nodes.ask(0, "/v1/decide", json.dumps({"reports": rows}).encode()) for _ in range(3)]
    for body, status, cause in [
        (b"{", 400, "truncated"),
        (b'{"rows": []}', 400, "missing required field `reports`"),
        (b'{"reports": []}', 400, "a window needs 4"),
        (b'{"reports": [[1, 0]]}', 400, "row 0 needs 8 reports"),
        (b'{"reports": [[1, 0, 1, 0, 1, 0, 1, 2]]}', 400, "each 0, 1"),
        (b" " * (2**20 + 1), 413, "over 1,048,576 bytes"),
    ]:
        found, text = nodes.ask(0, "/v1/decide", body)
        assert (found, cause in text) == (status, True), text
    workers(nodes, 0)[0].kill()  # the next request waits for the task to be back
    answers.append(nodes.ask(0, "/v1/decide", json.dumps({"reports": rows}).encode()))
    nodes.kill(0)

    for status, text in answers:
        assert status == 200
        answer = json.loads(text)
        state = export(Home(nodes.home(0)), tmp_path / "model", answer["round"])
        assert state.model.hex() == answer["model"]
        expected = Model.load(tmp_path / "model").probabilities(reports).ravel()
        assert answer["probabilities"] == pytest.approx(expected, abs=1e-5)
        assert answer["states"] == [int(chance > 0.5) for chance in answer["probabilities"]]


def test_a_node_decides_in_the_middle_of_a_long_training(cluster):
    nodes = cluster(1, "site.steps=2000", "threads=1", task="fusion")
    nodes.start()
    nodes.wait(lambda: nodes.metric(0, "dflc_device_info"), "the start")
    before = nodes.metric(0, "dflc_cpu_seconds_total", phase="train")
    nodes.wait(lambda: nodes.metric(0, "dflc_cpu_seconds_total", phase="train") > before + 1, "it")
    status, text = nodes.ask(0, "/v1/decide", json.dumps({"reports": [[1] * 20] * 4}).encode())
    assert (status, json.loads(text)["round"], nodes.round(0)) == (200, 0, 0)
