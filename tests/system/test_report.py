import json
import re
from base64 import b64decode
from xml.etree import ElementTree

import pytest

from dflc_node.cluster.report import history, page
from dflc_node.errors import DflcError
from tests.system.harness import dflc


def line(round, nodes=4, **changes):
    shared = {"round": round, "state": f"{round:064x}", "model": "ab" * 32, "excluded": []}
    lists = {"subset": [*range(nodes)], "weights": [1 / nodes] * nodes, "trust": [1] * nodes}
    return shared | lists | changes


def save(home, lines, tail=""):
    home.mkdir(exist_ok=True)
    (home / "rounds.jsonl").write_text("".join(json.dumps(each) + "\n" for each in lines) + tail)


def written(folder):
    """The page, and the texts in each of its plots."""
    page.write(folder, folder / "report.html")
    text = (folder / "report.html").read_text()
    images = (ElementTree.fromstring(b64decode(svg)) for svg in re.findall(r'base64,(.*?)"', text))
    return text, [{part.strip() for part in image.itertext()} for image in images]


def test_a_real_run_has_every_plot_and_marks_who_misbehaved(cluster):
    nodes = cluster(7)
    nodes.start(range(5), "--rounds=5")
    nodes.start([5], "--rounds=5", "--byzantine=sign-flip:from=2")
    nodes.start([6], "--rounds=5", "--byzantine=equivocate")
    nodes.statuses(range(5))
    assert dflc("report", nodes.folder).returncode == 0
    text, (loss, trust, weight, subsets, phases) = written(nodes.folder)
    assert {"loss", "round"} <= loss
    assert {"train", "consensus", "aggregate", "seconds"} <= phases
    for plot in (trust, weight, subsets):
        assert {"node4", "node5 (Byzantine)", "node6 (Byzantine)", "round"} <= plot
    assert "sign-flip from round 2" in text
    assert "The 5 homes that were compared agree" in text
    assert not re.search(r"https?:|<script", text)


def test_users_text_stays_text(tmp_path):
    name = "<b>$x^$ 精度\0"
    save(tmp_path / "<i>", [line(1, metrics={name: 1})])
    text, plots = written(tmp_path / "<i>")
    assert "<b>" not in text
    assert "<i>" not in text
    assert name[:-1] in plots[0]


def test_homes_that_differ_are_called_out(tmp_path):
    save(tmp_path / "node0", [line(1), line(2), line(3)])
    save(tmp_path / "node1", [line(1), line(2, state="other")])
    assert "From round 2 on" in written(tmp_path)[0]


def test_own_figures_come_from_every_home_and_a_torn_line_is_skipped(tmp_path):
    save(tmp_path / "node0", [line(1), line(2, metrics={"loss": 4})], tail='{"round": 3, "sta')
    save(tmp_path / "node1", [line(1, metrics={"loss": 1})])
    found = history.read(tmp_path)
    assert len(found.lines) == 2
    assert found.metrics == {"loss": {1: [1], 2: [4]}}


def test_a_long_run_of_many_nodes_makes_a_small_page(tmp_path):
    save(tmp_path, [line(round, 20, seconds={"train": round % 7}) for round in range(1, 3001)])
    assert len(written(tmp_path)[0]) < 1_000_000


@pytest.mark.parametrize(
    ("lines", "cause"),
    [([], "no finished round"), ([line(2)], "line 1 of"), ([line(1, subset=[9])], "damaged")],
)
def test_a_bad_record_is_refused_with_its_cause(tmp_path, lines, cause):
    save(tmp_path, lines)
    with pytest.raises(DflcError, match=cause):
        history.read(tmp_path)


def test_only_a_report_is_overwritten(tmp_path):
    save(tmp_path, [line(1)])
    (tmp_path / "report.html").write_text("<!doctype html>\nmine")
    with pytest.raises(DflcError, match="not a report"):
        written(tmp_path)
    assert (tmp_path / "report.html").read_text().endswith("mine")


def test_huge_metrics_are_plotted_in_a_larger_unit(tmp_path):
    for home in ("node0", "node1"):
        values = [1.5e308] * 600 + [-1.5e308] * 600
        save(tmp_path / home, [line(r, metrics={"loss": v}) for r, v in enumerate(values, 1)])
    assert "loss / 1e+308" in written(tmp_path)[1][0]


def test_the_round_that_excludes_a_node_does_not_count_for_it(tmp_path):
    save(tmp_path, [line(1), line(2, excluded=[3])])
    assert "<td>node3<td>50%" in written(tmp_path)[0]
