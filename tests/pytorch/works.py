"""Asynchronous calls, futures, and the tensors and locks that they hold."""

import threading
import time
from datetime import timedelta

import torch
import torch.distributed as dist
from harness import expect_equal, expect_error, scenario
from torch.multiprocessing.reductions import StorageWeakRef

import warpweft.torch as wt


@scenario
def many_calls_in_flight_run_in_order(job):
    data = job.full(1000, 1, torch.int64)
    works = [
        dist.all_reduce(data, dist.ReduceOp.SUM if i % 20 == 0 else dist.ReduceOp.MAX, async_op=True)
        for i in range(100)
    ]
    dist.barrier()
    assert all(work.is_completed() for work in works)
    expect_equal(works[-1].get_future().wait(), [job.full(1000, job.size**5, torch.int64)])


@scenario
def an_asynchronous_call_returns_before_its_peers_come_and_keeps_its_tensors(job):
    whole = job.full(50_000 * job.size, -1)
    if job.rank != 0:
        job.meet()
    part = job.full(50_000, job.rank)
    memory = StorageWeakRef(part.untyped_storage())
    work = dist.all_gather_single(whole, part, async_op=True)
    del part
    if job.rank == 0:
        assert not work.is_completed()
        with expect_error(dist.DistBackendError, "all_gather", "timed out"):
            work.wait(timedelta(milliseconds=10))
    del work
    if job.rank == 0:
        assert job.device.type != "cpu" or not memory.expired()
        job.full(50_000, 99)  # which would take its place
        job.meet()
    dist.barrier()
    expect_equal(whole, torch.arange(job.size).repeat_interleave(50_000).float())
    deadline = time.monotonic() + 10
    while not memory.expired():
        assert time.monotonic() < deadline, "the input was never released"
        time.sleep(0.001)


@scenario
def a_callback_may_make_a_call_and_wait_for_it(job):
    def again(future):
        return dist.all_reduce(future.value()[0], async_op=True).get_future().wait()[0]

    if job.rank != 0:
        job.meet()
    future = dist.all_reduce(job.full(3, 1), async_op=True).get_future().then(again).then(lambda done: done.value() + 1)
    if job.rank == 0:
        job.meet()
    expect_equal(future.wait(), job.full(3, job.size**2 + 1))


@scenario
def a_waiting_call_lets_other_python_threads_run(job):
    """Rank 0's peers come only after its other thread has run, which starts once the call has."""
    for wait in (lambda: dist.barrier(), lambda: dist.barrier(async_op=True).wait()):
        other = threading.Timer(0.05, job.meet)
        other.start() if job.rank == 0 else job.meet()
        wait()
        if job.rank == 0:
            other.join()


@scenario
def a_batch_has_one_work_and_one_future(job):
    first, second = job.full(2, job.rank), job.full(2, -1)
    with dist._coalescing_manager(device=job.device, async_ops=True) as batch:
        dist.irecv(second, job.left)
        dist.isend(job.full(2, job.rank), job.right)
        dist.broadcast(first, 0, async_op=True)
    (work,) = batch.works
    work.get_future().wait()
    work.wait()
    expect_equal([first, second], [job.full(2, 0), job.full(2, job.left)])


@scenario
def a_call_follows_the_current_streams_work(job):
    with torch.get_device_module(job.device).stream(torch.get_device_module(job.device).Stream()):
        for is_async in (False, True):
            data = job.full(1_000_000, 0)
            for _ in range(20):
                data += 1
            work = dist.all_reduce(data, async_op=is_async)
            if is_async:
                work.wait()
            expect_equal(data + 1, job.full(1_000_000, 20 * job.size + 1))


@scenario
def functional_collectives_work(job):
    import torch.distributed._functional_collectives as functional

    total = functional.all_reduce(job.full(3, 2), "sum", dist.group.WORLD)
    expect_equal(total + 0, job.full(3, 2 * job.size))


@scenario
def any_number_of_callbacks_may_wait_at_once(job):
    """On CPU tensors, since a GPU's callbacks run in the caller's thread."""
    release = threading.Event()
    with job.own_group() as group:
        if job.rank != 0:
            job.meet()
        works = [dist.all_reduce(torch.ones(1), group=group, async_op=True) for _ in range(24)]
        if job.rank == 0:
            futures = [work.get_future().then(lambda _: release.wait(20)) for work in works]
            job.meet()
        dist.barrier(group)
        release.set()
        if job.rank == 0:
            assert all(future.wait() for future in futures), "the barrier waited for the callbacks"


@scenario
def synchronize_waits_for_every_device_by_default(job):
    works = [dist.all_reduce(torch.ones(500_000, device=on), async_op=True) for on in ("cpu", job.device)]
    wt.synchronize()
    assert all(work.is_completed() for work in works)
