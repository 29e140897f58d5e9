#!/usr/bin/env python3
"""Measures dacapo beside s6, runit, supervisord, a bash loop and the floor, and prints Markdown tables."""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path

import alone
import compare
import containers
import growth
import peers
from compare import Figures
from rig import REPO, Rig, build_work

SUPERVISORS = [peers.dacapo, peers.s6, peers.runit, peers.supervisord]
Work = Callable[[Rig], Figures]


def beside(work: Callable[..., Figures], *who: peers.Peer) -> list[tuple[str, str, Work]]:
    return [("Beside the others", peer.__name__, partial(work, peer=peer)) for peer in who]


def by_itself(*works: Work) -> list[tuple[str, str, Work]]:
    return [("Under load", "dacapo", work) for work in works]


# Each measurement has the table and the column that its figures go in.
PARTS: dict[str, list[tuple[str, str, Work]]] = {
    # These three are close, and a machine's speed wanders, so they take many short turns.
    "loop": beside(compare.clean_loop, *SUPERVISORS)
    + beside(compare.clean_loop, peers.bash, peers.floor, peers.dacapo) * 6,
    "busy": beside(compare.loop_beside_busy_core, peers.dacapo, peers.bash, peers.floor) * 4,
    "crowded-loop": beside(compare.loop_beside_crowd, peers.dacapo, peers.bash),
    "crowd": beside(compare.crowd, *SUPERVISORS) + beside(compare.start_only, peers.floor),
    "single": beside(compare.single, *SUPERVISORS),
    "run-only": [
        (
            "The run-only binary",
            column,
            partial(compare.run_only, static=REPO / "dist/dacapo", flags=flags, script=script),
        )
        for column, flags, script in [
            ("plain", [], "true"),
            ("cleaned and probed", ["--clean", "scratch", "--set", "probe.liveness.exec=/bin/true"], "touch scratch/a"),
        ]
    ],
    "logs": beside(compare.flood, peers.dacapo, peers.s6, peers.runit, peers.cat) * 3,
    "growth": [
        ("Growth", f"{count:,}", partial(growth.growth, shape=shape, count=count))
        for shape in (growth.plain, growth.after, growth.pods, growth.jobs)
        for count in (200, 2000)
    ],
    "storm": by_itself(alone.storm),
    "gaps": by_itself(alone.gap_after_crash, alone.gap_beside_flood, alone.gap_beside_scrapes),
    "containers": [
        ("Containers", peer.__name__, partial(containers.gap, peer=peer, network=network))
        for peer, network in containers.COMPARED
    ],
    "million": by_itself(alone.million),
}


def show(title: str, rows: dict[str, dict[str, list[float]]]) -> None:
    def cell(values: list[float]) -> str:
        median = statistics.median(values)
        return f"{median:,.0f}" if median >= 100 else f"{median:.3g}"

    columns = list(dict.fromkeys(column for row in rows.values() for column in row))
    print(f"\n| {title} | {' | '.join(columns)} |\n|{'---|' * (len(columns) + 1)}")
    for name, row in rows.items():
        print(f"| {name} | {' | '.join(cell(row[column]) if column in row else '' for column in columns)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)} (default: all)")
    parser.add_argument("--rounds", type=int, default=3, help="each figure is the median of this many")
    parser.add_argument("--only", nargs="+", metavar="PEER", help="leave out the others")
    parser.add_argument("--binary", type=Path, help="in place of new builds")
    args = parser.parse_args()
    if unknown := set(args.parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()!r}")
    if not args.binary:
        # The static build leaves its binary where the usual one goes, so it comes first.
        if not args.parts or "run-only" in args.parts:
            subprocess.run([REPO / "packaging/static/build.sh"], check=True, stdout=sys.stderr)
        subprocess.run(["cargo", "build", "--release", "--locked"], cwd=REPO, check=True)
    built = (args.binary or REPO / "target/release/dacapo").resolve()

    tables: dict[str, dict[str, dict[str, list[float]]]] = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
    with tempfile.TemporaryDirectory(prefix="bench-") as top:
        # More of a copy is resident than of the linker's own output, and users run a copy.
        work, dacapo = build_work(Path(top)), Path(shutil.copy(built, Path(top, "dacapo")))
        for part in args.parts or PARTS:
            # The peers take turns, so that a change in the machine falls on all of them.
            for table, column, measure in PARTS[part] * (1 if part == "million" else args.rounds):
                if args.only and column not in args.only:
                    continue
                os.sync()
                with tempfile.TemporaryDirectory(dir=top) as folder:
                    figures = measure(Rig(dacapo, work, Path(folder)))
                print(part, column, {name: round(value, 2) for name, value in figures.items()}, file=sys.stderr)
                for name, value in figures.items():
                    tables[table][name][column].append(value)
    for title, rows in tables.items():
        show(title, rows)


if __name__ == "__main__":
    main()
