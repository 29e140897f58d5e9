"""The work that dacapo and its peers all do. Each function returns its figures by name."""

import time
from pathlib import Path

from peers import Peer
from rig import Rig, cpu, pss_mib, supervisors, wait_until

Figures = dict[str, float]
FLOOD_LINES = 2_000_000


def clean_loop(rig: Rig, peer: Peer) -> Figures:
    board = rig.board()
    with peer(rig, [rig.work, "run", board.path, "0"], 1):
        wait_until(lambda: board.starts() >= 2)
        starts, began = board.starts(), board.last_start()
        time.sleep(1)
        wait_until(lambda: board.starts() > starts)
        rate = (board.starts() - starts) / (board.last_start() - began)
        return {"clean loop, runs/s": rate, "exit to next main, ms": board.median_gap() * 1e3}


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
            "memory with 1,000, MiB": pss_mib(pids),
            "idle CPU, ms/s": (after[0] - before[0]) * 1e3 / 5,
            "idle wake-ups/s": (after[1] - before[1]) / 5,
        }


def single(rig: Rig, peer: Peer) -> Figures:
    board = rig.board()
    with peer(rig, [rig.work, "idle", board.path], 1) as pid:
        wait_until(board.starts)
        time.sleep(3)
        return {"memory with one, MiB": pss_mib(supervisors(pid))}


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
    return {"log lines, MB/s": FLOOD_LINES * 100 / 1e6 / seconds, "log lines lost": FLOOD_LINES - kept}
