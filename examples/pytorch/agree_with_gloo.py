"""Builds the extension, uses it on PyTorch's own tensors, and compares with torch.distributed's Gloo.

torchrun --standalone --nproc-per-node 3 agree_with_gloo.py
"""

from pathlib import Path

import torch
import torch.distributed as dist
from torch.utils import cpp_extension

HERE = Path(__file__).resolve().parent
ON_GPU = torch.cuda.is_available()  # on ROCm too


def load_extension():
    cpp_extension.load(
        name="warpweft_example",
        sources=[str(HERE / ("extension.cu" if ON_GPU else "extension.cpp"))],
        extra_include_paths=[str(HERE.parents[1] / "include")],  # or warpweft.get_include(), from the wheel
        extra_cflags=["-std=c++20", "-O2"],
        extra_cuda_cflags=["-std=c++20", "-O2"],
        extra_ldflags=["-lfabric"],
        is_python_module=False,
    )


def stream():
    """On the CPU, 0 is warpweft's default stream. PyTorch knows nothing of it, so synchronize before reading."""
    return torch.cuda.current_stream().cuda_stream if ON_GPU else 0


def check_all_reduce(world, device):
    for dtype in (torch.float32, torch.bfloat16, torch.int64):
        for count in (1, 1000, 1_000_003):
            # Sums of small whole numbers are exact in any order, so the two libraries must agree to the bit.
            expected = torch.randint(-8, 9, (count,)).to(dtype)
            tensor = expected.to(device, copy=True)
            dist.all_reduce(expected)
            world.all_reduce(tensor, stream())
            world.synchronize(stream())
            assert torch.equal(tensor.cpu(), expected), f"all_reduce of {count} {dtype} differs"


def check_put(world, device):
    """An all-gather made of puts, into the middle of a tensor whose edges must stay as they are."""
    rank, size, width = dist.get_rank(), dist.get_world_size(), 50_001
    mine = torch.randn(width)
    expected = torch.full((size + 2, width), -1.0)
    table = expected.to(device, copy=True)
    dist.all_gather(list(expected[1:-1]), mine)

    source = mine.to(device)
    if ON_GPU:
        torch.cuda.synchronize()  # peers may write as soon as the table is attached
    inbox = world.attach(table[1:-1])
    for peer in range(size):
        world.put(inbox, peer, rank * width, source, stream())
    world.await_puts(size, stream())
    world.synchronize(stream())
    world.release(inbox)
    assert torch.equal(table.cpu(), expected), "the puts differ from all_gather"


def main():
    load_extension()
    dist.init_process_group("gloo")
    torch.manual_seed(dist.get_rank())
    world = torch.classes.warpweft.Communicator()
    device = torch.device("cuda", world.device()) if ON_GPU else torch.device("cpu")
    check_all_reduce(world, device)
    check_put(world, device)
    print(f"rank {dist.get_rank()} of {dist.get_world_size()} agrees with Gloo, on {device}\n", end="")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
