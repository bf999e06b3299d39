"""Dispatch and combine, and their gradients, against the same model on one rank."""

import time
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import torch
import torch.distributed as dist
from harness import expect_error, scenario

import warpweft.torch as wt

EXPERTS, TOP_K, HIDDEN, MOST = 7, 2, 12, 9


def batch_of(rank, layers):
    """Rank 1 has no tokens, and some choices are of no expert."""
    generator = torch.Generator().manual_seed(rank)
    count = 0 if rank == 1 else MOST - rank % MOST
    tokens = torch.randn(count, HIDDEN, generator=generator)
    experts = torch.rand(layers, count, EXPERTS + 1, generator=generator).topk(TOP_K).indices - 1
    return tokens, experts, torch.rand(layers, count, TOP_K, generator=generator)


def matrices():
    return torch.randn(EXPERTS, HIDDEN, HIDDEN, generator=torch.Generator().manual_seed(99)) / HIDDEN**0.5


def serial_layer(tokens, experts, weights, matrix):
    results = torch.einsum("th,tkhj->tkj", tokens, matrix[experts]).tanh()
    return (results * (weights * (experts >= 0))[..., None]).sum(1)


def parallel_layer(moe, first, tokens, experts, weights, matrix):
    came = moe.dispatch(tokens, experts, weights)
    row = torch.arange(len(came.tokens), device=tokens.device, dtype=torch.int32)
    expert = (first + torch.searchsorted(came.offsets, row, right=True) - 1).clamp(max=EXPERTS - 1)
    return moe.combine(torch.einsum("rh,rhj->rj", came.tokens, matrix[expert]).tanh(), came)


def run_model(layer, rank, matrix):
    tokens, experts, weights = (each.to(matrix.device) for each in batch_of(rank, 2))
    out = tokens = tokens.to(matrix.dtype).requires_grad_()
    for choices in zip(experts, weights.requires_grad_()):
        out = out + layer(out, *choices, matrix)
    out.float().square().sum().backward()
    return [out.detach().float(), tokens.grad.float(), weights.grad]


@scenario
def two_layers_give_the_serial_outputs_and_gradients(job):
    whole = matrices().requires_grad_()
    wanted = [run_model(serial_layer, rank, whole) for rank in range(job.size)][job.rank]
    for dtype, error, options in [
        (torch.float32, 1e-4, {}),
        (torch.float32, 1e-4, {"fixed_shape": True, "alignment": 4}),
        (torch.float16, 0.05, {}),
        (torch.bfloat16, 0.4, {}),
    ]:
        moe = wt.MoE(EXPERTS, TOP_K, MOST, HIDDEN, dtype=dtype, device=job.device, **options)
        matrix = matrices().to(job.device, dtype).requires_grad_()
        got = run_model(
            lambda *given, moe=moe: parallel_layer(moe, job.rank * moe.local_experts, *given), job.rank, matrix
        )
        dist.all_reduce(matrix.grad)
        torch.testing.assert_close(
            [*got, matrix.grad.float()], [*wanted, whole.grad], rtol=error, atol=error, check_device=False
        )


@scenario
def a_bad_batch_is_named(job):
    with job.own_group() as group:
        moe = wt.MoE(EXPERTS, 1, MOST, HIDDEN, device=job.device, group=group)
        tokens, weights = torch.ones(1, HIDDEN, device=job.device), job.full(1, 1)[None]
        with expect_error(ValueError, r"tokens must be \[1, 12\]"):
            moe.dispatch(tokens[:, 1:], weights.long(), weights)
        with expect_error(dist.DistBackendError, "dispatch", f"rank {job.size - 1}", "expert"):
            moe.dispatch(tokens, weights.long() + (2**32 if job.is_last else 0), weights)
            dist.barrier(group)


def own_batch(job, moe, value):
    """One token for an expert of this rank's."""
    expert = job.full(1, job.rank * moe.local_experts, torch.int32)
    return job.full(HIDDEN, value)[None], expert[None], job.full(1, 1)[None]


@scenario
def threads_that_share_an_exchange_get_their_own_tokens(job):
    moe = wt.MoE(job.size, 1, MOST, HIDDEN, device=job.device)

    def received(value):
        return [moe.dispatch(*own_batch(job, moe, value)).tokens.unique().tolist() for _ in range(5)]

    def slow_copy(*given, where=torch.where):
        time.sleep(0.002)
        return where(*given)

    with mock.patch("torch.where", slow_copy), ThreadPoolExecutor(3) as threads:
        assert list(threads.map(received, range(3))) == [[[value]] * 5 for value in range(3)]


@scenario
def weights_that_were_changed_in_place_are_refused(job):
    moe = wt.MoE(job.size, 1, MOST, HIDDEN, device=job.device)
    came = moe.dispatch(*own_batch(job, moe, 1))
    came.weights.mul_(2)
    with expect_error(ValueError, "changed in place"):
        moe.combine(came.tokens, came)
    with torch.inference_mode():  # whose tensors have no version
        came = moe.dispatch(*own_batch(job, moe, 1))
        assert (moe.combine(came.tokens, came) == 1).all()
