"""What every measurement needs: a folder, the workloads' board, and the processes that were started."""

import mmap
import os
import signal
import socket
import statistics
import struct
import subprocess
import time
import urllib.request
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

REPO = Path(__file__).resolve().parent.parent
GAPS = 4096
# Within this many seconds a daemon has done all that it does once a minute.
LONG_ENOUGH = 65
Command = Sequence[str | Path]


@dataclass
class Rig:
    dacapo: Path
    work: Path
    folder: Path

    def board(self, name: str = "board") -> "Board":
        return Board(self.folder / name)

    def scrape(self) -> None:
        scrape((self.folder / "state/listen").read_text().strip())

    def ask(self, *words: str) -> float:
        """Runs a dacapo command, and returns how long it took."""
        began = time.monotonic()
        command: Command = [self.dacapo, "--state-dir", self.folder / "state", *words]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return time.monotonic() - began


class Board:
    """The other end of `struct board` in work.c. Times are in seconds."""

    def __init__(self, path: Path) -> None:
        self.path = path
        path.write_bytes(bytes(8 * (3 + GAPS)))
        with path.open("r+b") as file:
            self.memory = mmap.mmap(file.fileno(), 0)

    def starts(self) -> int:
        return int(struct.unpack_from("q", self.memory)[0])

    def last_start(self) -> float:
        return int(struct.unpack_from("q", self.memory, 8)[0]) / 1e9

    def median_gap(self) -> float:
        gaps = struct.unpack_from(f"{GAPS}q", self.memory, 24)
        return float(statistics.median(gap for gap in gaps if gap)) / 1e9


def build_work(folder: Path) -> Path:
    subprocess.run(["cc", "-O2", "-static", "-o", folder / "work", Path(__file__).with_name("work.c")], check=True)
    return folder / "work"


def scrape(address: str) -> None:
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"http://{address}/metrics") as page:
        page.read()


def free_ports(count: int) -> list[int]:
    with ExitStack() as sockets:
        return [sockets.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def free_address() -> str:
    return f"127.0.0.1:{free_ports(1)[0]}"


def wait_until(is_so: Callable[[], object], every: float = 0.02, patience: float = 180) -> None:
    give_up = time.monotonic() + patience
    while not is_so():
        if time.monotonic() > give_up:
            raise TimeoutError("a measurement did not finish")
        time.sleep(every)


def tree(pid: int) -> list[int]:
    """A process and its descendants, parents first."""
    found = [pid]
    for parent in found:
        with suppress(OSError):
            found.extend(int(child) for child in Path(f"/proc/{parent}/task/{parent}/children").read_text().split())
    return found


def supervisors(pid: int) -> list[int]:
    """The processes of a supervisor itself."""
    found = []
    for member in tree(pid):
        with suppress(OSError):
            name = Path(f"/proc/{member}/comm").read_text()
            # A workload has the keeper's name until its exec.
            if member == pid or name not in ("work\n", "dacapo\n"):
                found.append(member)
    return found


def pss_mib(pids: list[int], field: str = "Pss:") -> float:
    return sum(int(Path(f"/proc/{pid}/smaps_rollup").read_text().split(field)[1].split()[0]) for pid in pids) / 1024


def peak_memory(pids: list[int], use: Callable[[], object], seconds: int) -> tuple[float, float]:
    """Returns the highest PSS and its anonymous part, in MiB, while `use` is called each second."""
    peak = anonymous = 0.0
    with ThreadPoolExecutor(1) as pool:
        for _ in range(seconds):
            used, until = pool.submit(use), time.monotonic() + 1
            while time.monotonic() < until:
                peak, anonymous = max(peak, pss_mib(pids)), max(anonymous, pss_mib(pids, "Pss_Anon:"))
                time.sleep(0.002)
            used.result()
    return peak, anonymous


def cpu(pids: list[int]) -> tuple[float, int]:
    """The seconds that all their threads have run for, and how often they have woken."""
    threads = [thread for pid in pids for thread in Path(f"/proc/{pid}/task").iterdir()]
    rows = [(thread / "schedstat").read_text().split() for thread in threads]
    return sum(int(row[0]) for row in rows) / 1e9, sum(int(row[2]) for row in rows)


@contextmanager
def running(command: Command, folder: Path, *, gently: bool = False) -> Iterator[int]:
    """With `gently` it is left to stop its own children. Otherwise its whole tree is killed."""
    environment = {"PATH": os.environ["PATH"], "TMPDIR": str(folder)}
    null = subprocess.DEVNULL
    with subprocess.Popen(command, cwd=folder, env=environment, stdin=null, stdout=null, stderr=null) as process:
        try:
            yield process.pid
        finally:
            if gently:
                process.terminate()
            else:
                kill_tree(process.pid)


def kill_tree(root: int) -> None:
    # All are stopped first, so that none starts another.
    stopped: set[int] = set()
    while new := [pid for pid in tree(root) if pid not in stopped]:
        for pid in new:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGSTOP)
        stopped.update(new)
    for pid in stopped:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
