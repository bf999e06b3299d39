"""Making and ending groups."""

import os
import time
from datetime import timedelta

import torch
import torch.distributed as dist
from harness import expect_equal, expect_error, scenario


@scenario
def a_group_may_have_any_ranks(job):
    for ranks in ([job.size - 1], [0, job.size - 1], list(range(1, job.size))):
        group = dist.new_group(ranks)
        if job.rank in ranks:
            total, told = job.full(3, job.rank), job.full(3, job.rank)
            dist.all_reduce(total, group=group)
            dist.broadcast(told, ranks[-1], group)
            expect_equal([total, told], [job.full(3, sum(ranks)), job.full(3, ranks[-1])])
            dist.destroy_process_group(group)


@scenario
def a_group_splits(job):
    ranks = list(range(job.rank % 2, job.size, 2))
    half = dist.group.WORLD.split_group(ranks, timeout=timedelta(seconds=60), group_name=f"half {ranks}")
    total = job.full(3, job.rank)
    half.allreduce([total]).wait()
    expect_equal(total, job.full(3, sum(ranks)))
    half.shutdown()


@scenario
def a_device_mesh_has_a_group_for_each_dimension(job):
    rows = 2 if job.size % 2 == 0 else 1
    mesh = dist.init_device_mesh(job.device.type, (rows, job.size // rows), mesh_dim_names=("row", "column"))
    total = job.full(3, job.rank)
    for name in mesh.mesh_dim_names:
        assert dist.get_backend(mesh.get_group(name)) == "warpweft"
        dist.all_reduce(total, group=mesh.get_group(name))
    expect_equal(total, job.full(3, sum(range(job.size))))


@scenario
def a_rank_need_not_wait_for_its_peers_to_destroy_a_group(job):
    group = dist.new_group()
    began = time.monotonic()
    if job.rank == 0:
        dist.destroy_process_group(group)
    dist.barrier()
    assert time.monotonic() - began < 9, "it waited until the world gave up on its peers"
    if job.rank != 0:
        dist.destroy_process_group(group)


def use_a_group(job):
    group = dist.new_group()
    dist.all_reduce(job.full(3, 1), group=group, async_op=True).wait()
    sent = dist.isend(job.full(3, 1), job.right, group)
    dist.recv(job.full(3, 0), job.left, group)
    sent.wait()
    dist.destroy_process_group(group)
    job.meet()
    return group


@scenario
def a_destroyed_group_leaves_no_thread_or_descriptor_and_refuses_calls(job):
    def census():
        return [len(os.listdir(f"/proc/self/{each}")) for each in ("task", "fd")]

    use_a_group(job)
    before = census()
    group = use_a_group(job)
    deadline = time.monotonic() + 10
    while any(now > then for now, then in zip(census(), before)):  # a thread stays listed for a moment after its join
        assert time.monotonic() < deadline, f"threads and descriptors went from {before} to {census()}"
        time.sleep(0.001)
    with expect_error(dist.DistBackendError, "all_reduce", "destroyed"):
        group.allreduce([torch.ones(1)]).wait()


@scenario
def a_forked_child_cannot_use_or_harm_the_group(job):
    data = torch.ones(1)
    child = os.fork()
    if child == 0:
        status = 1
        try:
            with expect_error(RuntimeError, "forked"):
                dist.all_reduce(data)
            dist.group.WORLD.shutdown()
            status = 0
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0
    dist.all_reduce(data)
    assert data.item() == job.size
