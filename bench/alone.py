"""What is measured of dacapo alone: how it bears load."""

import os
import threading
import time

from compare import Figures
from peers import daemon, toml
from rig import Rig, cpu, pss_mib, supervisors, wait_until


def storm(rig: Rig) -> Figures:
    """1,000 that crash at once, under the default settings."""
    board = rig.board()
    with daemon(rig, f"[process.work]\ncommand = {toml([rig.work, 'run', board.path, '1'])}\nreplicas = 1000") as pid:
        wait_until(board.starts, every=0.002)
        waits, until = [], time.monotonic() + 8
        while time.monotonic() < until:
            waits.append(rig.ask("status"))
            time.sleep(0.05)
        pids = supervisors(pid)
        before, _ = cpu(pids)
        time.sleep(15)
        share = (cpu(pids)[0] - before) / 15
    return {"1,000 crash: slowest status, ms": max(waits) * 1e3, "1,000 crash: CPU in back-off, %": share * 100}


def gap(rig: Rig, label: str, code: int = 0, beside: str = "", *, scraped: bool = False) -> Figures:
    board, is_over = rig.board(), threading.Event()
    config = "daemon.restart_budget.per_second = 0\n"
    config += f"[process.work]\ncommand = {toml([rig.work, 'run', board.path, str(code)])}\n"

    def keep_scraping() -> None:
        while scraped and not is_over.is_set():
            rig.scrape()

    with daemon(rig, config + "loop.min_period = 0\nbackoff.max = 0\nflap.crashes = 0\n" + beside):
        wait_until(board.starts)
        scraper = threading.Thread(target=keep_scraping)
        scraper.start()
        time.sleep(3)
        is_over.set()
        scraper.join()
        return {f"gap {label}, ms": board.median_gap() * 1e3}


def gap_after_crash(rig: Rig) -> Figures:
    return gap(rig, "after a crash", code=1)


def gap_beside_flood(rig: Rig) -> Figures:
    command = toml([rig.work, "flood", rig.board("other").path, str(10**12)])
    return gap(rig, "beside a log flood", beside=f"[process.flood]\ncommand = {command}")


def gap_beside_scrapes(rig: Rig) -> Figures:
    return gap(rig, "beside constant scraping", scraped=True)


def million(rig: Rig) -> Figures:
    board = rig.board()
    figures: Figures = {}
    command = toml([rig.work, "run", board.path, "0"])
    with daemon(rig, f"[process.work]\ncommand = {command}\nreplicas = 4\nloop.min_period = 0") as pid:
        wait_until(board.starts)
        pids = supervisors(pid)
        for runs in (100_000, 1_000_000):
            while board.starts() < runs:
                time.sleep(1)
            state = sum(path.stat().st_size for path in (rig.folder / "state").glob("state.db*"))
            figures[f"after {runs:,} runs: memory, MiB"] = pss_mib(pids)
            figures[f"after {runs:,} runs: descriptors"] = sum(len(os.listdir(f"/proc/{pid}/fd")) for pid in pids)
            figures[f"after {runs:,} runs: state, KiB"] = state / 1024
    return figures
