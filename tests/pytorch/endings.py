"""How ranks start and end, each way in processes of its own."""

import multiprocessing
import tempfile
import time
from datetime import timedelta

import torch
import torch.distributed as dist
from harness import expect_error

import warpweft.torch  # noqa: F401


def join(rank, path, seconds=30):
    dist.init_process_group("warpweft", f"file://{path}", timedelta(seconds=seconds), world_size=2, rank=rank)


def one_store_serves_group_after_group(rank, path):
    store = dist.FileStore(path, 2)
    for attempt in range(4):
        time.sleep(0.05 * (rank == attempt % 2))
        dist.init_process_group("warpweft", store=store, rank=rank, world_size=2)
        dist.barrier()
        dist.destroy_process_group()


def a_rank_may_exit_with_calls_in_flight_and_no_destroy(rank, path):
    join(rank, path)
    data = torch.full((3_000_000,), rank + 1.0)
    time.sleep(0.3 * rank)
    work = dist.all_reduce(data, async_op=True)
    work.get_future().then(lambda done: done.value()[0].sum())
    if rank == 1:
        work.wait()
        assert (data == 3).all()


def a_rank_that_exits_early_is_named(rank, path):
    join(rank, path)
    dist.new_group()
    if rank == 0:
        began = time.monotonic()
        with expect_error(dist.DistBackendError, "all_reduce on rank 0", "rank 1"):
            dist.all_reduce(torch.ones(1))
        assert time.monotonic() - began < 10, "it waited for the time-out"


def a_rank_that_never_joins_is_named(rank, path):
    if rank == 0:
        with expect_error(dist.DistBackendError, "rank 1 did not join"):
            join(rank, path, seconds=1)


def aborting_every_group_returns_and_a_new_one_starts(rank, path):
    join(rank, path)
    dist.all_reduce(torch.ones(1), group=dist.new_group())
    if rank == 0:
        dist.all_reduce(torch.ones(1), async_op=True)
    dist.distributed_c10d._abort_process_group()
    join(rank, f"{path}-again")
    dist.barrier()


def the_debug_wrapper_works(rank, path):
    dist.set_debug_level(dist.DebugLevel.DETAIL)
    join(rank, path)
    data = warpweft.torch.zeros(3).fill_(1)
    dist.all_reduce(data)
    assert (data == 2).all()
    dist.destroy_process_group()


def main():
    for case in [
        one_store_serves_group_after_group,
        a_rank_may_exit_with_calls_in_flight_and_no_destroy,
        a_rank_that_exits_early_is_named,
        a_rank_that_never_joins_is_named,
        aborting_every_group_returns_and_a_new_one_starts,
        the_debug_wrapper_works,
    ]:
        for method in ("fork", "spawn"):
            with tempfile.TemporaryDirectory() as scratch:
                began = time.monotonic()
                start = multiprocessing.get_context(method).Process
                ranks = [start(target=case, args=(rank, f"{scratch}/store"), daemon=True) for rank in range(2)]
                for each in ranks:
                    each.start()
                for each in ranks:
                    each.join(60)
                assert [each.exitcode for each in ranks] == [0, 0], (case.__name__, method, ranks)
                print(f"{time.monotonic() - began:5.1f} s  {case.__name__}, by {method}", flush=True)


if __name__ == "__main__":
    main()
