"""The last rank is killed while the others wait in calls. Each of them prints "named" if it raised within 2 s.

With the argument `raise`, the last rank ends with an uncaught exception instead.
"""

import os
import signal
import sys
import time

import torch
import torch.distributed as dist

import warpweft.torch  # noqa: F401


def main():
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # which torchrun sends once it has seen the death
    signal.alarm(60)
    dist.init_process_group("warpweft")
    rank, victim = dist.get_rank(), dist.get_world_size() - 1
    death = torch.tensor(time.time() + 0.3, dtype=torch.float64)
    dist.broadcast(death, victim)
    if rank == victim:
        time.sleep(max(0, death.item() - time.time()))
        if sys.argv[1:] == ["raise"]:
            raise ValueError("the loss is NaN")
        os.kill(os.getpid(), signal.SIGKILL)
    call = "recv" if rank % 2 else "all_reduce"
    try:
        dist.recv(torch.ones(1), victim) if rank % 2 else dist.all_reduce(torch.ones(100_000))
    except dist.DistBackendError as error:
        seconds = time.time() - death.item()
        assert f"{call} on rank {rank}" in str(error) and f"rank {victim}" in str(error) and seconds < 2, (
            seconds,
            error,
        )
        assert sys.argv[1:] != ["raise"] or "the loss is NaN" in str(error), error
        print(f"named after {seconds:.3f} s: {error}\n", end="", flush=True)
    dist.destroy_process_group()
    raise SystemExit(1)  # or this host's torchrun would wait for the one that has failed


if __name__ == "__main__":
    main()
