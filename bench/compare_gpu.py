"""Measures one section of the comparison on a GPU, and adds its rows to a file that report_gpu.py reads.

Each library runs in a process of its own, so a hang or a crash costs only its remaining rows. Options that are not
listed here go to those programs, and outrank the section's: `compare-warpweft --help` lists them.
"""

import argparse
import json
import os
import select
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

Row = dict[str, Any]


class Run(NamedTuple):
    libraries: str
    options: str
    brief_sizes: str
    least_gpus: int = 1


COLLECTIVES = "all_reduce,all_gather,reduce_scatter,all_to_all"
SECTIONS = {
    "latency": [
        Run(
            "warpweft,nccl,bare-one-step,bare-two-step,warpweft-window,bare-window,bare-staged,nccl-window",
            "--work all_reduce --launch graph --sizes 16,256,1K,4K,16K,64K,128K,256K,1M",
            "16,4K",
        )
    ],
    "bandwidth": [
        Run(
            "warpweft,nccl,warpweft-window,bare-window,bare-staged,nccl-window",
            f"--work {COLLECTIVES} --sizes 1M,4M,16M,64M,128M",
            "64K,1M",
        )
    ],
    "experts": [Run("warpweft,nccl", "--work moe --launch graph --sizes 896K,28M", "14K")],
    "puts": [
        Run("warpweft-window,nvshmem", "--gpus 1 --work put_signal --sizes 8,4K,64K", "8,4K"),
        Run("warpweft-window,nvshmem", "--gpus 1 --work warp_put,block_put --sizes 256,7168,1M", "256,7168"),
        Run("warpweft-window,nvshmem", "--gpus 1 --work block_put --sizes 1M --blocks 1", "64K"),
        Run("warpweft-window", "--gpus 2 --work put_signal --sizes 8,4K,64K", "8", least_gpus=2),
        Run("warpweft-window", "--gpus 2 --work warp_put,block_put --sizes 256,7168,1M", "256", least_gpus=2),
    ],
}


def lines_of(process: subprocess.Popen[bytes], stall: float) -> Iterator[str]:
    """Its output. Raises TimeoutError if no row comes for `stall` seconds, or three times as long at the start."""
    assert process.stdout is not None
    deadline = time.monotonic() + 3 * stall
    pending = b""
    while True:
        left = deadline - time.monotonic()
        if left <= 0 or not select.select([process.stdout], [], [], left)[0]:
            raise TimeoutError
        chunk = os.read(process.stdout.fileno(), 1 << 16)
        if not chunk:
            return
        *lines, pending = (pending + chunk).split(b"\n")
        for line in lines:
            if line.startswith(b"{"):
                deadline = time.monotonic() + stall
            yield line.decode(errors="replace")


def measure(folder: Path, library: str, options: list[str], stall: float) -> Iterator[Row]:
    """The library's rows, and then one with a `note` if it did not finish."""
    program = folder / f"compare-{library.split('-')[0]}"
    if not program.exists():
        yield {"library": library, "note": "skipped, because it is not in this bundle"}
        return
    command = [str(program), "--library", library, *options]
    last_words, started = "", False
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        try:
            for line in lines_of(process, stall):
                if line.startswith("{"):
                    started = True
                    yield json.loads(line)
                elif line.strip():
                    print(f"{library}: {line}", flush=True)
                    last_words = f": {line[:300]}"
            status = process.wait(stall)
            ending = f"ended with status {status}" if status else ""
        except (TimeoutError, subprocess.TimeoutExpired):
            ending = "hung, and was stopped"
        finally:
            process.kill()
    if ending:
        yield {"library": library, "note": ending + last_words, "started": started}


def cannot_start(library: str, rows: Path) -> bool:
    """Whether this peer, or the one that it is a form of, has already failed before its first row."""
    earlier = map(json.loads, rows.read_text().splitlines())
    failed = tuple(row["library"] for row in earlier if not row.get("started", True))
    return library.startswith(failed) and not library.startswith("warpweft")


def count_gpus(folder: Path) -> int:
    asked = subprocess.run([folder / "compare-warpweft", "--count-gpus"], capture_output=True, timeout=20, check=False)
    return int(asked.stdout) if asked.returncode == 0 else 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("section", choices=SECTIONS)
    parser.add_argument("--bin", type=Path, required=True, help="the folder of the programs")
    parser.add_argument("--rows", type=Path, required=True, help="the file to add to")
    parser.add_argument("--libraries", help="measure these, between commas")
    parser.add_argument("--stall", type=float, default=6, help="the seconds that one row may take (default: 6)")
    parser.add_argument("--brief", action="store_true", help="few and small rows, for a rehearsal")
    asked, overrides = parser.parse_known_args()

    runs = SECTIONS[asked.section]
    if "--work" in overrides or "--sizes" in overrides:
        runs = runs[:1]
    elif any(run.least_gpus > 1 for run in runs):
        gpus = count_gpus(asked.bin)
        runs = [run for run in runs if run.least_gpus <= max(gpus, 1)]

    ours_failed = False
    with asked.rows.open("a") as rows:
        for run in runs:
            options = run.options.split()
            if asked.brief:
                options += ["--sizes", run.brief_sizes, "--rounds", "1", "--repeats", "3"]
            for library in (asked.libraries or run.libraries).split(","):
                if cannot_start(library, asked.rows):
                    note = {"library": library, "note": "not tried again after that failure to start"}
                    print(json.dumps({"section": asked.section, **note}), file=rows, flush=True)
                    continue
                began = time.monotonic()
                for row in measure(asked.bin, library, options + overrides, asked.stall * (6 if asked.brief else 1)):
                    print(json.dumps({"section": asked.section, **row}), file=rows, flush=True)
                    if "note" in row:
                        print(f"{library} {row['note']}", flush=True)
                        ours_failed |= library.startswith("warpweft")
                print(f"{library} took {time.monotonic() - began:.1f} s", flush=True)
    return int(ours_failed)


if __name__ == "__main__":
    sys.exit(main())
