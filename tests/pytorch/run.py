"""Runs the scenarios on the ranks that torchrun starts."""

import argparse
import faulthandler
import fnmatch
import importlib
import os
import time
from datetime import timedelta

import torch
import torch.distributed as dist
from harness import SCENARIOS, Job

import warpweft.torch  # noqa: F401

FILES = ["agreement", "reductions", "messages", "works", "groups", "failures", "windows", "experts", "training"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="of FILE.SCENARIO")
    parser.add_argument("--skip", action="append", default=[], metavar="PATTERN")
    parser.add_argument("--rounds", type=int, default=10, help="of each random call")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    chosen = parser.parse_args()
    for name in FILES:
        importlib.import_module(name)

    device = torch.device("cpu")
    if chosen.device == "cuda":
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
        torch.cuda.set_device(device)
    dist.init_process_group("warpweft", timeout=timedelta(seconds=60))
    job = Job(
        dist.get_rank(), dist.get_world_size(), device, dist.new_group(backend="gloo"), chosen.rounds, chosen.seed
    )

    def matches(name, patterns):
        return any(fnmatch.fnmatch(name, pattern) for pattern in patterns)

    named = {f"{each.__module__}.{each.__name__}": each for each in SCENARIOS}
    wanted = [name for name in named if matches(name, chosen.patterns) and not matches(name, chosen.skip)]
    assert wanted, "no scenario matches"
    for name in wanted:
        faulthandler.dump_traceback_later(90, exit=True)
        began = time.monotonic()
        named[name](job)
        job.meet()
        if job.rank == 0:
            print(f"{time.monotonic() - began:5.1f} s  {name}", flush=True)
    dist.destroy_process_group()
    if job.rank == 0:
        print(f"{len(wanted)} scenarios passed on {job.size} ranks, on {device.type}")


if __name__ == "__main__":
    main()
