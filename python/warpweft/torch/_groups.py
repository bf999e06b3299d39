"""Registers the back end with torch.distributed, and finds it again in a process group."""

from __future__ import annotations

import functools
import multiprocessing.util
import os
import sys
from typing import Any, Union

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import _DistributedBackendOptions

from . import _native

NAME = "warpweft"
Device = Union[torch.device, str, int, None]
Native = Any  # an object of the compiled module


def register() -> None:
    """Importing `warpweft.torch` calls this. So does PyTorch, when it is asked for a back end of this name."""
    _native.module()
    dist.Backend.register_backend(NAME, _make_backend, extended_api=True, devices=["cpu", "cuda"])


def _make_backend(group: _DistributedBackendOptions, pg_options: object) -> Native:
    _close_at_exit(os.getpid())
    return _native.module().make_backend(
        group.store, group.group_rank, group.group_size, group.timeout, group.group_id, group.global_ranks_in_group
    )


@functools.cache
def _close_at_exit(process: int) -> None:
    """Unlike `atexit`, this also runs in a process that multiprocessing has forked."""
    multiprocessing.util.Finalize(None, _close_all, exitpriority=0)


def _close_all() -> None:
    uncaught = getattr(sys, "last_value", None)
    _native.module().close_all("" if uncaught is None else f"it is exiting with {uncaught!r}")


def exception_in_flight() -> str:
    """The module calls this as a group ends. It is empty unless an exception is being handled or was not caught."""
    raised = sys.exc_info()[1] or getattr(sys, "last_value", None)
    is_success = isinstance(raised, GeneratorExit) or (isinstance(raised, SystemExit) and not raised.code)
    return "" if raised is None or is_success else repr(raised)


def resolve(device: Device) -> torch.device:
    """As PyTorch's factories do: None is the default device, and a GPU with no index is the current one."""
    return torch.empty(0, device=device).device


def backend_of(group: dist.ProcessGroup | None, device: torch.device) -> Native:
    if group is None and not dist.is_initialized():
        raise RuntimeError('warpweft: there is no process group yet; call init_process_group("warpweft") first')
    chosen = dist.group.WORLD if group is None else group
    if not isinstance(chosen, dist.ProcessGroup):
        raise ValueError("warpweft: this rank is not in the group")
    backend = chosen._get_backend(device)
    backend = getattr(backend, "wrapped_pg", backend)  # under TORCH_DISTRIBUTED_DEBUG=DETAIL
    if not isinstance(backend, _native.module().Backend):
        raise ValueError(f"warpweft: this group's back end for {device.type} tensors is {backend.name()}, not {NAME}")
    return backend
