"""Tensors that live in windows, signals, and the handles that pass them to an extension's kernels."""

from __future__ import annotations

import math
from collections.abc import Sequence
from datetime import timedelta

import torch
import torch.distributed as dist

from .. import get_include
from .._engines import PACKAGE
from ._groups import Device, backend_of, resolve


class Window:
    """Memory on every rank of a group, which kernels can put to and get from.

    Every rank makes it, in the same order among the group's collectives. The shapes may differ by rank. The window
    lasts as long as `tensor` or any view of that.
    """

    tensor: torch.Tensor
    """This rank's part, which starts as zeros."""

    handle: torch.Tensor
    """For `warpweft_torch::window_of<T>` in an extension."""

    def __init__(
        self,
        shape: int | Sequence[int],
        *,
        dtype: torch.dtype | None = None,
        device: Device = None,
        group: dist.ProcessGroup | None = None,
        atomics: bool = False,
    ) -> None:
        model = torch.empty(shape, dtype=dtype, device="meta")
        on = resolve(device)
        memory, self.handle = backend_of(group, on)._allocate(model.nbytes, on, atomics)
        self.tensor = _typed(memory, model)

    @classmethod
    def attach(cls, tensor: torch.Tensor, *, group: dist.ProcessGroup | None = None, atomics: bool = False) -> Window:
        """A window over a tensor that exists. Its values stay, and the window's `tensor` shares its memory."""
        if tensor.layout != torch.strided or not tensor.is_contiguous() or tensor.is_conj() or tensor.is_neg():
            raise ValueError("warpweft: Window.attach needs a dense, contiguous tensor")
        window = cls.__new__(cls)
        memory, window.handle = backend_of(group, tensor.device)._attach(tensor, atomics)
        window.tensor = _typed(memory, tensor)
        return window


def _typed(memory: torch.Tensor, model: torch.Tensor) -> torch.Tensor:
    """It shares the storage without being a view, so autograd treats it as any new tensor."""
    return torch.empty(0, dtype=model.dtype, device=memory.device).set_(memory.untyped_storage(), 0, model.shape)


def zeros(
    *shape: int | Sequence[int],
    dtype: torch.dtype | None = None,
    device: Device = None,
    group: dist.ProcessGroup | None = None,
) -> torch.Tensor:
    """As `torch.zeros`, but in a window, where long collectives use it with no copy. Every rank calls it."""
    return Window(torch.empty(*shape, device="meta").shape, dtype=dtype, device=device, group=group).tensor


class Signals:
    """64-bit counters on every rank of a group, which start at 0. Every rank makes them."""

    handle: torch.Tensor
    """For `warpweft_torch::signals_of` in an extension."""

    def __init__(self, count: int, *, device: Device = None, group: dist.ProcessGroup | None = None) -> None:
        if count < 0:
            raise ValueError(f"warpweft: Signals needs a count of 0 or more, not {count}")
        on = resolve(device)
        self._array = backend_of(group, on)._signals(count, on)
        self.handle = self._array.handle()

    def value(self, index: int) -> int:
        """This rank's counter."""
        return self._array.value(index)

    def wait_until(self, index: int, value: int, timeout: timedelta | None = None) -> bool:
        """Blocks until this rank's counter has reached `value`, and says whether it did in time."""
        return self._array.wait_until(index, value, math.inf if timeout is None else timeout.total_seconds())


def world_handle(*, device: Device = None, group: dist.ProcessGroup | None = None) -> torch.Tensor:
    """For `warpweft_torch::world_of`. The world's ranks are the group's, and it lasts as long as the group."""
    on = resolve(device)
    return backend_of(group, on)._handles(on)[0]


def team_handle(*, device: Device = None, group: dist.ProcessGroup | None = None) -> torch.Tensor:
    """For `warpweft_torch::team_of`. The group's own collectives use channel 0, so a kernel takes another."""
    on = resolve(device)
    return backend_of(group, on)._handles(on)[1]


def synchronize(*, device: Device = None, group: dist.ProcessGroup | None = None) -> None:
    """Waits for the current stream and this rank's calls, puts and gets, and raises the group's failure if it has one.

    With no `device`, it does so on the CPU and on the GPU that the group has used.
    """
    on = resolve(device)
    backend = backend_of(group, on)
    if device is None:
        backend._synchronize_all()
    else:
        backend._synchronize(on)


def include_paths() -> list[str]:
    """The folders that an extension needs, for warpweft's headers and `<warpweft_torch/handles.hpp>`."""
    return [get_include(), str(PACKAGE / "include")]
