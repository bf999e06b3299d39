"""Hands a window, signals and the world to an extension's kernel, and compares what it does with `all_gather`.

torchrun --standalone --nproc-per-node 3 own_kernel.py
"""

import os
from pathlib import Path

import torch
import torch.distributed as dist
from torch.utils import cpp_extension

import warpweft.torch

HERE = Path(__file__).resolve().parent
ON_GPU = torch.cuda.is_available()  # on ROCm too
WIDTH = 50_001


def load_extension() -> None:
    flags = ["-std=c++20", "-O2", "-DWARPWEFT_SEPARATE_COMPILATION"]  # the last leaves out what makes a world
    cpp_extension.load(
        name="warpweft_example",
        sources=[str(HERE / ("extension.cu" if ON_GPU else "extension.cpp"))],
        extra_include_paths=warpweft.torch.include_paths(),
        extra_cflags=flags,
        extra_cuda_cflags=flags,
        is_python_module=False,
    )


def main() -> None:
    if ON_GPU:
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
        torch.set_default_device("cuda")
    load_extension()
    dist.init_process_group("warpweft")
    torch.manual_seed(dist.get_rank())

    table = warpweft.torch.Window((dist.get_world_size(), WIDTH), dtype=torch.float32)
    arrived = warpweft.torch.Signals(1)
    handles = (warpweft.torch.world_handle(), warpweft.torch.team_handle(), table.handle, arrived.handle)
    for _ in range(3):
        row = torch.randn(WIDTH)
        expected = torch.empty_like(table.tensor)
        dist.all_gather(list(expected), row * row)
        stream = torch.cuda.current_stream().cuda_stream if ON_GPU else 0
        torch.ops.warpweft_example.square_and_share(row, *handles, stream)
        warpweft.torch.synchronize()
        assert torch.equal(table.tensor, expected), "the kernel's table differs from all_gather's"

    print(f"rank {dist.get_rank()} has had {arrived.value(0)} rows, on {table.tensor.device}\n", end="")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
