"""Every rank gets an exception that names the rank at fault and the call."""

import threading
from datetime import timedelta

import torch
import torch.distributed as dist
from harness import expect_equal, expect_error, scenario

Error = dist.DistBackendError


@scenario
def ranks_that_disagree_all_raise_in_that_call(job):
    odd = job.is_last
    splits = [2 if odd and rank == 0 else 1 for rank in range(job.size)]

    def broadcast_or_reduce(group):
        data = job.full(500, 0)
        dist.broadcast(data, 0, group) if odd else dist.all_reduce(data, group=group)

    for words, call in {
        "all_reduce.count 9": lambda group: dist.all_reduce(job.full(9 if odd else 0, 1), group=group),
        "op maximum": lambda group: dist.all_reduce(
            job.full(9, 1), dist.ReduceOp.MAX if odd else dist.ReduceOp.MIN, group
        ),
        "type int32": lambda group: dist.broadcast(job.full(500, 1, torch.int32 if odd else torch.float32), 0, group),
        "broadcast.count 500": broadcast_or_reduce,
        "root 1": lambda group: dist.reduce(job.full(500, 1), 1 if odd else 0, group=group),
        "all_to_all_v": lambda group: dist.all_to_all_single(
            job.full(job.size, 0), job.full(sum(splits), 0), [1] * job.size, splits, group
        ),
    }.items():
        with job.own_group() as group:
            with expect_error(Error, f"on rank {job.rank} of group", "mismatch", words, f"rank {job.size - 1} called"):
                call(group)
                job.settle(group)
    data = job.full(1, 1)
    dist.all_reduce(data)  # the default group is unharmed
    expect_equal(data, job.full(1, job.size))


@scenario
def a_failure_reaches_the_future_and_every_later_call(job):
    with job.own_group() as group:
        with expect_error(RuntimeError, "all_reduce", "mismatch"):
            dist.all_reduce(job.full(1 + job.is_last, 1), group=group, async_op=True).get_future().wait()
            job.settle(group)
        with expect_error(Error, "send on rank", "mismatch"):
            dist.send(job.full(1, 1), job.right, group)


@scenario
def a_receive_that_differs_from_its_send_is_a_mismatch_and_writes_nothing(job):
    with job.own_group() as group:
        data = job.full(4, -1)
        with expect_error(Error, r"rank 0 called send\(count 3, type Float", r"rank 1 called recv\(count 4"):
            if job.rank < 2:
                dist.send(job.full(3, 1), 1, group) if job.rank == 0 else dist.recv(data, 0, group)
            dist.barrier(group)
        expect_equal(data, job.full(4, -1))


@scenario
def a_time_out_names_the_rank_that_was_awaited(job):
    """The group has two ranks, since in a larger one the awaited rank may be waiting too."""
    last, brief = job.size - 1, timedelta(milliseconds=200)
    for seconds, words, call in [
        (0.2, "after 0.2 s", lambda group: dist.all_reduce(job.full(1, 1), group=group)),
        (0.2, "after 200 ms", lambda group: dist.recv(job.full(1, 1), last, group)),
        (60, "after 0.2 s", lambda group: dist.barrier(group, timeout=brief)),
    ]:
        with job.own_group(seconds, [0, last]) as group:
            if job.rank == 0:
                with expect_error(Error, "timed out", words, f"rank {last}"):
                    call(group)
                    job.settle(group)


@scenario
def a_monitored_barrier_names_every_rank_that_did_not_come(job):
    dist.monitored_barrier()
    with job.own_group() as group:
        if job.rank == 0:
            with expect_error(Error, "monitored_barrier", *(f"rank {rank}" for rank in range(1, job.size))):
                dist.monitored_barrier(group, timedelta(milliseconds=50))


@scenario
def abort_ends_every_ranks_wait(job):
    with job.own_group() as group:
        if job.is_last:
            threading.Timer(0.05, group.abort).start()
        with expect_error(Error, f"rank {job.size - 1} called abort"):
            dist.recv(job.full(1, 0), 0, group) if job.is_last else dist.barrier(group)


@scenario
def a_receive_from_a_rank_that_has_left_names_it(job):
    group = dist.new_group()
    if not job.is_last:
        with expect_error(Error, f"rank {job.size - 1} has left"):
            dist.recv(job.full(1, 0), job.size - 1, group)
    dist.destroy_process_group(group)


@scenario
def an_error_gives_global_ranks_too(job):
    ranks = list(range(1, job.size))
    group = dist.new_group(ranks)
    if job.rank in ranks:
        dist.barrier(group)
    job.meet()
    if job.is_last:
        group.abort()
    if job.rank in ranks:
        with expect_error(Error, rf"rank {job.size - 2} \(global rank {job.size - 1}\) called abort"):
            dist.barrier(group)
        dist.destroy_process_group(group)
