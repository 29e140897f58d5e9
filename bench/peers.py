"""Each supervisor, set up to run `count` copies of one command as well as it can."""

import json
import shlex
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path

from rig import Command, Rig, running

Running = AbstractContextManager[int]
Peer = Callable[[Rig, Command, int], Running]
LOG_FILE_BYTES = 10 << 20


def toml(command: Command) -> str:
    return json.dumps([str(word) for word in command])


def line(command: Command) -> str:
    return shlex.join(str(word) for word in command)


def configure(rig: Rig, config: str) -> Command:
    """Writes the config, and returns the command that runs a daemon on it."""
    (rig.folder / "dacapo.toml").write_text('daemon.listen = "127.0.0.1:0"\n' + config)
    return [rig.dacapo, "daemon", "--config", "dacapo.toml", "--state-dir", "state"]


def daemon(rig: Rig, config: str) -> Running:
    return running(configure(rig, config), rig.folder, gently=True)


def dacapo(rig: Rig, command: Command, count: int) -> Running:
    """The store, metrics, log capture, TMPDIR and tree clean-up are all on."""
    settings = f"replicas = {count}\nloop.min_period = 0\nlog.max_files = 1000"
    return daemon(rig, f"[process.work]\ncommand = {toml(command)}\n{settings}")


def floor(rig: Rig, command: Command, count: int) -> Running:
    return running([rig.work, *(["floor"] if count == 1 else ["many", str(count)]), *command], rig.folder)


def bash(rig: Rig, command: Command, _: int) -> Running:
    return running(["bash", "-c", f"while :; do {line(command)}; done"], rig.folder)


def cat(rig: Rig, command: Command, _: int) -> Running:
    return running(["sh", "-c", f"{line(command)} | cat > current"], rig.folder)


def script(path: Path, command: Command) -> None:
    # The kernel passes all that follows the interpreter as one argument, which `env -S` splits: there is no shell.
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/usr/bin/env -S {line(command)}\n")
    path.chmod(0o755)


def services(rig: Rig, command: Command, count: int, logger: str) -> Path:
    """Only a flood gets a logger, so the others' figures are without one."""
    for index in range(count):
        service = rig.folder / "services" / str(index)
        script(service / "run", command)
        if "flood" in command:
            script(service / "log" / "run", ["sh", "-c", f"exec {logger}"])
            (service / "log" / "config").write_text(f"s{LOG_FILE_BYTES}\nn0\n")
    return rig.folder / "services"


def s6(rig: Rig, command: Command, count: int) -> Running:
    folder = services(rig, command, count, f"s6-log -b n1000 s{LOG_FILE_BYTES} T ./out")
    return running(["s6-svscan", "-c", str(count + 10), folder], rig.folder)


def runit(rig: Rig, command: Command, count: int) -> Running:
    return running(["runsvdir", services(rig, command, count, "svlogd -tt -b 65536 .")], rig.folder)


def supervisord(rig: Rig, command: Command, count: int) -> Running:
    (rig.folder / "supervisord.conf").write_text(
        f"[supervisord]\nnodaemon = true\nminfds = {count * 6 + 100}\nloglevel = error\n"
        f"[program:work]\ncommand = {line(command)}\nnumprocs = {count}\nprocess_name = %(process_num)d\n"
        "autorestart = true\nstartsecs = 0\nredirect_stderr = true\nstdout_logfile = NONE\n"
    )
    return running(["supervisord", "-c", "supervisord.conf"], rig.folder)
