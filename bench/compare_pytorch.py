"""Times torch.distributed's all_reduce and a DDP step with warpweft and with Gloo, in turns. torchrun starts it."""

from __future__ import annotations

import argparse
import functools
import os
import statistics
import time
from collections.abc import Callable

import torch
import torch.distributed as dist
from torch.distributed import ProcessGroup

import warpweft.torch  # noqa: F401

SIZES = {"8 B": 8, "64 KiB": 64 << 10, "16 MiB": 16 << 20}
TARGETS = {"same host": 2.0, "TCP": 1.0}

Step = Callable[[], None]


def all_reduce_step(size: int, group: ProcessGroup) -> Step:
    data = torch.ones(size // 4)
    dist.all_reduce(data, group=group)
    assert (data == dist.get_world_size()).all(), "the sum is wrong"
    data.zero_()  # so that repeated sums stay finite

    def step() -> None:
        dist.all_reduce(data, group=group)

    return step


def ddp_step(group: ProcessGroup) -> Step:
    """A transformer of 3.2 million parameters, on 32 tokens for each rank."""
    layers = (torch.nn.TransformerEncoderLayer(256, 4, 1024, 0.0, batch_first=True) for _ in range(4))
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(*layers), process_group=group)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    batch = torch.randn(2, 16, 256)

    def step() -> None:
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()

    return step


def sample(step: Step, repeats: int, referee: ProcessGroup) -> float:
    """The seconds for one step, on the slowest rank. An untimed one brings the ranks into step."""
    step()
    began = time.perf_counter()
    for _ in range(repeats):
        step()
    seconds = torch.tensor((time.perf_counter() - began) / repeats)
    dist.all_reduce(seconds, dist.ReduceOp.MAX, referee)
    return seconds.item()


def medians(steps: dict[str, Step], rounds: int, referee: ProcessGroup) -> dict[str, float]:
    """A sample lasts about 50 ms."""
    repeats = {name: max(3, int(0.05 / sample(step, 3, referee))) for name, step in steps.items()}
    samples = [{name: sample(step, repeats[name], referee) for name, step in steps.items()} for _ in range(rounds)]
    return {name: statistics.median(each[name] for each in samples) for name in steps}


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench pytorch", description=__doc__)
    parser.add_argument("--rounds", type=int, default=9, help="samples for each median")
    rounds = parser.parse_args().rounds

    dist.init_process_group("gloo")
    gloo = dist.group.WORLD
    groups: dict[str, ProcessGroup] = {"Gloo": gloo}
    for route in TARGETS:
        os.environ["WARPWEFT_DIRECT"] = "0" if route == "TCP" else "1"
        groups[route] = dist.new_group(backend="warpweft")

    works: dict[str, Callable[[ProcessGroup], Step]] = {
        f"`all_reduce`, {name}": functools.partial(all_reduce_step, size) for name, size in SIZES.items()
    }
    works["A DDP step"] = ddp_step
    lines = [f"| Work | Gloo, µs | {' | '.join(f'{route}, µs | Speed' for route in TARGETS)} |", "|---" * 6 + "|"]
    for work, make in works.items():
        seconds = medians({name: make(group) for name, group in groups.items()}, rounds, gloo)
        cells = [work, f"{seconds['Gloo'] * 1e6:,.1f}"]
        for route, target in TARGETS.items():
            speed = seconds["Gloo"] / seconds[route]
            missed = f" (the aim is {target:g})" if make is not ddp_step and speed < target else ""
            cells += [f"{seconds[route] * 1e6:,.1f}", f"{speed:.2f}{missed}"]
        lines.append(f"| {' | '.join(cells)} |")
    if dist.get_rank() == 0:
        print(f"PyTorch {torch.__version__}, {dist.get_world_size()} ranks", "", *lines, sep="\n")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
