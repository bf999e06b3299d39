"""A small transformer learns as it does with Gloo."""

import torch
from harness import scenario
from torch import nn

WORDS, WIDTH, STEPS = 16, 32, 12


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(WORDS, WIDTH)
        self.layers = nn.ModuleList(nn.TransformerEncoderLayer(WIDTH, 4, 64, 0.0, batch_first=True) for _ in range(2))
        self.head = nn.Linear(WIDTH, WORDS)

    def forward(self, words):
        hidden = self.embed(words)
        for layer in self.layers:
            hidden = layer(hidden)
        return self.head(hidden)


def losses(job, device, wrap):
    """Each rank has its own batches, so its losses depend on the others' gradients."""
    torch.manual_seed(0)
    model = wrap(Transformer().to(device))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.2)
    generator = torch.Generator().manual_seed(job.rank)
    seen = []
    for _ in range(STEPS):
        words = torch.randint(WORDS, (4, 8), generator=generator).to(device)
        loss = nn.functional.cross_entropy(model(words).flatten(0, 1), (words.flatten() + 1) % WORDS)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        seen.append(loss.item())
    return torch.tensor(seen)


def expect_gloos_losses(job, wrap):
    ours = losses(job, job.device, lambda model: wrap(model, torch.distributed.group.WORLD, job.device))
    theirs = losses(job, "cpu", lambda model: wrap(model, job.gloo, torch.device("cpu")))
    torch.testing.assert_close(ours, theirs, rtol=1e-4 if job.device.type == "cpu" else 1e-2, atol=0)
    assert ours[-1] < ours[0] / 2, ours


@scenario
def ddp(job):
    expect_gloos_losses(
        job, lambda model, group, _: nn.parallel.DistributedDataParallel(model, process_group=group, bucket_cap_mb=0.02)
    )


@scenario
def fsdp2(job):
    from torch.distributed.fsdp import fully_shard

    def shard(model, group, device):
        mesh = torch.distributed.DeviceMesh.from_group(group, device.type)
        for part in [*model.layers, model]:
            fully_shard(part, mesh=mesh)
        return model

    expect_gloos_losses(job, shard)
