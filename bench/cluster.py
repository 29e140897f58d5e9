#!/usr/bin/env python3
"""Counts what real agents ask of a real API server, idle, in a crash storm and in failovers.

It takes about twelve minutes, and prints Markdown tables.
It needs etcd, kube-apiserver, kubectl, helm and openssl. There is no kubelet, so it writes statuses and Events itself.
"""

import argparse
import http.client
import json
import os
import shutil
import ssl
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

from rig import REPO, Command, free_ports, wait_until

TOOLS = ["etcd", "kube-apiserver", "kubectl", "helm", "openssl"]
AGENT = "system:serviceaccount:kube-system:dacapo"
DEFAULT = "/api/v1/namespaces/default"
LEASES = "/apis/coordination.k8s.io/v1/namespaces/{}/leases"
SINGLETON = "singleton"
PODS_ON_A_NODE = 10
CRASHING_ON_A_NODE = 2
# An agent renews each watch this often, so a shorter phase would miss most of what an idle one asks.
PHASE_SECONDS = 290
PEAK_SECONDS = 10
# These follow the kubelet's back-off.
RESTART_SECONDS = [0, 10, 30, 70, 150]
Json = dict[str, Any]


class Cluster:
    """An etcd and an API server on loopback, which logs each request of an agent."""

    def __init__(self, folder: Path, cleanup: ExitStack) -> None:
        self.folder, self.cleanup = folder, cleanup
        self.port, etcd, peer = free_ports(3)
        self.run(
            "openssl req -x509 -newkey rsa:2048 -nodes -keyout key -out cert -subj /CN=bench"
            " -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE"
        )
        self.tls = ssl.create_default_context(cafile=folder / "cert")
        self.token = os.urandom(16).hex()
        (folder / "tokens").write_text(f"{self.token},admin,1,system:masters\n")
        (folder / "admin.yaml").write_text(self.kubeconfig(self.token))
        rules = [{"level": "Metadata", "users": [AGENT], "omitStages": ["RequestReceived"]}, {"level": "None"}]
        (folder / "audit.yaml").write_text(
            json.dumps({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": rules})
        )
        etcd_line = (
            f"etcd --data-dir etcd --listen-client-urls http://127.0.0.1:{etcd}"
            f" --advertise-client-urls http://127.0.0.1:{etcd} --listen-peer-urls http://127.0.0.1:{peer}"
        )
        server_line = (
            f"kube-apiserver --etcd-servers http://127.0.0.1:{etcd} --bind-address 127.0.0.1 --secure-port {self.port}"
            " --advertise-address 127.0.0.1 --endpoint-reconciler-type none --service-cluster-ip-range 10.0.0.0/24"
            " --tls-cert-file cert --tls-private-key-file key --token-auth-file tokens --authorization-mode RBAC"
            " --service-account-key-file key --service-account-signing-key-file key --service-account-issuer bench"
            " --disable-admission-plugins ServiceAccount --audit-policy-file audit.yaml --audit-log-path audit.log"
        )
        for line in [etcd_line, server_line]:
            cleanup.callback(start(line.split(), folder, cleanup).kill)
        wait_until(self.is_ready, every=0.5)

    def run(self, line: str) -> str:
        ran = subprocess.run(line.split(), cwd=self.folder, capture_output=True, text=True, check=False)
        if ran.returncode:
            sys.exit(f"{line}: {ran.stderr}")
        return ran.stdout

    def kubeconfig(self, token: str) -> str:
        server = {"server": f"https://127.0.0.1:{self.port}", "certificate-authority": str(self.folder / "cert")}
        return json.dumps(
            {
                "apiVersion": "v1",
                "kind": "Config",
                "current-context": "c",
                "clusters": [{"name": "c", "cluster": server}],
                "contexts": [{"name": "c", "context": {"cluster": "c", "user": "c"}}],
                "users": [{"name": "c", "user": {"token": token}}],
            }
        )

    def call(self, method: str, path: str, body: Json | None = None) -> Json:
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": kind}
        with closing(http.client.HTTPSConnection("127.0.0.1", self.port, context=self.tls, timeout=60)) as connection:
            connection.request(method, path, json.dumps(body) if body else None, headers)
            response = connection.getresponse()
            answer: Json = json.load(response)
        if response.status >= 300:
            raise OSError(f"{method} {path}: {answer['message']}")
        return answer

    def is_ready(self) -> bool:
        try:
            self.call("GET", DEFAULT)
            self.call("GET", "/apis/rbac.authorization.k8s.io/v1/clusterroles/system:discovery")
        except OSError:
            return False
        return True

    def audit_log(self) -> list[Json]:
        # The last line may be half written.
        return [json.loads(line) for line in (self.folder / "audit.log").read_text().split("\n")[:-1]]


def start(command: Command, folder: Path, cleanup: ExitStack) -> subprocess.Popen[bytes]:
    """The caller sees to its signal, and `cleanup` then waits for it."""
    with (folder / f"{Path(command[0]).name}.log").open("w") as log:
        process = subprocess.Popen(command, cwd=folder, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
    return cleanup.enter_context(process)


def start_agents(cluster: Cluster, dacapo: Path, nodes: list[str]) -> None:
    """The agents have the chart's config and role, with every feature on."""
    policy = (REPO / "config/examples/descheduler-policy.yaml").read_text()
    values = {
        "failover": True,
        "eviction": {"policy": policy.replace("podRestartThreshold: 5", "podRestartThreshold: 2"), "dryRun": False},
        "singletonLeases": [SINGLETON],
        "config": f"process.one = {{ command = 'sleep 3600', singleton.lease = '{SINGLETON}' }}",
    }
    (cluster.folder / "values.json").write_text(json.dumps(values))
    (cluster.folder / "chart").symlink_to(REPO / "packaging/helm/dacapo")
    manifests = cluster.run("helm template dacapo ./chart -n kube-system --kube-version 1.34.0 -f values.json")
    (cluster.folder / "chart.yaml").write_text(manifests)
    cluster.run("kubectl --kubeconfig admin.yaml --cache-dir cache apply -f chart.yaml")
    files = cluster.call("GET", "/api/v1/namespaces/kube-system/configmaps/dacapo")["data"]
    token = cluster.call("POST", "/api/v1/namespaces/kube-system/serviceaccounts/dacapo/token", {"spec": {}})
    files["agent.yaml"] = cluster.kubeconfig(token["status"]["token"])
    for node in nodes:
        folder = cluster.folder / node
        folder.mkdir()
        for name, text in files.items():
            (folder / name).write_text(text)
        own_keys = f"[kubernetes]\nkubeconfig = 'agent.yaml'\nnode = '{node}'"
        config = files["dacapo.toml"].replace('":9757"', '"127.0.0.1:0"').replace("[kubernetes]", own_keys)
        (folder / "dacapo.toml").write_text(config)
        command: Command = [dacapo, "--state-dir", folder / "state", "daemon", "--config", "dacapo.toml"]
        cluster.cleanup.callback(start(command, folder, cluster.cleanup).terminate)
    for node in nodes:
        wait_until(partial(is_watching, cluster.folder / node / f"{dacapo.name}.log"), every=0.2, patience=60)


def is_watching(log: Path) -> bool:
    text = log.read_text()
    if text.startswith("error"):
        sys.exit(text)
    return "Watching the pods" in text


def add_pod(cluster: Cluster, node: str, index: int) -> Json:
    """Every pod has a liveness probe, because only then does an agent need its Events."""
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": f"app{index}", "uid": f"app{index}"}
    container = {"name": "app", "image": "app", "livenessProbe": {"exec": {"command": ["true"]}}}
    metadata = {"name": f"app{index}-{node}", "ownerReferences": [owner]}
    pod = cluster.call(
        "POST", f"{DEFAULT}/pods", {"metadata": metadata, "spec": {"nodeName": node, "containers": [container]}}
    )
    set_status(cluster, pod, 0, {"running": {}}, {})
    return pod


def set_status(cluster: Cluster, pod: Json, restarts: int, state: Json, last_state: Json) -> None:
    container = {"name": "app", "image": "app", "imageID": "", "ready": False, "restartCount": restarts}
    status = {"phase": "Running", "containerStatuses": [container | {"state": state, "lastState": last_state}]}
    cluster.call("PATCH", f"{DEFAULT}/pods/{pod['metadata']['name']}/status", {"status": status})


def add_event(cluster: Cluster, pod: Json, reason: str, message: str, at: str) -> None:
    about = {key: pod["metadata"][key] for key in ["namespace", "name", "uid"]}
    event = {
        "metadata": {"generateName": "kubelet-"},
        "involvedObject": about | {"kind": "Pod", "fieldPath": "spec.containers{app}"},
        "source": {"component": "kubelet"},
        "type": "Normal",
        "reason": reason,
        "message": message,
        "lastTimestamp": at,
    }
    cluster.call("POST", f"{DEFAULT}/events", event)


def now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def crash(cluster: Cluster, restarts: int, pod: Json) -> None:
    """Writes what a kubelet does at a restart. `app0` is killed by its probe and exits 0, and any other exits 1."""
    at, is_killed = now(), pod["metadata"]["name"].startswith("app0-")
    if is_killed:
        add_event(cluster, pod, "Killing", "Container app failed liveness probe, will be restarted", at)
    ended = {"terminated": {"exitCode": 0 if is_killed else 1, "startedAt": at, "finishedAt": at}}
    set_status(cluster, pod, restarts, ended, {})
    set_status(cluster, pod, restarts, {"waiting": {"reason": "CrashLoopBackOff"}}, ended)
    add_event(cluster, pod, "Started", "Started container app", at)
    set_status(cluster, pod, restarts + 1, {"running": {}}, ended)


def storm(cluster: Cluster, pods: list[Json]) -> None:
    began = time.monotonic()
    with ThreadPoolExecutor(4) as pool:
        for restarts, second in enumerate(RESTART_SECONDS):
            time.sleep(max(0, began + second - time.monotonic()))
            list(pool.map(partial(crash, cluster, restarts), pods))
    time.sleep(max(2, began + PHASE_SECONDS - time.monotonic()))


def silence_holder(cluster: Cluster) -> None:
    """Gives the singleton's Lease to a holder that never renews it, and waits for a takeover."""
    path = f"{LEASES.format('kube-system')}/{SINGLETON}"
    cluster.call("PATCH", path, {"spec": {"holderIdentity": "dead"}})
    wait_until(lambda: cluster.call("GET", path)["spec"]["holderIdentity"] != "dead", every=0.5)
    time.sleep(2)


def power_off(cluster: Cluster) -> None:
    """Writes what `announce-shutdown` does, for a node that has no agent, and waits for its taint."""
    lease = {"metadata": {"name": "off"}, "spec": {"leaseDurationSeconds": 40}}
    cluster.call("POST", LEASES.format("kube-node-lease"), lease)
    marks = {"dacapo/shutdown-boot-id": "boot", "dacapo/shutdown-source": "host", "dacapo/shutdown-time": now()}
    metadata = {"name": "off", "labels": {"dacapo/shutdown": "true"}, "annotations": marks}
    cluster.call("POST", "/api/v1/nodes", {"metadata": metadata, "status": {"nodeInfo": {"bootID": "boot"}}})
    wait_until(lambda: "out-of-service" in str(cluster.call("GET", "/api/v1/nodes/off")["spec"]), every=0.5)
    time.sleep(5)


@dataclass
class Phase:
    """Each key is a verb and a resource. The watches are those that are open at the end."""

    seconds: float
    requests: Counter[tuple[str, str]]
    watches: Counter[tuple[str, str]]
    peak_rate: float

    @staticmethod
    def of(cluster: Cluster, action: Callable[[], None]) -> "Phase":
        first_entry, began = len(cluster.audit_log()), time.monotonic()
        action()
        seconds, log = time.monotonic() - began, cluster.audit_log()
        requests = list(filter(is_first_of_request, log[first_entry:]))
        times = [datetime.fromisoformat(entry["requestReceivedTimestamp"]).timestamp() for entry in requests]
        peak = max((sum(start <= at < start + PEAK_SECONDS for at in times) for start in times), default=0)
        ended = {entry["auditID"] for entry in log if entry["stage"] == "ResponseComplete"}
        watches = Counter(kind_of(entry) for entry in log if entry["auditID"] not in ended)
        return Phase(seconds, Counter(map(kind_of, requests)), watches, peak / PEAK_SECONDS)

    def rates(self, scale: float) -> list[float]:
        """Returns the mean and the peak. A singleton has one holder at any scale, which reads before each update."""
        of_holder = 2 * self.requests["update", f"leases {SINGLETON}"] / self.seconds
        mean = self.requests.total() / self.seconds
        return [of_holder + scale * (rate - of_holder) for rate in (mean, self.peak_rate)]


def is_first_of_request(entry: Json) -> bool:
    return bool(entry["stage"] == ("ResponseStarted" if entry["verb"] == "watch" else "ResponseComplete"))


def kind_of(entry: Json) -> tuple[str, str]:
    target = entry["objectRef"]
    resource = "/".join(target[part] for part in ["resource", "subresource"] if part in target)
    return entry["verb"], f"leases {target.get('name', '')}" if resource == "leases" else resource


def check_counts(cluster: Cluster, dacapo: Path, nodes: list[str]) -> None:
    """Figures are worth nothing if the agents did not do their work."""
    refused = {kind_of(entry) for entry in cluster.audit_log() if entry["responseStatus"]["code"] in (401, 403)}
    if refused:
        sys.exit(f"the agents were refused {sorted(refused)}")
    for node in nodes:
        command: Command = [dacapo, "--state-dir", cluster.folder / node / "state", "node", "pods", "--json"]
        crashes = sum(row["restarts"]["crash"] for row in json.loads(subprocess.check_output(command)))
        if crashes != CRASHING_ON_A_NODE * len(RESTART_SECONDS):
            sys.exit(f"the agent of {node} has counted {crashes} crashes")


def measure(cluster: Cluster, dacapo: Path, count: int) -> dict[str, Phase]:
    nodes = [f"n{index}" for index in range(count)]
    for node in nodes:
        cluster.call("POST", "/api/v1/nodes", {"metadata": {"name": node}})
    pods = [add_pod(cluster, node, index) for index in range(PODS_ON_A_NODE) for node in nodes]
    start_agents(cluster, dacapo, nodes)
    # The last agents have yet to find that they are standbys.
    time.sleep(5)
    actions: dict[str, Callable[[], None]] = {
        "Idle": partial(time.sleep, PHASE_SECONDS),
        "Takeover": partial(silence_holder, cluster),
        "Node off": partial(power_off, cluster),
        "Storm": partial(storm, cluster, pods[: CRASHING_ON_A_NODE * count]),
    }
    phases = {name: Phase.of(cluster, action) for name, action in actions.items()}
    check_counts(cluster, dacapo, nodes)
    return phases


def row(*cells: object) -> str:
    return f"| {' | '.join(map(str, cells))} |"


def head(*cells: str) -> str:
    return f"\n{row(*cells)}\n|{'---|' * len(cells)}"


def tables(phases: dict[str, Phase], count: int) -> Iterator[str]:
    yield head(f"Requests from {count} agents", *(f"{name}, {phase.seconds:.0f} s" for name, phase in phases.items()))
    for kind in sorted({kind for phase in phases.values() for kind in phase.requests}, key=lambda kind: kind[::-1]):
        yield row(f"`{' '.join(kind)}`", *(phase.requests[kind] for phase in phases.values()))

    scales = [nodes / count for nodes in (count, 500, 5000)]
    sizes = [f"{count} nodes, measured", "500, extrapolated", "5,000, extrapolated"]
    yield head(f"Requests a second: mean (busiest {PEAK_SECONDS} s)", *sizes)
    for name, phase in phases.items():
        yield row(name, *("{:,.1f} ({:,.1f})".format(*phase.rates(scale)) for scale in scales))
    yield head("Open watches", *sizes)
    for name, phase in phases.items():
        yield row(name, *(f"{phase.watches.total() * scale:,.0f}" for scale in scales))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dacapo", type=Path, help="the binary; a debug build will do")
    parser.add_argument("--agents", type=int, default=50, help="how many to start (default: 50)")
    args = parser.parse_args()
    if not 2 <= args.agents <= 500:
        parser.error("--agents must be from 2 to 500")
    # .ci/run installs the Kubernetes programs there.
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    os.environ["PATH"] += f"{os.pathsep}{cache / 'dacapo-kube/bin'}"
    dacapo = args.dacapo.resolve()
    if missing := [tool for tool in [str(dacapo), *TOOLS] if not shutil.which(tool)]:
        sys.exit(f"cannot find {', '.join(missing)}")
    with tempfile.TemporaryDirectory(prefix="dacapo-bench-") as folder, ExitStack() as cleanup:
        phases = measure(Cluster(Path(folder), cleanup), dacapo, args.agents)
    print(*tables(phases, args.agents), sep="\n")


if __name__ == "__main__":
    main()
