"""Runs queue-bench in turns with Open MPI's messages on this machine, and prints the ratios."""

import argparse
import json
import os
import statistics
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import compare

PROGRAMS = {"warpweft": "queue-bench", "mpi": "peer-mpi_queue"}
ROUTES = {"direct": "Same host", "network": "TCP"}
SOURCES = {"queue": "", "in-window": ", in windows"}
PATTERNS = {"put_async": "stream", "put_signal": "one way"}

Samples = dict[tuple[str, str, int, str], list[float]]  # microseconds, by route, work, bytes and contender


def run(library: str, route: str, options: argparse.Namespace) -> list[dict]:
    """The rows of one run, with the launcher and the settings of the other sections."""
    command, settings = compare.command_for(library, compare.Job(route, options.work, options.sizes), options, "")
    command[command.index(str(compare.path_of(library, options)))] = str(options.bin / PROGRAMS[library])
    environment = {**os.environ, **settings, "WARPWEFT_DIRECT": str(int(route == "direct"))}
    done = subprocess.run(["timeout", "300", *command], env=environment, stdout=subprocess.PIPE, text=True, check=True)
    return [json.loads(line.rstrip(",")) for line in done.stdout.splitlines() if line.startswith("  {")]


def measure(options: argparse.Namespace) -> Samples:
    libraries = list(PROGRAMS) if options.open_mpi else ["warpweft"]
    if not options.open_mpi:
        print("SKIPPED: the rows beside Open MPI, which is not installed", file=sys.stderr)
    samples: Samples = defaultdict(list)
    for number in range(options.rounds):
        print(f"== Round {number + 1} of {options.rounds}", file=sys.stderr)
        for route in ROUTES:
            for library in libraries:
                for row in run(library, route, options):
                    figure = "slowest_us" if row["by"] == "cancel" else "us"
                    samples[route, row["work"], row["bytes"], row["by"]].append(row[figure])
    return samples


def speed_of(own: list[float], other: list[float]) -> float:
    """The median of the rounds' ratios. If the machine has a fast and a slow state, two medians may each lie in one."""
    return statistics.median(theirs / ours for ours, theirs in zip(own, other, strict=True))


def as_markdown(samples: Samples) -> str:
    lines = ["| Route | Pattern | KiB | µs | Speed beside MPI | Beside puts |", "|---|---|---|---|---|---|"]
    for (route, work, size, by), times in samples.items():
        if by not in SOURCES:
            continue
        time = statistics.median(times)
        others = [samples.get((route, work, size, other)) for other in ("MPI", "warpweft")]
        speeds = " | ".join(f"{speed_of(times, other):.2f}" if other else "" for other in others)
        path = ROUTES[route] + SOURCES[by]
        lines.append(f"| {path} | {PATTERNS[work]} | {size / 1024:,g} | {time:,.2f} | {speeds} |")
    lines += ["", "A stream's targets are 1 beside MPI, and at 1 MiB 0.9 beside puts. A cancel's is 200 ms."]
    for (route, _, _, by), values in samples.items():
        if by == "cancel":
            lines.append(f"{ROUTES[route]}: the slowest cancel took {max(values) / 1000:.2f} ms.")
    return "\n".join([*lines, ""])


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench queue", description=__doc__)
    parser.add_argument("--rounds", type=int, default=5, help="turns of each program, of three samples (default: 5)")
    parser.add_argument("--time", default="20ms", help="the length of a sample (default: 20ms)")
    parser.add_argument("--sizes", default="4K,16K,32K,48K,64K,256K,1M,4M,32M", help="default: %(default)s")
    parser.add_argument("--work", default=",".join(PATTERNS), help="a stream, a ping-pong or both: %(default)s")
    parser.add_argument("--bin", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--open-mpi", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    text = as_markdown(measure(options))
    print(text)
    out = options.bin.parent / "results"
    out.mkdir(exist_ok=True)
    (out / "queue.md").write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()
