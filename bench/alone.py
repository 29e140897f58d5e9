"""What is measured of dacapo alone: how it grows, and how it bears load."""

import json
import os
import shutil
import signal
import subprocess
import threading
import time
import urllib.request

from compare import Figures
from peers import daemon, line, toml
from rig import Rig, cpu, pss_mib, running, supervisors, wait_until


def scrape(rig: Rig) -> float:
    address, began = (rig.folder / "state/listen").read_text().strip(), time.monotonic()
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"http://{address}/metrics") as page:
        page.read()
    return time.monotonic() - began


def growth(rig: Rig, count: int) -> Figures:
    board = rig.board()
    command = toml([rig.work, "idle", board.path])
    began = time.monotonic()
    with daemon(rig, "".join(f"process.p{index}.command = {command}\n" for index in range(count))) as pid:
        wait_until(lambda: board.starts() >= count)
        times = {"start": board.last_start() - began}
        time.sleep(2)
        times |= {"reload": rig.ask("reload"), "status": rig.ask("status"), "scrape": scrape(rig)}
        times["upgrade"] = rig.ask("upgrade")
        time.sleep(1)
        os.kill(supervisors(pid)[1], signal.SIGKILL)
        times["a controller's return"] = rig.ask("status", "p0")
        assert board.starts() == count, "a workload was restarted"
    return {f"{name}, ms": seconds * 1e3 for name, seconds in times.items()}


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
            scrape(rig)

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


def containers(rig: Rig) -> Figures:
    board, root = rig.board(), rig.folder / "rootfs"
    root.mkdir()
    shutil.copy(rig.work, root)
    command = ["/work", "run", "/board", "0"]
    subprocess.run(["runc", "spec"], cwd=rig.folder, check=True)
    config = json.loads((rig.folder / "config.json").read_text())
    config["process"] |= {"terminal": False, "args": command}
    config["mounts"].append({"destination": "/board", "type": "bind", "source": str(board.path), "options": ["bind"]})
    config["linux"]["namespaces"] = [it for it in config["linux"]["namespaces"] if it["type"] != "network"]
    (rig.folder / "config.json").write_text(json.dumps(config))
    runc = line(["runc", "--root", "runc", "run", f"dacapo-bench-{os.getpid()}"])
    with running(["bash", "-c", f"trap exit TERM; while :; do {runc}; done"], rig.folder, gently=True):
        time.sleep(4)
    figures = {"container gap, bare runc, ms": board.median_gap() * 1e3}

    board = rig.board("second")
    settings = f"rootfs = 'rootfs'\nmounts = '{board.path}:/board'\nloop.min_period = 0"
    with daemon(rig, f"[process.work]\ncommand = {toml(command)}\n{settings}"):
        time.sleep(4)
    return figures | {"container gap, dacapo, ms": board.median_gap() * 1e3}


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
