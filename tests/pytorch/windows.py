"""Tensors in windows, and signals. examples/pytorch passes them to a kernel."""

from datetime import timedelta

import torch
import torch.distributed as dist
from harness import expect_equal, expect_error, scenario

import warpweft.torch as wt


@scenario
def collectives_use_a_tensor_in_a_window_which_outlives_its_group(job):
    group = dist.new_group()
    data = wt.zeros(300, 1000, dtype=torch.bfloat16, device=job.device, group=group)
    expect_equal(data, torch.zeros(300, 1000, dtype=torch.bfloat16))
    dist.all_reduce(data.fill_(2), group=group)
    row = data[7]
    dist.destroy_process_group(group)
    del data, group
    expect_equal(row, job.full(1000, 2 * job.size, torch.bfloat16))


@scenario
def a_windows_shape_may_differ_by_rank_and_be_empty(job):
    window = wt.Window((job.rank, 3), dtype=torch.int64, device=job.device, atomics=True)
    expect_equal(window.tensor, torch.zeros(job.rank, 3, dtype=torch.int64))


@scenario
def an_attached_window_shares_its_tensors_memory(job):
    data = job.full(10, 1)
    window = wt.Window.attach(data[2:6])
    dist.all_reduce(window.tensor)
    assert data.tolist() == [1] * 2 + [job.size] * 4 + [1] * 4
    with expect_error(ValueError, "contiguous"):
        wt.Window.attach(data[::2])
    wt.synchronize(device=job.device)


@scenario
def the_host_reads_and_awaits_signals(job):
    signals = wt.Signals(2, device=job.device)
    assert signals.value(1) == 0 and signals.wait_until(1, 0)
    assert not signals.wait_until(1, 1, timedelta(milliseconds=5))
    with expect_error(RuntimeError, "signal 2 is out of bounds"):
        signals.value(2)


@scenario
def a_window_that_cannot_be_made_raises_on_all_ranks_and_the_group_goes_on(job):
    with expect_error(dist.DistBackendError, "Window", "atomics"):
        wt.Window(4, device=job.device, atomics=job.is_last)
    with expect_error(ValueError, "is gloo"):
        wt.Window(4, group=job.gloo)
    dist.barrier()
