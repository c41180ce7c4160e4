"""The guides that need other libraries do what they say."""

import os
import re
import subprocess
import sys

import pytest
from safetensors.numpy import load_file

from dflc_node import Cluster
from tests.system.harness import ENVIRONMENT, dflc, one_line
from tests.test_docs import DOCS, blocks, run_commands


def follow(page, folder):
    name, code = re.match(r"# (\S+)\n(.*)", blocks(page, "python"), re.DOTALL).groups()
    (folder / name).write_text(code)
    run_commands(page, folder)


@pytest.mark.frameworks
def test_opacus_goes_on_counting_after_a_restart(tmp_path):
    follow("privacy.md", tmp_path)
    records = Cluster.open(tmp_path / "quiet").history(0)
    spent = [record.train_metrics["epsilon"] for record in records]
    assert spent[0] < spent[1] < spent[2] < spent[3] <= 2
    assert records[-1].metrics["accuracy"] > 0.9


@pytest.mark.frameworks
@pytest.mark.timeout(600)
def test_a_lora_run_exports_a_small_adapter_that_peft_loads(tmp_path):
    from peft import PeftModel
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    follow("hugging-face.md", tmp_path)
    assert (tmp_path / "adapter/adapter_model.safetensors").stat().st_size < 400_000
    name = "sentence-transformers/all-MiniLM-L6-v2"
    base = AutoModelForSequenceClassification.from_pretrained(name, num_labels=2)
    model = PeftModel.from_pretrained(base, tmp_path / "adapter")
    whole = load_file(Cluster.open(tmp_path / "tuned").export(tmp_path / "whole.safetensors"))
    trained = {
        n: t for n, t in model.state_dict().items() if "lora_" in n or "modules_to_save" in n
    }
    assert len(trained) == 26
    assert all((tensor.numpy() == whole[name]).all() for name, tensor in trained.items())
    texts = AutoTokenizer.from_pretrained(name)(
        ["It was awful.", "It was great."], return_tensors="pt"
    )
    assert model(**texts).logits.argmax(dim=1).tolist() == [0, 1]

    config = tmp_path / "adapter/adapter_config.json"
    config.write_text(config.read_text().replace('"r": 8', '"r": 4'))
    checked = dflc("verify", config.parent, "--genesis", tmp_path / "tuned/genesis.json")
    assert "not the one that the genesis holds" in one_line(checked, 1)


@pytest.mark.frameworks
def test_transformers_and_accelerate_load_an_export(tmp_path):
    from accelerate import load_checkpoint_in_model
    from transformers import BertConfig, BertForMaskedLM

    config = BertConfig(vocab_size=50, hidden_size=12, num_hidden_layers=1, intermediate_size=16)

    def make(site):
        from dflc_node import TorchTask

        return TorchTask(BertForMaskedLM(config), print)

    config.save_pretrained(tmp_path)
    path = Cluster.create(tmp_path / "c", nodes=1, task=make).export(tmp_path / "model.safetensors")
    load_checkpoint_in_model(other := BertForMaskedLM(config), str(path))
    for model in (BertForMaskedLM.from_pretrained(tmp_path), other):
        assert all((t.numpy() == load_file(path)[n]).all() for n, t in model.state_dict().items())


@pytest.mark.frameworks
@pytest.mark.timeout(600)
def test_apps_run_on_the_oldest_flower(tmp_path):
    install = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "--quiet",
        "--no-deps",
        f"--target={tmp_path}",
    ]
    subprocess.run(
        [
            *install,
            "flwr==1.21.0",
            "iterators",
            "tomli",
            "pycryptodome",
            "grpcio-health-checking==1.62.3",
        ],
        check=True,
    )
    paths = filter(None, (str(tmp_path), ENVIRONMENT.get("PYTHONPATH")))
    environment = ENVIRONMENT | {"PYTHONPATH": os.pathsep.join(paths)}
    code = "import flwr, pytest; assert flwr.__version__ == '1.21.0'; exit(pytest.main())"
    tests = "tests/system/test_flower_apps.py", "tests/tasks/test_flower_app.py"
    subprocess.run(
        [sys.executable, "-c", code, "-q", *tests], cwd=DOCS.parent, env=environment, check=True
    )
