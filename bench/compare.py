"""Runs warpweft-bench in turns with its peers on this machine, prints the ratios and draws them."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict, namedtuple
from pathlib import Path

import summary

# One command line, given to warpweft-bench and to each peer. Bare libfabric is measured inside warpweft-bench.
Job = namedtuple("Job", "route work sizes peers ranks progress", defaults=("8", (), 2, "automatic"))
Key = namedtuple("Key", "route ranks progress work bytes by")

SIXTEEN = ("all_reduce,all_to_all", "8,64K,1M,32M")
SMALL = "signal_add,put_signal,put_value,get,atomic_fetch_add,atomic_add,issue"
SECTIONS = {
    "tcp": [
        Job("network", "put_signal,put_value"),
        Job("network", "put_async", "1M"),
        Job("network", "put_signal", progress="thread"),
    ],
    "host": [Job("direct", "signal_add,put_value,put_async", "1M", ["shmem"])],
    "collectives": [Job("direct", *SIXTEEN, ["mpi"]), Job("network", *SIXTEEN, ["mpi", "gloo"])],
    "idle": [Job("direct", "idle"), Job("network", "idle"), Job("network", "wake", progress="thread")],
    "small": [Job(route, SMALL, "8", ["shmem"]) for route in ("direct", "network")],
    "sweep": [
        Job("network", "put_signal,put_async,put,get", "8..1M"),
        Job("direct", "put_signal,put_async", "8..1M", ["shmem"]),
    ],
    "uneven": [Job(route, "all_to_all_v", "8,64K,1M,32M", ["mpi"]) for route in ("direct", "network")],
    "moe": [Job(route, "moe", "896K,28M", ["mpi"]) for route in ("direct", "network")],
    "tenfold": [Job(route, "put_async,all_reduce,all_to_all", "32M,320M") for route in ("direct", "network")],
    "ranks": [
        Job(route, "barrier,all_reduce,all_to_all", "8,1M", ["mpi"], ranks)
        for route in ("direct", "network")
        for ranks in (4, 8)
    ],
}
DEFAULT_SECTIONS = ["tcp", "host", "collectives", "idle"]


def command_for(program, job, options, scratch):
    """The launcher, the program and its settings. Every library is held to loopback."""
    direct = job.route == "direct"
    settings = {}
    if program in ("mpi", "shmem"):
        launcher = [options.open_mpi / "bin/mpirun", "-n", job.ranks, "--allow-run-as-root", "--oversubscribe"]
        settings = {
            "OMPI_MCA_pml": "ob1",
            "OMPI_MCA_btl": "sm,self" if direct else "tcp,self",
            "OMPI_MCA_btl_tcp_if_include": "lo",
            "OMPI_MCA_osc": "^ucx",
            "UCX_TLS": "posix,sysv,self" if direct else "tcp,self",  # with cma, UCX takes a slower path
            "UCX_NET_DEVICES": "lo",
        }
    else:
        launcher = [options.bin / "warpweft-run", "-n", job.ranks]
        settings = {"WARPWEFT_PROVIDER": "tcp", "WARPWEFT_PROGRESS": job.progress, "GLOO_STORE": scratch}
        if job.work == "wake":
            settings["WARPWEFT_PROXY_SPIN"] = "5s"
    arguments = ["--route", job.route, "--work", job.work, "--sizes", job.sizes, "--rounds", 3, "--time", options.time]
    return [str(part) for part in [*launcher, path_of(program, options), *arguments, "--json"]], settings


def path_of(program, options):
    return options.bin / ("warpweft-bench" if program == "warpweft" else f"peer-{program}")


def run(program, job, options):
    """The rows of one run. A peer that fails is left out; warpweft may not fail."""
    with tempfile.TemporaryDirectory() as scratch:
        command, settings = command_for(program, job, options, scratch)
        done = subprocess.run(
            ["timeout", "300", *command], env={**os.environ, **settings}, capture_output=True, text=True
        )
    if done.returncode == 0:
        return json.loads(
            "".join(line for line in done.stdout.splitlines() if line in ("[", "]", "[]") or line.startswith("  {"))
        )
    print(f"\n{' '.join(command)} failed with status {done.returncode}:\n{done.stderr}", file=sys.stderr)
    if program == "warpweft":
        sys.exit(1)
    return []


def measure(options):
    """The median of each figure over the rounds."""
    jobs = [job for section in options.sections for job in SECTIONS[section]]
    absent = {peer for job in jobs for peer in job.peers if not path_of(peer, options).exists()}
    for peer in sorted(absent):
        print(f"SKIPPED: the rows beside {peer}, which is not installed", file=sys.stderr)

    samples = defaultdict(lambda: defaultdict(list))
    for number in range(options.rounds):
        print(f"== Round {number + 1} of {options.rounds}", file=sys.stderr)
        for job in jobs:
            for program in ["warpweft", *(peer for peer in job.peers if peer not in absent)]:
                for row in run(program, job, options):
                    key = Key(job.route, job.ranks, job.progress, row["work"], row.get("bytes", 0), row["by"])
                    for figure in ("us", "p99_us", "cpu_percent", "resident_mib"):
                        if figure in row:
                            samples[key][figure].append(row[figure])
    return {key: {name: statistics.median(values) for name, values in row.items()} for key, row in samples.items()}


def main():
    parser = argparse.ArgumentParser(
        prog="./dev bench",
        description=__doc__,
        epilog="`./dev bench run [OPTION...]` runs warpweft-bench alone on two ranks; try `./dev bench run --help`.",
    )
    parser.add_argument(
        "sections",
        nargs="*",
        metavar="SECTION",
        help=f"all, or any of {', '.join(SECTIONS)} (default: {' '.join(DEFAULT_SECTIONS)})",
    )
    parser.add_argument("--rounds", type=int, default=5, help="turns of each program, of three samples (default: 5)")
    parser.add_argument("--time", default="20ms", help="the length of a sample (default: 20ms)")
    parser.add_argument("--out", type=Path, help="the folder for results.json, results.md and the plots")
    parser.add_argument("--bin", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--open-mpi", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    options.sections = list(SECTIONS) if "all" in options.sections else options.sections or DEFAULT_SECTIONS
    for section in set(options.sections) - set(SECTIONS):
        parser.error(f"there is no section '{section}'; the sections are: {', '.join(SECTIONS)}")
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")

    results = measure(options)
    out = options.out or options.bin.parent / "results"
    out.mkdir(parents=True, exist_ok=True)
    text = summary.as_markdown(results)
    print(text)
    (out / "results.md").write_text(text, encoding="utf-8")
    (out / "results.json").write_text(json.dumps([{**key._asdict(), **row} for key, row in results.items()], indent=1))
    try:
        import plots
    except ImportError as missing:
        print(f"SKIPPED: the plots, which need matplotlib ({missing})", file=sys.stderr)
    else:
        plots.draw(results, out)
    print(f"== The results are in {out}", file=sys.stderr)


if __name__ == "__main__":
    main()
