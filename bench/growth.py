"""How the daemon's CPU time grows with the number of processes."""

import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from compare import Figures
from peers import daemon, toml
from rig import Rig, supervisors, wait_until

# Each shape is given a number, a command that stays and one that ends, and returns the config of two processes.
Shape = Callable[[int, str, str], str]


def plain(index: int, stays: str, _: str) -> str:
    return f"process.a{index}.command = {stays}\nprocess.b{index}.command = {stays}\n"


def after(index: int, stays: str, _: str) -> str:
    """Half of them wait for the very first, and each of the others for one of those."""
    first = f"process.a{index}.after.a0 = 'started'\n" if index else ""
    return f"{plain(index, stays, _)}{first}process.b{index}.after.a{index} = 'started'\n"


def pods(index: int, stays: str, _: str) -> str:
    return f"{plain(index, stays, _)}pod.p{index} = {{ sidecars = ['a{index}'], main = ['b{index}'] }}\n"


def jobs(index: int, _: str, ends: str) -> str:
    return "".join(f"process.{name}{index} = {{ command = {ends}, restart = 'OnFailure' }}\n" for name in "ab")


def cpu_seconds(pid: int) -> float:
    """This clock counts threads that have ended too, and can be read until the process is reaped."""
    return time.clock_gettime(~pid << 3 | 2)


def has_exited(pid: int) -> bool:
    return Path(f"/proc/{pid}/stat").read_text().rsplit(") ", 1)[1].startswith("Z")


def growth(rig: Rig, shape: Shape, count: int) -> Figures:
    """Only the keeper and the controller count, and not their children."""
    board = rig.board()
    stays, ends = toml([rig.work, "idle", board.path]), toml([rig.work, "run", board.path, "0"])
    config = "".join(shape(index, stays, ends) for index in range(count // 2))
    with daemon(rig, config) as pid:
        wait_until(lambda: board.starts() >= count)
        time.sleep(2)
        pids = supervisors(pid)
        used = {"start": sum(map(cpu_seconds, pids))}

        def measure(name: str, work: Callable[[], object]) -> None:
            before = sum(map(cpu_seconds, pids))
            work()
            used[name] = sum(map(cpu_seconds, pids)) - before

        # The first scrape stores the CPU time of every start.
        rig.scrape()
        measure("reload", lambda: rig.ask("reload"))
        measure("scrape", rig.scrape)
        assert board.starts() == count, "a workload was restarted"
        used["shutdown"] = cpu_of_shutdown(*pids)
    return {f"{shape.__name__}: {name}, ms": seconds * 1e3 for name, seconds in used.items()}


def cpu_of_shutdown(keeper: int, controller: int) -> float:
    """The keeper reaps the controller, so that is read until it is gone."""
    of_controller = cpu_seconds(controller)
    before = cpu_seconds(keeper) + of_controller
    os.kill(keeper, signal.SIGTERM)
    while not has_exited(keeper):
        with suppress(OSError):
            of_controller = cpu_seconds(controller)
        time.sleep(0.001)
    return cpu_seconds(keeper) + of_controller - before
