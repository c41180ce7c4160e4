"""Report files as people save them, through `dflc fusion decide`."""

import csv
import sys

import numpy as np
import pytest

from dflc_node.cli.main import main
from fusion_models import FusionError, read_reports

WIDE = "item,a,b,c\n007,1,1,0\nx y,0,,0\n=1+1,1,0,\nnone,,,\n"
LONG = (
    "item,source,report\n007,c,0\n007,a,1\n007,b,1\nx y,a,0\nx y,c,0\n=1+1,a,1\n=1+1,b,0\nnone,a,\n"
)
DECIDED = "item,state,probability\n007,1,0.666667\nx y,0,0.0\n'=1+1,0,0.5\nnone,0,0.5\n"


@pytest.fixture
def fusion(tmp_path, monkeypatch, capfd):
    """Runs `dflc fusion` in this process, and gives its output, or its error."""
    monkeypatch.chdir(tmp_path)

    def run(command, status=0):
        monkeypatch.setattr(sys, "argv", ["dflc", "fusion", *command.split()])
        with pytest.raises(SystemExit) as stop:
            main()
        out, err = capfd.readouterr()
        assert (stop.value.code or 0) == status, err
        return err if status else out

    return run


def recode(zero, one):
    return lambda text: text.replace(",0", f",{zero}").replace(",1", f",{one}")


@pytest.mark.parametrize("clean", [WIDE, LONG], ids=["wide", "long"])
@pytest.mark.parametrize(
    "save",
    [
        str,
        lambda text: text.replace(",", ";").replace("\n", "\r\n"),
        lambda text: "\ufeff" + text.replace(",", "\t"),
        lambda text: "Sensor log, week 3\nTime,12:00\n,,\n\n" + text.replace("\n", "\n,,\n\n"),
        lambda text: "sep=;\nReport;;\n" + text.replace(",", "; ").replace("\n", ";\n"),
        lambda text: text.replace("item", " ITEM").replace("source,report", "Source,Report "),
        lambda text: text.replace("item", "time") + text.splitlines()[1],
        recode("FALSE", "True"),
        recode("no", "Yes"),
        recode("-1", "+1"),
        recode("0.0", "1.0"),
    ],
)
def test_the_same_result(fusion, tmp_path, clean, save):
    (tmp_path / "r.csv").write_text(save(clean), newline="")
    assert fusion("decide r.csv --rule majority") == DECIDED


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("title\n\n" + LONG + "007,a,0\n", "line 12: .*'007' conflicts with the one on line 5"),
        (WIDE + '"two\nlines",1,1,1\nz,1,maybe,1\n', "line 8: the report 'maybe' is none of"),
        (WIDE + "z,-1,1,1\n", "lines 2 and 6: reports of both 0 and -1"),
        (WIDE + "z,1,1,1,1\n", "line 6 has more cells"),
        (LONG + ",a,1\n", "line 10: the item has no name"),
        ("item,source,report,state\ni,a,1,1\ni,b,1,0\n", "line 3: the state .* conflicts"),
        ("item,source,value\ni,a,1\n", "needs the columns item, source and report"),
        ("item,a,a\n", "names 'a' twice"),
        ("a,,b\n1,1,1\n", "line 2 has a report in a column with no name"),
        ("0,1,1\n1,0,0\n", "no header"),
        ("", "no header"),
        (WIDE.encode("utf-16"), "not text in UTF-8"),
    ],
)
def test_the_line_and_the_cause(tmp_path, text, message):
    (tmp_path / "r.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    with pytest.raises(FusionError, match=message):
        read_reports(tmp_path / "r.csv")


def test_the_default_reads_inverted_sources_backwards_and_names_them(fusion, tmp_path):
    """Sparse: as a table, it would have 60 million cells."""
    rng = np.random.default_rng(0)
    truth, skill = rng.random(20_000) < 0.3, rng.uniform(0.65, 0.95, 3000)
    skill[:900] = 1 - skill[:900]
    pairs = np.unique(rng.integers(20_000 * 3000, size=150_000))
    item, source = np.divmod(pairs, 3000)
    report = truth[item] ^ (rng.random(len(pairs)) > skill[source])
    lines = (f"{i},@{s},{r}\n" for i, s, r in zip(item, source, report, strict=True))
    (tmp_path / "r.csv").write_text("item,source,report\n" + "".join(lines))

    def accuracy(arguments):
        rows = csv.DictReader(fusion(f"decide r.csv {arguments}").splitlines())
        return np.mean([truth[int(row["item"])] == int(row["state"]) for row in rows])

    assert accuracy("--rule majority") < 0.8 < 0.95 < accuracy("--sources s.csv")
    rows = list(csv.DictReader((tmp_path / "s.csv").read_text().splitlines()))
    assert [row["source"] for row in rows] == [f"'@{source}" for source in range(3000)]
    assert np.mean([int(row["inverted"]) for row in rows] == (skill < 0.5)) > 0.98
    assert "overwrite" in fusion("decide r.csv --sources r.csv", 2)


@pytest.mark.parametrize("rule", ["dawid-skene", "HardIS", "soft-is", "message-passing", "bayes"])
def test_every_rule_decides_a_generated_file_in_either_form(fusion, rule):
    common = "--scenario k=6,missing=0.1 --windows 60"
    fusion(f"generate wide.csv {common}")
    fusion(f"generate long.csv {common} --long")
    assert "exists" in fusion("generate wide.csv", 2)
    decided = fusion(f"decide wide.csv --rule {rule} --window 4")
    assert decided == fusion(f"decide long.csv --rule {rule} --window 4")
    states = [int(row["state"]) for row in csv.DictReader(decided.splitlines())]
    assert np.mean(states != read_reports("wide.csv").states) < 0.02


def test_a_model_is_trained_measured_and_keeps_to_its_sizes(fusion, tmp_path):
    fusion("train m.safetensors --sensors 15-20 --window 4-6 --steps 300")
    table = fusion("evaluate --model m.safetensors --scenario k=8 --windows 2000").splitlines()
    ber = {row[1]: float(row[2]) for row in map(str.split, table) if row[:1] == ["k=8"]}
    assert ber["bayes"] <= ber["model"] < ber["majority"] / 5

    fusion("generate r.csv --scenario k=3 --window 15 --windows 1")
    rows = csv.DictReader(fusion("decide r.csv --model m.safetensors").splitlines())
    assert [int(row["state"]) for row in rows] == read_reports("r.csv").states.tolist()
    assert "15 to 20 sensors and 4 to 6" in fusion(
        "decide r.csv --model m.safetensors --window 7", 2
    )
    assert "not 21 and 4" in fusion("evaluate --model m.safetensors --sensors 21", 2)
    assert "not a fusion model" in fusion("train r.csv --steps 1", 2)

    fusion("generate own.csv --scenario k=4,identities=fixed --sensors 6 --windows 300")
    fusion("train m.safetensors --network small --data own.csv --epochs 60")
    found = fusion("evaluate --model m.safetensors --data own.csv").splitlines()
    ber = {row[1]: float(row[2]) for row in map(str.split, found) if row[:1] == ["own.csv"]}
    assert ber["model"] < 0.1 < 0.5 < ber["majority"]


@pytest.mark.parametrize(
    ("scenario", "message"),
    [
        ("alpha=2", "'2' should be less than or equal to 1"),
        ("k=30", "do not fit"),
        ("rho=0.5", "exactly one of"),
        ("k=1,colour=red", "no 'colour'"),
    ],
)
def test_a_wrong_scenario_is_named(fusion, scenario, message):
    assert message in fusion(f"generate --scenario {scenario}", 2)
