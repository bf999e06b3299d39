"""A back end for torch.distributed, on CPU, NVIDIA and AMD tensors.

    import warpweft.torch
    torch.distributed.init_process_group("warpweft")

The first import compiles it into a cache.
"""

from ._groups import register
from ._moe import Dispatched, MoE
from ._windows import Signals, Window, include_paths, synchronize, team_handle, world_handle, zeros

__all__ = [
    "Dispatched",
    "MoE",
    "Signals",
    "Window",
    "include_paths",
    "register",
    "synchronize",
    "team_handle",
    "world_handle",
    "zeros",
]

register()
