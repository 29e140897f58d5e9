#!/usr/bin/env python3
"""Records which functions a daemon and `run` execute, and writes packaging/function-order.ld, which puts them together.

The kernel maps 64 KiB of a program around each page that is touched, so scattered functions keep most of it resident.
This needs root and x86-64. A list that is out of date costs only memory.
"""

import ctypes
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from peers import toml
from rig import Command, Rig, fetch, free_port, wait_until

REPO = Path(__file__).resolve().parent.parent
HASH_LENGTH = len("0123456789abcdefE")

PTRACE_TRACEME, PTRACE_PEEKUSER, PTRACE_POKEUSER, PTRACE_CONT, PTRACE_DETACH, PTRACE_SETOPTIONS = 0, 3, 6, 7, 17, 0x4200
# Forks, vforks, clones and execs are reported.
FOLLOW_ALL = 2 | 4 | 8 | 16
EVENT_EXEC = 4
WAIT_FOR_THREADS, ONLY_OWN_CHILDREN = 0x40000000, 0x20000000
INSTRUCTION_POINTER = 16 * 8
BREAKPOINT = b"\xcc"

libc = ctypes.CDLL(None)
libc.ptrace.restype, libc.ptrace.argtypes = ctypes.c_long, [ctypes.c_long] * 4


def functions(binary: Path) -> dict[int, list[str]]:
    """Returns the names at each address, since the compiler merges functions that are alike."""
    found: dict[int, list[str]] = {}
    for row in map(str.split, subprocess.check_output(["nm", "--print-size", binary], text=True).splitlines()):
        if len(row) == 4 and row[2] in "tTW":
            found.setdefault(int(row[0], 16), []).append(row[3].split(".llvm.")[0])
    return found


def trace(command: Command, folder: Path, use: Callable[[int], None]) -> set[int]:
    """Runs a command with a breakpoint on each function, each of which is removed at its first hit."""
    pid = os.fork()
    if pid == 0:
        os.chdir(folder)
        libc.ptrace(PTRACE_TRACEME, 0, 0, 0)
        os.execv(command[0], [str(word) for word in command])
    os.waitpid(pid, 0)
    libc.ptrace(PTRACE_SETOPTIONS, pid, 0, FOLLOW_ALL)
    is_relocated = Path(command[0]).read_bytes()[16] == 3
    base = int(Path(f"/proc/{pid}/maps").read_text().split("-")[0], 16) if is_relocated else 0
    with open(f"/proc/{pid}/mem", "r+b", buffering=0) as memory:
        first_bytes = {base + at: os.pread(memory.fileno(), 1, base + at) for at in functions(Path(command[0]))}
        for address in first_bytes:
            os.pwrite(memory.fileno(), BREAKPOINT, address)
    libc.ptrace(PTRACE_CONT, pid, 0, 0)

    is_recording = threading.Event()
    is_recording.set()

    def use_and_end() -> None:
        try:
            use(pid)
        finally:
            is_recording.clear()
            os.kill(pid, signal.SIGTERM)

    threading.Thread(target=use_and_end).start()
    hit: set[int] = set()
    while True:
        try:
            # The commands that the other thread runs are left to it.
            thread, status = os.waitpid(-1, WAIT_FOR_THREADS | ONLY_OWN_CHILDREN)
        except ChildProcessError:
            return hit
        if not os.WIFSTOPPED(status):
            continue
        stopped_by, event = os.WSTOPSIG(status), status >> 16
        address = libc.ptrace(PTRACE_PEEKUSER, thread, INSTRUCTION_POINTER, 0) - 1
        if stopped_by == signal.SIGTRAP and not event and address in first_bytes:
            if is_recording.is_set():
                hit.add(address - base)
            with open(f"/proc/{thread}/mem", "r+b", buffering=0) as memory:
                os.pwrite(memory.fileno(), first_bytes[address], address)
            libc.ptrace(PTRACE_POKEUSER, thread, INSTRUCTION_POINTER, address)
        passed_on = 0 if stopped_by in (signal.SIGTRAP, signal.SIGSTOP) else stopped_by
        libc.ptrace(PTRACE_DETACH if event == EVENT_EXEC else PTRACE_CONT, thread, 0, passed_on)


def trace_daemon(rig: Rig) -> set[int]:
    """The daemon has what most have: servers, a loop, a crash, output, a probe, scrapes and `status`."""
    board, port = rig.board(), free_port()
    (rig.folder / "dacapo.toml").write_text(f"""
        daemon.listen = "127.0.0.1:{port}"
        [process.server]
        command = {toml([rig.work, "idle", board.path])}
        replicas = 300
        log.max_files = 2
        [process.probed]
        command = "sleep 100"
        env.NAME = "value"
        readiness = {{ http = "http://127.0.0.1:{port}/healthz", period = "1s" }}
        [process.loop]
        command = ["sh", "-c", "echo done; sleep 0.1"]
        loop.min_period = 0
        [process.crash]
        command = "false"
    """)

    def use(_: int) -> None:
        wait_until(lambda: board.starts() >= 300)
        for _ in range(12):
            time.sleep(1)
            rig.scrape()
            rig.ask("status")

    return trace([rig.dacapo, "daemon", "--config", "dacapo.toml", "--state-dir", "state"], rig.folder, use)


def trace_run(rig: Rig) -> set[int]:
    address = f"127.0.0.1:{free_port()}"
    flags = ["--backoff-limit", "0", "--set", "stop.grace=30s", "--listen", address]

    def use(_: int) -> None:
        for _ in range(3):
            time.sleep(2)
            fetch(f"http://{address}/metrics")

    return trace([rig.dacapo, "run", *flags, "--", "sleep", "0.5"], rig.folder, use)


def patterns(binary: Path, hit: set[int]) -> set[str]:
    """A Rust name ends in a hash that changes with the compiler, and is kept only where it tells instances apart."""
    names = functions(binary)
    instances = Counter(name[:-HASH_LENGTH] for at_address in names.values() for name in at_address)
    used = {name for address in hit for name in names[address] if not name.startswith("OUTLINED_")}
    return {
        f"{name[:-HASH_LENGTH]}*" if name.startswith("_ZN") and instances[name[:-HASH_LENGTH]] == 1 else name
        for name in used
    }


def main() -> None:
    if len(sys.argv) != 3:
        sys.exit("usage: function_order.py RELEASE_BINARY RUN_ONLY_BINARY, both with their symbols")
    whole, run_only = (Path(argument).resolve() for argument in sys.argv[1:])
    with tempfile.TemporaryDirectory(prefix="bench-") as top:
        work = Path(top, "work")
        subprocess.run(["cc", "-O2", "-static", "-o", work, REPO / "bench/work.c"], check=True)
        rig = Rig(whole, work, Path(top))
        used = patterns(whole, trace_daemon(rig) | trace_run(rig))
        used |= patterns(run_only, trace_run(Rig(run_only, work, Path(top))))
    lines = "".join(f".text.{pattern} .text.unlikely.{pattern}\n" for pattern in sorted(used))
    (REPO / "packaging/function-order.ld").write_text(
        "/* bench/function_order.py writes this file. */\n"
        f"SECTIONS {{ .text.used : {{ *(\n{lines}) }} }} INSERT BEFORE .text;\n"
    )


if __name__ == "__main__":
    main()
