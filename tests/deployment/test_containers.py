"""The manifests before a real API server, and the containers' commands as plain processes.

A "container" here is a mount namespace with its volumes under /srv and its own /etc/hosts.
"""

import json
import re
import shlex
import shutil

import pytest
import yaml

from dflc_node.cluster.ports import free_ports
from tests.deployment.conftest import DEPLOY
from tests.system.harness import Nodes, ask

pytestmark = [pytest.mark.deployment, pytest.mark.timeout(600)]

MANIFEST = DEPLOY / "kubernetes/dflc.yaml"
ADDRESSES = [f"127.0.77.{index + 1}" for index in range(4)]


def contained(folder, names, volumes, command):
    hosts = "".join(f"{address} {name}\n" for address, name in zip(ADDRESSES, names, strict=True))
    (folder / "hosts").write_text(hosts)
    steps = [
        ["mount", "--bind", folder / "hosts", "/etc/hosts"],
        ["mount", "-t", "tmpfs", "-", "/srv"],
    ]
    for volume, place in volumes.items():
        (folder / volume).mkdir(exist_ok=True)
        steps += [["mkdir", place], ["mount", "--bind", folder / volume, place]]
    script = " && ".join(shlex.join(map(str, step)) for step in [*steps, ["exec", *command]])
    return "unshare", "--mount", "sh", "-c", script


@pytest.fixture
def kubectl(shell, tmp_path):
    """Starts an API server with no kubelet, and gives the command that talks to it."""
    client, peer, port = range(first := free_ports(3), first + 3)
    etcd = f"http://127.0.0.1:{client}"
    urls = (f"--listen-client-urls={etcd}", f"--advertise-client-urls={etcd}")
    shell.daemon("etcd", "etcd", *urls, f"--listen-peer-urls=http://127.0.0.1:{peer}")
    shell("openssl", "genrsa", "-out", "accounts.key", 2048)
    (tmp_path / "tokens").write_text("secret,admin,1,system:masters\n")
    shell.daemon(
        "apiserver",
        *("kube-apiserver", f"--etcd-servers={etcd}", "--cert-dir=.", "--token-auth-file=tokens"),
        *("--bind-address=127.0.0.1", f"--secure-port={port}", "--advertise-address=192.0.2.1"),
        *("--endpoint-reconciler-type=none", "--service-cluster-ip-range=10.96.0.0/24"),
        *("--service-account-key-file=accounts.key", "--service-account-issuer=test"),
        "--service-account-signing-key-file=accounts.key",
    )
    kubectl = ["kubectl", f"--server=https://127.0.0.1:{port}", "--token=secret"]
    kubectl += ["--certificate-authority=apiserver.crt", "--cache-dir=cache"]
    shell.wait(lambda: "Active" in shell(*kubectl, "get", "namespace/default", check=False))
    return kubectl


def test_the_api_server_accepts_the_manifests(shell, kubectl):
    shell(*kubectl, "label", "namespace/default", "pod-security.kubernetes.io/warn=restricted")

    strict = (*kubectl, "--warnings-as-errors", "apply", "--validate=strict", "-f")
    misspelt = MANIFEST.read_text().replace("readinessProbe", "readynessProbe")
    assert "unknown field" in shell(*strict, "-", "--dry-run=server", input=misspelt, check=False)
    assert shell(*strict, MANIFEST).count("created") == 3
    patch = ("patch", "statefulset", "dflc", "--patch-file", DEPLOY / "kubernetes/gpu.yaml")
    pod = json.loads(shell(*kubectl, *patch, "-o", "json"))["spec"]["template"]["spec"]
    assert pod["containers"][0]["resources"]["limits"] == {"nvidia.com/gpu": "1"}
    names = [entry["name"] for entry in pod["containers"][0]["env"]]
    assert "DFLC_DEVICE" in names and names.index("DFLC_HTTP_HOST") < names.index("DFLC_LISTEN")


def test_delivery_follows_the_status_of_a_real_pod(shell, kubectl, tmp_path):
    """The test sets the status as a kubelet would, and only `kubectl exec` is a stand-in."""
    (tmp_path / "made/node0").mkdir(parents=True)
    real = shlex.join([shutil.which("kubectl"), *kubectl[1:]])
    (tmp_path / "kubectl").write_text(
        f'#!/bin/sh\n[ $1 = exec ] || exec {real} "$@"\n[ $2 != -i ] || cat >/dev/null; echo copied'
    )
    (tmp_path / "kubectl").chmod(0o755)

    def deliver(**state):
        if state:
            container = {"name": "wait-for-home", "image": "dflc", "imageID": "", "state": state}
            patch = json.dumps({"status": {"initContainerStatuses": [container]}})
            shell(
                *kubectl, "patch", "pod/dflc-0", "--subresource=status", "--type=merge", "-p", patch
            )
        env = {"PATH": f"{tmp_path}:{shell.env['PATH']}"}
        return shell(DEPLOY / "kubernetes/deliver.sh", "made", 0, env=env, check=False)

    assert "missing or not scheduled" in deliver()
    spec = [*yaml.safe_load_all(MANIFEST.read_text())][2]["spec"]["template"]["spec"]
    spec["volumes"].append({"name": "data", "emptyDir": {}})
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "dflc-0"}, "spec": spec}
    shell(*kubectl, "create", "serviceaccount", "default")
    shell(*kubectl, "create", "-f", "-", input=json.dumps(pod))
    assert "missing or not scheduled" in deliver()
    said = deliver(waiting={"reason": "ImagePullBackOff"})
    assert "ImagePullBackOff" in said and "copied" not in said
    assert deliver(running={}) == "copied\ncopied\ndflc-0 has its home\n"
    assert "did not start" in deliver(terminated={"exitCode": 137})
    assert deliver(terminated={"exitCode": 0}) == "dflc-0 has its home\n"


def test_the_pods_form_a_cluster(shell, tmp_path):
    _, budget, stateful = (found["spec"] for found in yaml.safe_load_all(MANIFEST.read_text()))
    pod = stateful["template"]["spec"]
    assert budget["maxUnavailable"] == (stateful["replicas"] - 1) // 3
    assert all("emptyDir" in volume for volume in pod["volumes"])  # so no pod sees another's keys
    names = [f"dflc-{index}.dflc" for index in range(4)]
    hosts = ",".join(f"{name}:7400" for name in names)
    shell(
        "dflc",
        "init",
        "made",
        "--nodes=4",
        "--task=synthetic",
        "--set=site.seconds=0.2",
        "--hosts",
        hosts,
    )

    (waiter,), (container,) = pod["initContainers"], pod["containers"]
    mounts = [{f"data{index}": container["volumeMounts"][0]["mountPath"]} for index in range(4)]
    waiting = [
        shell.daemon(f"init{index}", *contained(tmp_path, names, mounts[index], waiter["command"]))
        for index in range(4)
    ]
    # There is no kubelet to take `kubectl exec`, so a stand-in runs it on the pod's volume.
    cases = (
        f"exec*dflc-{index}*) "
        + shlex.join(contained(tmp_path, names, mounts[index], ["sh", "-ec"]))
        + """' "$0"' "${@: -1}";;"""
        for index in range(4)
    )
    running = shlex.quote('{"running":{}}')
    (tmp_path / "kubectl").write_text(
        f'#!/bin/bash\ncase "$*" in get*) echo {running};; {" ".join(cases)} esac'
    )
    (tmp_path / "kubectl").chmod(0o755)
    shell(DEPLOY / "kubernetes/deliver.sh", "made", env={"PATH": f"{tmp_path}:{shell.env['PATH']}"})
    assert [process.wait(60) for process in waiting] == [0] * 4

    for index, address in enumerate(ADDRESSES):
        env, given = dict(shell.env), {"status.podIP": address, "requests.cpu": "1"}
        for entry in container["env"]:
            fields = (given[v] for ref in entry.get("valueFrom", {}).values() for v in ref.values())
            value = entry.get("value") or next(fields)
            env[entry["name"]] = re.sub(r"\$\((\w+)\)", lambda found, env=env: env[found[1]], value)
        shell.daemon(
            f"pod{index}", *contained(tmp_path, names, mounts[index], container["command"]), env=env
        )
    for address in ADDRESSES:
        for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
            path = container[probe]["httpGet"]["path"]
            shell.wait(lambda a=address, p=path: ask(a, 7401, p)[0] == 200)
    nodes = Nodes(tmp_path, 4, task=None)
    nodes.home = lambda index: tmp_path / f"data{index}/home"
    nodes.reach(5)
    assert len(nodes.history()) >= 5


def test_the_compose_services_form_a_cluster(shell, tmp_path):
    shell.env["INIT_OPTIONS"] = "--task synthetic --set site.seconds=0.2"
    config = shell(
        "docker-compose", "-f", DEPLOY / "compose/compose.yaml", "config", "--format=json"
    )
    services, names = json.loads(config)["services"], [f"node{index}" for index in range(4)]

    def start(name, entrypoint=("dflc",)):
        service = services[name]
        command = [*(service.get("entrypoint") or entrypoint), *service["command"]]
        command = [part.replace("$$", "$").replace("=/prometheus", "=tsdb") for part in command]
        volumes = {v["source"]: v["target"] for v in service["volumes"] if "/srv" in v["target"]}
        env = shell.env | service.get("environment", {})
        return shell.daemon(name, *contained(tmp_path, names, volumes, command), env=env)

    assert start("init").wait() == 0
    genesis = (tmp_path / "node0/genesis.json").read_text()
    assert start("init").wait() == 0
    assert (tmp_path / "node0/genesis.json").read_text() == genesis
    for name in names:
        start(name)
    start("prometheus", ["prometheus", f"--web.listen-address=127.0.0.1:{(port := free_ports(1))}"])
    nodes = Nodes(tmp_path, 4, task=None)
    nodes.reach(5)
    assert len(nodes.history()) >= 5
    shell.wait(lambda: '"4"]' in ask("127.0.0.1", port, "/api/v1/query?query=count(dflc_round)")[1])
