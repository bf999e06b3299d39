"""What Gloo lacks, against sums that each rank works out for itself."""

import functools

import torch
import torch.distributed as dist
from harness import expect_equal, expect_error, scenario, small_values

Op = dist.ReduceOp
SIGNED = [torch.int8, torch.int16, torch.int32, torch.int64]
UNSIGNED = [torch.uint8, torch.uint16, torch.uint32]
FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.float8_e4m3fn, torch.float8_e5m2]
ARITHMETIC = {Op.SUM: torch.add, Op.PRODUCT: torch.mul, Op.MIN: torch.minimum, Op.MAX: torch.maximum}
BITWISE = {Op.BAND: torch.bitwise_and, Op.BOR: torch.bitwise_or, Op.BXOR: torch.bitwise_xor}


def expected(inputs, op):
    dtype = inputs[0].dtype
    wide = torch.complex128 if dtype.is_complex else torch.float64 if dtype.is_floating_point else torch.int64
    total = functools.reduce({**ARITHMETIC, **BITWISE, Op.AVG: torch.add}[op], [each.to(wide) for each in inputs])
    if op == Op.AVG:
        total = total.div(len(inputs), rounding_mode="trunc" if wide == torch.int64 else None)
    return total.to(dtype).to(wide)


@scenario
def every_dtype_with_every_operator(job):
    table = [(dtype, [*ARITHMETIC, *BITWISE, Op.AVG]) for dtype in SIGNED + UNSIGNED]
    table += [(dtype, [*ARITHMETIC, Op.AVG]) for dtype in FLOATS]
    table += [(dtype, [Op.SUM, Op.AVG]) for dtype in (torch.complex64, torch.complex128)]
    table += [(torch.bool, [*ARITHMETIC, *BITWISE])]
    for dtype, operators in table:
        for op in operators:
            for count in (3, 700, 20_011):  # one for each algorithm of a mapped team on the CPU
                inputs = [small_values((count,), dtype, rank + count) for rank in range(job.size)]
                data, wanted = inputs[job.rank].to(job.device, copy=True), expected(inputs, op)
                dist.all_reduce(data, op)
                error = 1e-15 if dtype == torch.complex128 else 0  # PyTorch divides complex numbers another way
                torch.testing.assert_close(data.cpu().to(wanted.dtype), wanted, rtol=error, atol=0, msg=f"{dtype} {op}")


@scenario
def pairs_of_16_bit_floats_are_summed_as_numbers(job):
    for pair, half in [(torch.bcomplex32, torch.bfloat16), (torch.complex32, torch.float16)]:
        whole, part = job.full(4 * job.size, 1.5, half), job.full(4, 0, half)
        dist.reduce_scatter_single(part.view(pair), whole.view(pair))
        expect_equal(part, job.full(4, 1.5 * job.size, half))


@scenario
def an_expanded_tensor_may_be_read(job):
    data = job.full(1, 7).expand(4) if job.rank == 0 else job.full(4, 0)
    dist.broadcast(data, 0)
    dist.reduce(data, 1)
    expect_equal(data, job.full(4, 7 * job.size if job.rank == 1 else 7))


@scenario
def a_sum_of_bools_stays_a_bool(job):
    data = job.full(4, True, torch.bool)
    dist.all_reduce(data)
    assert data.view(torch.uint8).tolist() == [1] * 4


@scenario
def a_premultiplied_sum_scales_each_input_and_leaves_it_alone(job):
    for factor in (0.5, job.full(1, 0.5)):
        whole, part = job.full(2 * job.size, 3), job.full(2, 0)
        dist.reduce_scatter_single(part, whole, dist._make_nccl_premul_sum(factor))
        expect_equal([part, whole], [job.full(2, 1.5 * job.size), job.full(2 * job.size, 3)])


@scenario
def lists_may_be_uneven(job):
    outputs = [job.full(rank, -1) for rank in range(job.size)]
    dist.all_gather(outputs, job.full(job.rank, job.rank))
    expect_equal(outputs, [job.full(rank, rank) for rank in range(job.size)])
    part = job.full(job.rank, -1)
    dist.reduce_scatter(part, outputs)
    expect_equal(part, job.full(job.rank, job.rank * job.size))


@scenario
def inputs_and_outputs_may_overlap(job):
    for count in (2, 50_000):
        for place in (job.rank, job.right):  # in place, and not
            whole = job.full(count * job.size, job.rank)
            dist.all_gather_single(whole, whole.chunk(job.size)[place])
            expect_equal(whole, torch.arange(job.size).repeat_interleave(count).float())
            dist.reduce_scatter_single(whole.chunk(job.size)[place], whole)
            expect_equal(whole.chunk(job.size)[place], job.full(count, job.rank * job.size))
        whole = job.full(count * job.size, job.rank)
        dist.all_to_all_single(whole, whole, [count] * job.size, [count] * job.size)
        expect_equal(whole, torch.arange(job.size).repeat_interleave(count).float())


@scenario
def scalars_parameters_and_inference_tensors_work(job):
    scalar, parameter = job.full(1, 1).squeeze(), torch.nn.Parameter(job.full(6, 1))
    with torch.inference_mode():
        inferred = job.full(6, 1)
    for data in (scalar, parameter[::2], inferred[::2]):
        dist.all_reduce(data, async_op=True).wait()
        assert (data == job.size).all()


@scenario
def bad_arguments_are_named_and_leave_the_group_usable(job):
    data = job.full(4, 1)
    for words, call in {
        "BAND is not supported for Float": lambda: dist.all_reduce(data, Op.BAND),
        "AVG is not supported for Bool": lambda: dist.all_reduce(data.bool(), Op.AVG),
        "SUM is not supported for UInt64": lambda: dist.all_reduce(data.to(torch.uint64)),
        "AVG is not supported for UInt64": lambda: dist.all_reduce(data.to(torch.uint64), Op.AVG),
        "all_reduce.*expanded": lambda: dist.all_reduce(data[:1].expand(4)),
        "broadcast.*expanded": lambda: dist.broadcast(data[:1].expand(4), job.right),
        "recv.*expanded": lambda: dist.recv(data[:1].expand(4), job.left),
        "no rank 99": lambda: dist.broadcast(data, 99),
        "cannot hold 4 for each": lambda: dist.all_gather_single(job.full(5, 0), data),
        "the list has 1 tensors": lambda: dist.all_gather([data], data),
        "one dtype and device": lambda: dist.all_gather_single(job.full(4 * job.size, 0, torch.int32), data),
        "do not divide 4 rows": lambda: dist.all_to_all_single(data, data, [5] * job.size, [5] * job.size),
        "only ReduceOp.SUM": lambda: dist.all_reduce(data.to_sparse(), Op.MAX),
    }.items():
        with expect_error(RuntimeError, words, f"on rank {job.rank}"):
            call()
    dist.all_reduce(data)
    expect_equal(data, job.full(4, job.size))
