"""A real Prometheus, on the configuration that `init` wrote, watching real nodes."""

import json
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlencode

from dflc_node.cluster.ports import free_ports
from tests.system.harness import ask

MONITORING = Path(__file__).parents[2] / "deploy/monitoring"


def promtool(*arguments, **options):
    result = subprocess.run(["promtool", *arguments], capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr


@contextmanager
def prometheus(configuration):
    configuration.write_text(configuration.read_text().replace(": 5s", ": 1s"))
    port, data = free_ports(1), configuration.parent / "tsdb"
    options = [f"--web.listen-address=127.0.0.1:{port}", f"--storage.tsdb.path={data}"]

    def query(expression):
        status, text = ask("127.0.0.1", port, "/api/v1/query?" + urlencode({"query": expression}))
        assert status in (0, 200, 503), text
        return json.loads(text)["data"]["result"] if status == 200 else []

    with subprocess.Popen(["prometheus", f"--config.file={configuration}", *options]) as server:
        try:
            yield query
        finally:
            server.kill()


def test_the_rules_pass_their_own_tests():
    promtool("test", "rules", MONITORING / "alerts.test.yml")


def test_the_dashboard_has_data_and_alerts_fire(cluster):
    nodes = cluster(4, "site.seconds=0.3", "log_format=json", "grace.join=600")
    promtool("check", "config", nodes.folder / "prometheus.yml")
    with prometheus(nodes.folder / "prometheus.yml") as query:

        def firing():
            return {found["metric"]["alertname"] for found in query('ALERTS{alertstate="firing"}')}

        nodes.start([0])
        nodes.wait(lambda: nodes.ask(0, "/healthz") == (200, "ok\n"), "the probe")
        assert nodes.ask(0, "/readyz") == (503, "1 nodes are connected, and a round needs 3\n")
        nodes.start([1, 2])
        nodes.start([3], "--byzantine=equivocate:from=3")
        nodes.wait(lambda: firing() == {"DflcEquivocation"}, "the first alert")
        promtool("check", "metrics", input=nodes.ask(0, "/metrics")[1])
        assert nodes.ask(0, "/readyz")[0] == 200
        status = json.loads(nodes.ask(0, "/v1/status")[1])
        assert (status["connected"], status["ready"]) == ([1, 2, 3], True)

        panels = json.loads((MONITORING / "dashboard.json").read_text())["panels"]
        for target in (target for panel in panels for target in panel["targets"]):
            expression = target["expr"].replace("$job", "dflc").replace("$__rate_interval", "1m")
            nodes.wait(lambda e=expression: query(e), expression)
            if "== bool" in expression:
                assert query(expression)[0]["value"][1] == "1"

        nodes.kill(2, 3)
        nodes.wait(lambda: "DflcStalled" in firing(), "the second alert")
    records = [json.loads(line) for line in nodes.log(0).splitlines()]
    assert any(r["level"] == "warning" and "excluded node3" in r["message"] for r in records)


def test_the_api_answers_only_loopback_unless_opened(cluster, monkeypatch):
    """No other address is at hand, so the nodes are told that 127.0.0.1 is the only loopback."""
    patch = (
        "import ipaddress, runpy;"
        "ipaddress.IPv4Address.is_loopback = property(lambda address: address.packed[3] == 1);"
        "runpy.run_module('dflc_node', run_name='__main__')"
    )
    monkeypatch.setattr("tests.system.harness.DFLC", [sys.executable, "-c", patch])
    nodes = cluster(2, hosts="127.0.0.2,127.0.0.3")
    nodes.forked = False
    nodes.start([0])
    nodes.start([1], "--set=http.open=true")
    nodes.reach(1)
    paths = ("/metrics", "/v1/status")
    assert [nodes.ask(0, path, host="127.0.0.2")[0] for path in paths] == [200, 403]
    assert [nodes.ask(1, path, host="127.0.0.3")[0] for path in paths] == [200, 200]
    assert nodes.ask(0, "/v1/status")[0] == 200


def test_connections_with_a_node_that_lacks_aes_use_chacha(cluster, monkeypatch, tmp_path):
    (tmp_path / "cpuinfo").write_text("Features\t: fp asimd evtstrm crc32 cpuid\n")  # a Pi 4's
    patch = (
        f"import dflc_node.network.ciphers as c, runpy;"
        f"c.CPU = c.Path({str(tmp_path)!r}, 'cpuinfo');"
        "runpy.run_module('dflc_node', run_name='__main__')"
    )
    nodes = cluster(3)
    nodes.start([0, 2])
    monkeypatch.setattr("tests.system.harness.DFLC", [sys.executable, "-c", patch])
    nodes.forked = False
    nodes.start([1])
    nodes.reach(1)
    assert "connected to node0 with TLS_CHACHA20" in nodes.log(1)  # it dialled
    assert "connected to node2 with TLS_CHACHA20" in nodes.log(1)  # it was dialled
    if " aes " in Path("/proc/cpuinfo").read_text():
        assert "connected to node2 with TLS_AES" in nodes.log(0)
