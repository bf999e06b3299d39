"""Scenarios are functions that every rank runs. The default group is warpweft's, and `job.gloo` has the same ranks."""

import contextlib
import random
import re
from dataclasses import dataclass
from datetime import timedelta

import torch
import torch.distributed as dist

SCENARIOS = []


def scenario(function):
    SCENARIOS.append(function)
    return function


@dataclass
class Job:
    rank: int
    size: int
    device: torch.device
    gloo: dist.ProcessGroup
    rounds: int
    seed: int

    @property
    def is_last(self):
        return self.rank == self.size - 1

    @property
    def right(self):
        return (self.rank + 1) % self.size

    @property
    def left(self):
        return (self.rank - 1) % self.size

    def meet(self):
        dist.barrier(self.gloo)

    def full(self, count, value, dtype=torch.float32):
        return torch.full((count,), value, dtype=dtype, device=self.device)

    def random(self, *salt):
        """The same on every rank."""
        return random.Random(repr((self.seed, salt)))

    @contextlib.contextmanager
    def own_group(self, seconds=60, ranks=None):
        """For a scenario that breaks its group. No rank leaves before all have seen what they expect."""
        group = dist.new_group(ranks, timedelta(seconds=60))
        if ranks is None or self.rank in ranks:
            dist.all_reduce(self.full(1, 0), group=group)  # which starts the GPU's engine
            group.set_timeout(timedelta(seconds=seconds))
        self.meet()
        yield group
        self.meet()
        dist.destroy_process_group(group)

    def settle(self, group):
        """A GPU's call returns before it can fail, so its failure comes from the next."""
        if self.device.type != "cpu":
            dist.barrier(group)


def small_values(shape, dtype, seed):
    """Whole numbers whose sums and products over a few ranks are exact in any order, in every dtype."""
    generator = torch.Generator().manual_seed(seed)
    if dtype.is_complex:
        return torch.complex(*torch.randint(-2, 3, (2, *shape), generator=generator).double()).to(dtype)
    least, most = (0, 1) if dtype == torch.bool else (-2 if dtype.is_signed else 0, 2)
    return torch.randint(least, most + 1, shape, generator=generator).to(dtype)


def expect_equal(got, wanted, what=""):
    torch.testing.assert_close(got, wanted, rtol=0, atol=0, check_device=False, msg=lambda text: f"{what}: {text}")


@contextlib.contextmanager
def expect_error(kind, *patterns):
    try:
        yield
    except kind as error:
        for pattern in patterns:
            assert re.search(pattern, str(error)), f"'{pattern}' is not in: {error}"
    else:
        raise AssertionError(f"no {kind.__name__} with {patterns} was raised")
