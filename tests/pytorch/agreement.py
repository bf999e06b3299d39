"""Each call gives what Gloo's gives, on seeded random shapes, dtypes, operators, roots and layouts."""

import torch
import torch.distributed as dist
from harness import expect_equal, scenario, small_values

Op = dist.ReduceOp
INTEGERS = [torch.int8, torch.uint8, torch.int32, torch.int64]
FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]


class Trial:
    """Makes the same choices and values for both back ends. Only warpweft's tensors are ever strided or on a GPU."""

    def __init__(self, job, salt, is_gloo):
        self.job, self.is_gloo = job, is_gloo
        self.group = job.gloo if is_gloo else None
        self.shared = job.random(salt)
        self.own = job.random(salt, job.rank)
        self.dtype = self.shared.choice([*INTEGERS, *FLOATS, torch.bool, torch.complex64, torch.complex128])
        self.root = self.shared.randrange(job.size)
        self.op = self.shared.choice(self.operators())

    def operators(self):
        if self.dtype.is_complex or self.dtype == torch.bool:
            return [Op.SUM] if self.dtype.is_complex else [Op.MIN, Op.MAX, Op.PRODUCT]
        return [Op.SUM, Op.PRODUCT, Op.MIN, Op.MAX, *([Op.BAND, Op.BOR, Op.BXOR] if self.dtype in INTEGERS else [])]

    def shape(self):
        """From empty to past the thresholds of every algorithm."""
        rows = self.shared.choice([0, 1, 1, 3, 17, 300, 2_000, 40_000])
        return (rows, *(self.shared.randint(1, 3) for _ in range(self.shared.randrange(3))))

    def tensor(self, shape):
        values = small_values(shape, self.dtype, self.own.getrandbits(32))
        layout = self.own.choice(["contiguous", "contiguous", "strided", "transposed"])
        if self.is_gloo:
            return values
        values = values.to(self.job.device)
        if layout == "strided":
            return torch.stack([values, values], -1)[..., 0]
        return values.transpose(0, -1).contiguous().transpose(0, -1) if layout == "transposed" else values

    def tensors(self, shape):
        return [self.tensor(shape) for _ in range(self.job.size)]

    def whole(self, shape):
        return self.tensor((self.job.size * shape[0], *shape[1:]))

    def call(self, function, *arguments, **options):
        work = function(*arguments, **options, group=self.group, async_op=self.own.random() < 0.5)
        if work is not None:
            work.wait()


def agrees_with_gloo(call):
    def run(job):
        for attempt in range(job.rounds):
            ours, theirs = (Trial(job, (call.__name__, attempt), is_gloo) for is_gloo in (False, True))
            expect_equal(call(ours), call(theirs), f"round {attempt}, {ours.dtype}, {ours.op}")

    run.__name__ = call.__name__
    return scenario(run)


@agrees_with_gloo
def all_reduce(trial):
    data = trial.tensor(trial.shape())
    trial.call(dist.all_reduce, data, trial.op)
    return data


@agrees_with_gloo
def broadcast(trial):
    data = trial.tensor(trial.shape())
    trial.call(dist.broadcast, data, trial.root)
    return data


@agrees_with_gloo
def reduce(trial):
    data = trial.tensor(trial.shape())
    before = data.clone()
    trial.call(dist.reduce, data, trial.root, trial.op)
    return before if trial.is_gloo and trial.job.rank != trial.root else data  # Gloo spoils the others' tensors


@agrees_with_gloo
def all_gather(trial):
    shape = trial.shape()
    outputs = trial.tensors(shape)
    trial.call(dist.all_gather, outputs, trial.tensor(shape))
    return outputs


@agrees_with_gloo
def all_gather_single(trial):
    shape = trial.shape()
    output = trial.whole(shape)
    trial.call(dist.all_gather_single, output, trial.tensor(shape))
    return output


@agrees_with_gloo
def reduce_scatter(trial):
    shape = trial.shape()
    output = trial.tensor(shape)
    trial.call(dist.reduce_scatter, output, trial.tensors(shape), trial.op)
    return output


@agrees_with_gloo
def reduce_scatter_single(trial):
    shape = trial.shape()
    output = trial.tensor(shape)
    trial.call(dist.reduce_scatter_single, output, trial.whole(shape), trial.op)
    return output


@agrees_with_gloo
def gather(trial):
    shape = trial.shape()
    outputs = trial.tensors(shape) if trial.job.rank == trial.root else None
    real = torch.view_as_real if trial.is_gloo and trial.dtype.is_complex else lambda same: same  # Gloo's lacks them
    trial.call(dist.gather, real(trial.tensor(shape)), outputs and list(map(real, outputs)), trial.root)
    return outputs or []


@agrees_with_gloo
def scatter(trial):
    shape = trial.shape()
    output = trial.tensor(shape)
    trial.call(dist.scatter, output, trial.tensors(shape) if trial.job.rank == trial.root else None, trial.root)
    return output


@agrees_with_gloo
def all_to_all_single(trial):
    shape = trial.shape()
    output = trial.whole(shape)
    trial.call(dist.all_to_all_single, output, trial.whole(shape))
    return output


def uneven_rows(trial):
    """The rows that this rank receives from each rank and sends to each, and the shape of a row."""
    most, *row = trial.shape()
    ranks = range(trial.job.size)
    rows = [[trial.shared.choice([0, trial.shared.randint(0, most), most]) for _ in ranks] for _ in ranks]
    return [sent[trial.job.rank] for sent in rows], rows[trial.job.rank], row


@agrees_with_gloo
def all_to_all_single_uneven(trial):
    received, sent, row = uneven_rows(trial)
    output = trial.tensor((sum(received), *row))
    trial.call(dist.all_to_all_single, output, trial.tensor((sum(sent), *row)), received, sent)
    return output


@agrees_with_gloo
def all_to_all_of_uneven_lists(trial):
    received, sent, row = uneven_rows(trial)
    outputs, inputs = ([trial.tensor((rows, *row)) for rows in side] for side in (received, sent))
    if not trial.is_gloo:
        trial.call(dist.all_to_all, outputs, inputs)
        return torch.cat(outputs)
    output = torch.cat(outputs)
    trial.call(dist.all_to_all_single, output, torch.cat(inputs), received, sent)
    return output


@agrees_with_gloo
def batch_isend_irecv(trial):
    shape, job = trial.shape(), trial.job
    output = trial.tensor(shape)
    send = dist.P2POp(dist.isend, trial.tensor(shape), job.right, trial.group)
    for work in dist.batch_isend_irecv([send, dist.P2POp(dist.irecv, output, job.left, trial.group)]):
        work.wait()
    return output


@agrees_with_gloo
def all_reduce_coalesced(trial):
    tensors = [trial.tensor(trial.shape()) for _ in range(3)]
    trial.call(dist.all_reduce_coalesced, tensors, trial.op)
    return tensors


@agrees_with_gloo
def all_gather_coalesced(trial):
    shapes = [trial.shape() for _ in range(3)]
    outputs = [[trial.tensor(shape) for shape in shapes] for _ in range(trial.job.size)]
    trial.call(dist.all_gather_coalesced, outputs, [trial.tensor(shape) for shape in shapes])
    return outputs


@agrees_with_gloo
def coalescing_manager(trial):
    shapes = [trial.shape() for _ in range(2)]
    parts, wholes = [trial.tensor(shape) for shape in shapes], [trial.whole(shape) for shape in shapes]
    with dist._coalescing_manager(trial.group):
        for part, whole in zip(parts, wholes):
            dist.reduce_scatter_single(part, whole, trial.op, trial.group)
    with dist._coalescing_manager(trial.group):
        for part, whole in zip(parts, wholes):
            dist.all_gather_single(whole, part, trial.group)
    return wholes


@scenario
def a_transposed_tensor_is_reduced_as_gloo_reduces_it(job):
    theirs = small_values((5, 7), torch.float32, job.rank).t()
    ours = theirs.clone().to(job.device)
    dist.all_reduce(theirs, group=job.gloo)
    dist.all_reduce(ours)
    expect_equal(ours, theirs)


@scenario
def sparse_all_reduce(job):
    theirs = (small_values((9, 4), torch.float32, job.rank) * (job.rank != 1)).to_sparse(1)
    ours = theirs.clone().to(job.device)
    dist.all_reduce(theirs, group=job.gloo)
    dist.all_reduce(ours)
    expect_equal(ours.to_dense(), theirs.to_dense())


@scenario
def object_collectives(job):
    def run(group):
        everyone, at_root, told, dealt, passed = [None] * job.size, [None] * job.size, [job.rank, "x"], [None], [None]
        dist.all_gather_object(everyone, {"rank": "r" * job.rank}, group)
        dist.gather_object([job.rank] * job.rank, at_root if job.rank == 0 else None, 0, group)
        dist.broadcast_object_list(told, job.size - 1, group)
        dist.scatter_object_list(dealt, [str(rank) * rank for rank in range(job.size)], 0, group)
        if job.rank == 0:
            dist.send_object_list([{1, 2}], 1, group)
        if job.rank == 1:
            dist.recv_object_list(passed, 0, group)
        return everyone, at_root, told, dealt, passed

    assert run(None) == run(job.gloo)
