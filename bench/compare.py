"""The work that dacapo and its peers all do. Each function returns its figures by name."""

import statistics
import subprocess
import time
from contextlib import nullcontext
from pathlib import Path

import peers
from peers import Peer
from rig import (
    LONG_ENOUGH,
    Board,
    Command,
    Rig,
    cpu,
    free_address,
    peak_memory,
    running,
    scrape,
    supervisors,
    tree,
    wait_until,
)

Figures = dict[str, float]
FLOOD_LINES = 2_000_000


def rate_of(board: Board) -> float:
    wait_until(lambda: board.starts() >= 2)
    starts, began = board.starts(), board.last_start()
    time.sleep(1)
    wait_until(lambda: board.starts() > starts)
    return (board.starts() - starts) / (board.last_start() - began)


def clean_loop(rig: Rig, peer: Peer) -> Figures:
    board = rig.board()
    with peer(rig, [rig.work, "run", board.path, "0"], 1):
        return {"clean loop, runs/s": rate_of(board), "exit to next main, ms": board.median_gap() * 1e3}


def loop_beside_busy_core(rig: Rig, peer: Peer) -> Figures:
    board = rig.board()
    with running(["sh", "-c", "while :; do :; done"], rig.folder), peer(rig, [rig.work, "run", board.path, "0"], 1):
        return {"the loop beside a busy core, runs/s": rate_of(board)}


def loop_beside_crowd(rig: Rig, peer: Peer) -> Figures:
    """dacapo supervises the 1,000 too. For any other loop they are only on the same machine."""
    board, others = rig.board(), rig.board("others")
    command: Command = [rig.work, "run", board.path, "0"]
    config = f"[process.idle]\ncommand = {peers.toml([rig.work, 'idle', others.path])}\nreplicas = 1000\n"
    if peer == peers.dacapo:
        config += f"[process.work]\ncommand = {peers.toml(command)}\nloop.min_period = 0"
    with peers.daemon(rig, config):
        wait_until(lambda: others.starts() >= 1000)
        time.sleep(2)
        with nullcontext() if peer == peers.dacapo else peer(rig, command, 1):
            return {"the loop beside 1,000 idle, runs/s": statistics.median(rate_of(board) for _ in range(3))}


def memory(rig: Rig, peer: Peer, pids: list[int], label: str) -> Figures:
    """The others are left idle. dacapo answers `status` and a scrape each second."""
    in_use = peer == peers.dacapo

    def use() -> None:
        if in_use:
            rig.ask("status")
            rig.scrape()

    peak, anonymous = peak_memory(pids, use, LONG_ENOUGH if in_use else 1)
    return {f"peak PSS with {label}, MiB": peak, f"anonymous with {label}, MiB": anonymous}


def crowd(rig: Rig, peer: Peer) -> Figures:
    board = rig.board()
    prepared = peer(rig, [rig.work, "idle", board.path], 1000)
    began = time.monotonic()
    with prepared as pid:
        wait_until(lambda: board.starts() >= 1000)
        # dacapo notes, after ten seconds, that each has outlived its quarantine window.
        time.sleep(12)
        pids = supervisors(pid)
        before = cpu(pids)
        time.sleep(5)
        after = cpu(pids)
        return {
            "start 1,000, s": board.last_start() - began,
            "idle CPU, ms/s": (after[0] - before[0]) * 1e3 / 5,
            "idle wake-ups/s": (after[1] - before[1]) / 5,
        } | memory(rig, peer, pids, "1,000")


def start_only(rig: Rig, peer: Peer) -> Figures:
    board, began = rig.board(), time.monotonic()
    with peer(rig, [rig.work, "idle", board.path], 1000):
        wait_until(lambda: board.starts() >= 1000)
        return {"start 1,000, s": board.last_start() - began}


def run_only(rig: Rig, static: Path, flags: list[str], script: str) -> Figures:
    """It is installed as a pod's is. Its loop makes ten runs a second, and it is scraped each second."""
    copy, address = rig.folder / "dacapo", free_address()
    subprocess.run([static, "install", "--run-only", copy], check=True, stdout=subprocess.DEVNULL)
    (rig.folder / "scratch").mkdir()
    flags = [*flags, "--backoff-limit", "0", "--set", "loop.min_period=0", "--listen", address]
    with running([copy, "run", *flags, "--", "sh", "-c", f"{script}; exec sleep 0.1"], rig.folder, gently=True) as pid:
        time.sleep(1)
        peak, anonymous = peak_memory(tree(pid)[:2], lambda: scrape(address), LONG_ENOUGH)
    return {"on disk, MB": copy.stat().st_size / 1e6, "peak PSS, MiB": peak, "anonymous, MiB": anonymous}


def single(rig: Rig, peer: Peer) -> Figures:
    board = rig.board()
    with peer(rig, [rig.work, "idle", board.path], 1) as pid:
        wait_until(board.starts)
        time.sleep(3)
        return memory(rig, peer, supervisors(pid), "one")


def has_ended(log: Path) -> bool:
    try:
        with log.open("rb") as file:
            file.seek(-4, 2)
            return file.read() == b"END\n"
    except OSError:
        return False


def flood(rig: Rig, peer: Peer) -> Figures:
    board = rig.board()
    places = ["current", "state/logs/work:0/current.log", "services/0/log/current", "services/0/log/out/current"]
    with peer(rig, [rig.work, "flood", board.path, str(FLOOD_LINES)], 1):
        wait_until(lambda: any(has_ended(rig.folder / place) for place in places), every=0.005)
        seconds = time.monotonic() - board.last_start()
    files = [path for path in rig.folder.rglob("*") if path.name.startswith(("current", "@"))]
    kept = sum(path.read_bytes().count(b"x" * 99 + b"\n") for path in files)
    assert kept == FLOOD_LINES, f"{peer.__name__} has lost {FLOOD_LINES - kept} lines"
    return {"log lines, MB/s": FLOOD_LINES * 100 / 1e6 / seconds}
