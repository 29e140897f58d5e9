"""A container's restart gap. Each supervisor has network and mount namespaces of its own."""

import json
import os
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path

from compare import Figures
from peers import Running, configure, line, toml
from rig import Board, Rig, running, wait_until

COMMAND = ["/work", "run", "/board", "0"]
Peer = Callable[[Rig, Board, str], Running]


def isolated(rig: Rig, script: str) -> Running:
    setup = "ip link set lo up && mount -t tmpfs tmpfs /run && mount -t tmpfs tmpfs /var/lib || exit"
    return running(["unshare", "--net", "--mount", "bash", "-c", f"{setup}\n{script}"], rig.folder, gently=True)


def dacapo(rig: Rig, board: Board, network: str, seccomp: str = "unconfined") -> Running:
    config = (
        f"[process.work]\ncommand = {toml(COMMAND)}\nrootfs = 'rootfs'\n"
        f"mounts = '{board.path}:/board'\nnetwork = '{network}'\nloop.min_period = 0\nseccomp = '{seccomp}'"
    )
    return isolated(rig, line(["exec", *configure(rig, config)]))


def with_seccomp(rig: Rig, board: Board, network: str) -> Running:
    """podman has such a filter, and the bare loop has none."""
    return dacapo(rig, board, network, "default")


def runc(rig: Rig, board: Board, _: str) -> Running:
    subprocess.run(["runc", "spec"], cwd=rig.folder, check=True)
    config = json.loads((rig.folder / "config.json").read_text())
    config["process"] |= {"terminal": False, "args": COMMAND}
    config["mounts"].append({"destination": "/board", "type": "bind", "source": str(board.path), "options": ["bind"]})
    config["linux"]["namespaces"] = [it for it in config["linux"]["namespaces"] if it["type"] != "network"]
    (rig.folder / "config.json").write_text(json.dumps(config))
    return isolated(rig, f"trap exit TERM; while :; do runc run dacapo-bench-{os.getpid()}; done")


def podman(rig: Rig, board: Board, network: str) -> Running:
    """It uses runc too. It makes its cgroups from the top, so it is shown ours as the top."""
    own = [row.split(":")[1:] for row in Path("/proc/self/cgroup").read_text().splitlines()]
    trees = [(Path("/sys/fs/cgroup", name.removeprefix("name=")), path) for name, path in own if path != "/"]
    binds = "".join(f"mount --bind {tree}{path} {tree} || exit\n" for tree, path in trees)
    parent = f"/dacapo-bench-{os.getpid()}"
    program = "podman --runtime runc --storage-driver vfs --cgroup-manager cgroupfs --events-backend none"
    flags = f"--network {'host' if network == 'host' else 'bridge'} --cgroup-parent {parent} -v {board.path}:/board"
    limits = "--ulimit nofile=1024:1024 --ulimit nproc=1024:1024"
    clear_up = f"{program} rm -f -t 0 work; sleep 1; find /sys/fs/cgroup{{,/*}}{parent} -type d -delete"
    script = f"""trap '{clear_up}; exit' TERM
        {program} run -d --name work --restart always {flags} {limits} --rootfs $PWD/rootfs {line(COMMAND)}
        while :; do sleep 0.5; done"""
    return isolated(rig, binds + line(["exec", "unshare", "--cgroup", "bash", "-c", script]))


def gap(rig: Rig, peer: Peer, network: str) -> Figures:
    board, root = rig.board(), rig.folder / "rootfs"
    root.mkdir()
    shutil.copy(rig.work, root)
    with peer(rig, board, network):
        wait_until(lambda: board.starts() > 100, patience=60)
        return {f"gap on the {network} network, ms": board.median_gap() * 1e3}


COMPARED: list[tuple[Peer, str]] = [
    (dacapo, "host"),
    (with_seccomp, "host"),
    (runc, "host"),
    (podman, "host"),
    (dacapo, "private"),
    (with_seccomp, "private"),
    (podman, "private"),
]
