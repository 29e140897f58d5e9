#!/usr/bin/env python3
"""Records which functions a daemon and `run` execute, and writes packaging/function-order.ld, which puts them together.

The kernel maps 64 KiB of a program around each page that is touched, so scattered functions keep most of it resident.
This needs root and x86-64. A list that is out of date costs only memory.
"""

import ctypes
import os
import re
import signal
import subprocess
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from peers import toml
from rig import LONG_ENOUGH, REPO, Rig, build_work, free_address, scrape, wait_until

RUST_NAME = re.compile(r"(.*17h)([0-9a-f]{16})E.*")
# These two are rows of the linker's map. The symbols of a section follow it.
SECTION = re.compile(r" *(\w+) +\w+ +[1-9a-f]\w* +\d+ +(\S+):\((\S+)\)")
SYMBOL = re.compile(r" *(\w+) +\w+ +[1-9a-f]\w* +1 {17}\w+")
OBJECT_OF_LIBC = re.compile(r".*/libc\.a\((.*)\)")
# The linker is quick to pass over a section whose beginning differs.
KEPT_OF_AN_INSTANCE = 32

PTRACE_TRACEME, PTRACE_PEEKUSER, PTRACE_POKEUSER, PTRACE_CONT, PTRACE_DETACH, PTRACE_SETOPTIONS = 0, 3, 6, 7, 17, 0x4200
# Forks, vforks, clones and execs are reported.
FOLLOW_ALL = 2 | 4 | 8 | 16
EVENT_EXEC = 4
WAIT_FOR_THREADS, ONLY_OWN_CHILDREN = 0x40000000, 0x20000000
INSTRUCTION_POINTER = 16 * 8
BREAKPOINT = b"\xcc"

libc = ctypes.CDLL(None)
libc.ptrace.restype, libc.ptrace.argtypes = ctypes.c_long, [ctypes.c_long] * 4


@dataclass
class Build:
    binary: Path
    # By the address of each function, its section; or its object, for a static libc, which has no section for each.
    sections: dict[int, str]

    @staticmethod
    def of(script: str, binary: str, folder: Path) -> "Build":
        """`script` ends in a `cargo rustc` that takes more arguments for the compiler."""
        map_file = folder / f"{Path(binary).parent.name}.map"
        # If equal functions were folded, only one of their names would be seen.
        subprocess.run([*script.split(), f"-Clink-arg=-Wl,--icf=none,-Map={map_file}"], cwd=REPO, check=True)
        sections, of_libc = {}, None
        for row in map_file.read_text().splitlines():
            if section := SECTION.fullmatch(row):
                is_code = section[3].startswith(".text")
                of_libc = OBJECT_OF_LIBC.fullmatch(section[2]) if is_code else None
                if section[3].startswith(".text.") and not of_libc:
                    sections[int(section[1], 16)] = section[3]
            elif of_libc and (symbol := SYMBOL.fullmatch(row)):
                sections[int(symbol[1], 16)] = of_libc[1]
        return Build(REPO / os.environ.get("CARGO_TARGET_DIR", "target") / binary, sections)

    def patterns(self, addresses: set[int]) -> set[str]:
        """A Rust name's hash changes with the compiler, so it is kept only where it tells instances apart."""
        instances = Counter(RUST_NAME.sub(r"\1", section) for section in self.sections.values())

        def pattern(section: str) -> str:
            if not (name := RUST_NAME.fullmatch(section)):
                return re.sub(r"(?<=OUTLINED_FUNCTION_).*", "*", section)
            return f"{name[1]}*" if instances[name[1]] == 1 else f"{name[1][:KEPT_OF_AN_INSTANCE]}*{name[2][:8]}*"

        return {pattern(self.sections[address]) for address in addresses}


def trace(build: Build, arguments: list[str], folder: Path, use: Callable[[], None]) -> set[int]:
    """Runs a command with a breakpoint on each function, each of which is removed at its first hit."""
    pid = os.fork()
    if pid == 0:
        os.chdir(folder)
        libc.ptrace(PTRACE_TRACEME, 0, 0, 0)
        os.execv(build.binary, ["dacapo", *arguments])
    os.waitpid(pid, 0)
    libc.ptrace(PTRACE_SETOPTIONS, pid, 0, FOLLOW_ALL)
    is_relocated = build.binary.read_bytes()[16] == 3
    base = int(Path(f"/proc/{pid}/maps").read_text().split("-")[0], 16) if is_relocated else 0
    with open(f"/proc/{pid}/mem", "r+b", buffering=0) as memory:
        first_bytes = {base + at: os.pread(memory.fileno(), 1, base + at) for at in build.sections}
        for address in first_bytes:
            os.pwrite(memory.fileno(), BREAKPOINT, address)
    libc.ptrace(PTRACE_CONT, pid, 0, 0)

    is_recording = threading.Event()
    is_recording.set()

    def use_and_end() -> None:
        try:
            use()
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


def trace_daemon(build: Build, folder: Path, *, is_busy: bool) -> set[int]:
    """The daemon has servers, scrapes and `status`. A busy one also has a loop, a crash, output and a probe."""
    rig = Rig(build.binary, build_work(folder), Path(tempfile.mkdtemp(dir=folder)))
    board, address = rig.board(), free_address()
    servers = f"""
        daemon.listen = "{address}"
        [process.server]
        command = {toml([rig.work, "idle", board.path])}
        replicas = 1000
        log.max_files = 2
    """
    others = f"""
        [process.probed]
        command = "sleep 100"
        env.NAME = "value"
        probe.readiness = {{ http = "http://{address}/healthz", period = "1s" }}
        [process.loop]
        command = ["sh", "-c", "echo done; sleep 0.1"]
        loop.min_period = 0
        [process.crash]
        command = "false"
    """
    (rig.folder / "dacapo.toml").write_text(servers + others if is_busy else servers)

    def use() -> None:
        wait_until(lambda: board.starts() >= 1000, patience=60)
        for _ in range(12 if is_busy else LONG_ENOUGH):
            time.sleep(1)
            rig.scrape()
            rig.ask("status")

    return trace(build, ["daemon", "--config", "dacapo.toml", "--state-dir", "state"], rig.folder, use)


def trace_run(build: Build, folder: Path, flags: list[str], script: str, seconds: int) -> set[int]:
    """It is scraped both during a run and between two."""
    address = free_address()

    def use() -> None:
        time.sleep(2)
        for pause in [0.3] * 10 + [seconds, 0.3]:
            scrape(address)
            time.sleep(pause)

    return trace(build, ["run", *flags, "--listen", address, "--", "sh", "-c", script], folder, use)


def in_plain_runs(build: Build, folder: Path) -> set[str]:
    """One loop is paced, and the other flat out."""
    once = ["--backoff-limit", "0", "--set"]
    paced = trace_run(build, folder, [*once, "stop.grace=30s"], "sleep 0.5", 12)
    return build.patterns(paced | trace_run(build, folder, [*once, "loop.min_period=0"], "sleep 0.5", LONG_ENOUGH))


def in_busy_run(build: Build, folder: Path) -> set[str]:
    """The loop leaves files behind, is probed, and crashes now and then."""
    (folder / "scratch").mkdir(exist_ok=True)
    flags = ["--clean", "scratch", "--set", "probe.liveness.exec=/bin/true", "--set", "probe.liveness.period=1s"]
    script = 'mkdir scratch/a; touch scratch/a/b "$TMPDIR/c"; sleep 1.5; [ $((DACAPO_RUN % 3)) != 0 ]'
    return build.patterns(trace_run(build, folder, flags, script, 12))


def listing(patterns: set[str]) -> str:
    functions = "".join(f"{pattern}\n" for pattern in sorted(patterns) if pattern.startswith(".text"))
    objects = "".join(f"*libc.a:{name}(.text .text.*)\n" for name in sorted(patterns) if not name.startswith(".text"))
    return f"*(\n{functions})\n{objects}"


def main() -> None:
    with tempfile.TemporaryDirectory(prefix="bench-") as top:
        folder = Path(top)
        whole = Build.of("cargo rustc --locked --release --bin dacapo --", "release/dacapo", folder)
        run_only = Build.of("packaging/static/run-only.sh", "run-only/dacapo", folder)
        # What fewer users need comes later, so that the others do not have it resident.
        uses = [
            in_plain_runs(run_only, folder) | in_plain_runs(whole, folder),
            whole.patterns(trace_daemon(whole, folder, is_busy=False)),
            in_busy_run(run_only, folder) | in_busy_run(whole, folder),
            whole.patterns(trace_daemon(whole, folder, is_busy=True)),
        ]
    listings = "".join(listing(used.difference(*uses[:index])) for index, used in enumerate(uses))
    (REPO / "packaging/function-order.ld").write_text(
        "/* bench/function_order.py writes this file. */\n"
        "SECTIONS {\n.init : { KEEP(*(.init)) }\n.plt : { *(.plt) }\n"
        f".text.used : {{\n{listings}}} }} INSERT BEFORE .text;\n"
    )
    # Cargo does not know that the link depends on that file.
    (REPO / "src/main.rs").touch()


if __name__ == "__main__":
    main()
