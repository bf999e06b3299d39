"""`send` and `recv`."""

from datetime import timedelta

import torch
import torch.distributed as dist
from harness import expect_equal, expect_error, scenario

LONG = 6_000_000  # floats: more than a queue holds unreceived


@scenario
def tags_match_in_any_order_and_equal_tags_in_order(job):
    sent = [(2, 1), (1, 2), (2, 3), (-7, 4)]
    works = [dist.isend(job.full(3, value), job.right, tag=tag) for tag, value in sent]
    for tag, value in [(-7, 4), (1, 2), (2, 1), (2, 3)]:
        data = job.full(3, 0)
        dist.recv(data, job.left, tag=tag)
        expect_equal(data, job.full(3, value))
    for work in works:
        work.wait()


@scenario
def a_receive_from_anyone_names_its_source(job):
    if job.rank != 0:
        return dist.send(job.full(2, job.rank), 0, tag=5)
    sources = []
    for _ in range(1, job.size):
        data = job.full(2, -1)
        sources.append(dist.recv(data, tag=5))
        expect_equal(data, job.full(2, sources[-1]))
    assert sorted(sources) == list(range(1, job.size))


@scenario
def a_posted_receive_goes_on_while_its_rank_is_in_a_collective(job):
    data = job.full(LONG, -1)
    work = dist.irecv(data, job.left)
    if job.rank == 0:
        dist.send(job.full(LONG, job.rank), job.right)
    dist.barrier()
    if job.rank != 0:
        dist.send(job.full(LONG, job.rank), job.right)
    work.wait()
    expect_equal(data, job.full(LONG, job.left))


@scenario
def a_batch_may_send_to_its_own_rank(job):
    data = job.full(3, -1)
    batch = [dist.P2POp(dist.irecv, data, job.rank), dist.P2POp(dist.isend, job.full(3, 8), job.rank)]
    for work in dist.batch_isend_irecv(batch):
        work.wait()
    expect_equal(data, job.full(3, 8))


@scenario
def a_wait_that_expires_leaves_the_receive_posted(job):
    data = job.full(1, -1)
    work = dist.irecv(data, job.left)
    with expect_error(dist.DistBackendError, "recv", "timed out after 20 ms"):
        work.wait(timedelta(milliseconds=20))
    job.meet()
    dist.send(job.full(1, job.rank), job.right)
    expect_equal(work.get_future().wait(), [job.full(1, job.left)])


@scenario
def two_ranks_may_talk_before_the_others_use_the_group(job):
    group, data = dist.new_group(), job.full(3, job.rank)
    if job.rank < 2:
        dist.send(data, 1, group) if job.rank == 0 else dist.recv(data, 0, group)
        expect_equal(data, job.full(3, 0))
    job.meet()
    dist.destroy_process_group(group)


@scenario
def destroying_a_group_delivers_the_sends_that_nobody_waited_for(job):
    group, data = dist.new_group(), job.full(LONG, job.rank)
    if job.rank == 0:
        dist.isend(data, 1, group)
    if job.rank == 1:
        dist.recv(data, 0, group)
        expect_equal(data, job.full(LONG, 0))
    dist.destroy_process_group(group)


@scenario
def ranks_that_leave_do_not_wait_for_each_others_receives(job):
    group = dist.new_group()
    dist.isend(job.full(LONG, 0), job.right, group)
    unanswered = dist.irecv(job.full(1, 0), job.left, group, tag=9)
    job.meet()
    dist.destroy_process_group(group)
    with expect_error(dist.DistBackendError, "destroyed|has left"):
        unanswered.wait()


@scenario
def a_receives_callback_may_wait_for_other_messages(job):
    first, second, third = (job.full(1, -1) for _ in range(3))

    def receive_the_rest(_):
        posted.wait()
        dist.irecv(third, job.left, tag=3).get_future().wait()

    posted = dist.irecv(second, job.left, tag=2).get_future()
    done = dist.irecv(first, job.left, tag=1).get_future().then(receive_the_rest)
    job.meet()
    for tag in (1, 2, 3):
        dist.send(job.full(1, tag), job.right, tag=tag)
        job.meet()
    done.wait()
    expect_equal([first, second, third], [job.full(1, tag) for tag in (1, 2, 3)])


@scenario
def binding_a_group_to_the_cpu_keeps_its_messages(job):
    data = job.full(1, -1)
    sent = dist.isend(job.full(1, job.rank), job.right)
    dist.group.WORLD._get_backend(job.device).eager_connect_single_device(torch.device("cpu", 0))
    dist.irecv(data, job.left).wait(timedelta(seconds=10))
    sent.wait()
    expect_equal(data, job.full(1, job.left))


@scenario
def destroying_a_group_during_an_exception_gives_up_an_unreceived_send(job):
    group = dist.new_group(timeout=timedelta(seconds=20))
    if job.rank == 0:
        with expect_error(ValueError, "NaN"):
            try:
                dist.isend(job.full(LONG, 0), 1, group)
                raise ValueError("the loss is NaN")
            finally:
                dist.destroy_process_group(group)
    else:
        with expect_error(dist.DistBackendError, "rank 0", "the loss is NaN"):
            dist.barrier(group)
        dist.destroy_process_group(group)
