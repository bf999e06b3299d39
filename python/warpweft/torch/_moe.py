"""A mixture of experts' dispatch and combine, as differentiable functions."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
import torch.distributed as dist
from torch.autograd.function import once_differentiable

from ._groups import Device, Native, backend_of, resolve

_Context = Any  # autograd's, which takes any attribute


@dataclass(frozen=True)
class _Route:
    exchange: MoE
    native: Native
    tokens: int
    unused: torch.Tensor  # a flag for each row


@dataclass(frozen=True)
class Dispatched:
    """The tokens that have come to this rank's experts, expert after expert. Rows that no token uses are zeros."""

    tokens: torch.Tensor
    """[rows, hidden]: a token once for each of its experts here, in the order of source rank and then token."""

    weights: torch.Tensor
    """[rows] of float32: the weights that `combine` will apply."""

    counts: torch.Tensor
    """[local_experts] of int32: how many rows each expert has."""

    offsets: torch.Tensor
    """[local_experts + 1] of int32: each expert's first row, and then the end of the last."""

    _route: _Route = field(repr=False)


class MoE:
    """Sends tokens to the ranks of their experts, and brings the results back. One serves all of a model's layers.

    Every rank makes it, and then makes the same calls and backward passes in the same order. Expert `e` lives on rank
    `e // local_experts`.
    """

    def __init__(
        self,
        experts: int,
        top_k: int,
        max_tokens: int,
        hidden: int,
        *,
        dtype: torch.dtype | None = None,
        device: Device = None,
        group: dist.ProcessGroup | None = None,
        capacity: int = 0,
        alignment: int = 1,
        fixed_shape: bool = False,
    ) -> None:
        self._model = torch.empty(0, dtype=dtype, device=resolve(device))
        if self._model.dtype not in (torch.float32, torch.float16, torch.bfloat16):
            raise ValueError(f"warpweft: MoE takes float32, float16 or bfloat16, not {self._model.dtype}")
        sizes = (experts, top_k, max_tokens, hidden, capacity, alignment)
        if min(sizes) < 0:
            raise ValueError(f"warpweft: MoE takes no negative size, but got {sizes}")
        self._native = backend_of(group, self._model.device)._moe(self._model, *sizes)
        self._tokens, self._weights, self._experts, self._counts, self._offsets = self._native.received()
        self._fixed_shape = fixed_shape
        self._lock = threading.Lock()
        self._copied = torch.cuda.Event() if self._model.is_cuda else None
        self.top_k, self.max_tokens, self.hidden = top_k, max_tokens, hidden
        self.local_experts: int = len(self._counts)

    def dispatch(self, tokens: torch.Tensor, experts: torch.Tensor, weights: torch.Tensor) -> Dispatched:
        """`tokens` is [count, hidden], and `experts` and `weights` are [count, top_k]. An expert of -1 means none."""
        count = len(tokens)
        if count > self.max_tokens:
            raise ValueError(f"warpweft: dispatch got {count} tokens, but max_tokens is {self.max_tokens}")
        self._check("dispatch's tokens", tokens, (count, self.hidden), (self._model.dtype,))
        self._check("dispatch's experts", experts, (count, self.top_k), (torch.int32, torch.int64))
        floats = (torch.float32, torch.float16, torch.bfloat16)
        self._check("dispatch's weights", weights, (count, self.top_k), floats)
        if experts.dtype == torch.int64:  # a bad number must stay one
            experts = experts.clamp(-(2**31), 2**31 - 1).int()
        with self._receiving():
            rows, row_weights, route = _Dispatch.apply(self, tokens, experts, weights.float())
            return Dispatched(rows, row_weights, self._counts.clone(), self._offsets.clone(), route)

    def combine(self, results: torch.Tensor, dispatched: Dispatched) -> torch.Tensor:
        """`results` is like `dispatched.tokens`. Gives each of this rank's tokens the sum of weight times result."""
        if dispatched._route.exchange is not self:
            raise ValueError("warpweft: combine got the dispatch of another MoE")
        self._check("combine's results", results, tuple(dispatched.tokens.shape), (self._model.dtype,))
        if not dispatched.weights.is_inference() and dispatched.weights._version != 0:
            raise ValueError(
                "warpweft: the dispatch's weights were changed in place, but combine applies those that were sent. "
                "Scale the results instead."
            )
        return _Combine.apply(dispatched._route, results, dispatched.weights)

    def _check(self, what: str, given: torch.Tensor, shape: tuple[int, ...], dtypes: tuple[torch.dtype, ...]) -> None:
        if given.shape != shape or given.dtype not in dtypes or given.device != self._model.device:
            raise ValueError(
                f"warpweft: {what} must be {list(shape)} of {' or '.join(map(str, dtypes))} on {self._model.device}, "
                f"not {list(given.shape)} of {given.dtype} on {given.device}"
            )

    @contextlib.contextmanager
    def _receiving(self) -> Iterator[None]:
        """Around a dispatch and the copies of what it received, so that no other thread or stream overwrites that."""
        with self._lock:
            if self._copied is None:
                yield
                return
            if torch.cuda.is_current_stream_capturing():
                raise RuntimeError("warpweft: a graph cannot capture a dispatch, or the backward pass of a combine")
            stream = torch.cuda.current_stream(self._model.device)
            stream.wait_event(self._copied)
            yield
            self._copied.record(stream)

    def _received_tokens(self, route: _Route) -> torch.Tensor:
        """A copy, since the next dispatch overwrites them. What unused rows hold could put a NaN into a gradient."""
        return torch.where(route.unused[:, None], 0, self._tokens[: len(route.unused)])

    def _combine(self, route: _Route, rows: torch.Tensor, weighted: bool) -> torch.Tensor:
        out = self._model.new_empty(route.tokens, self.hidden)
        self._native.combine(route.native, _plain(rows), out, weighted)
        return out


def _plain(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.resolve_neg().contiguous()


class _Dispatch(torch.autograd.Function):
    """Its gradient is a combine without weights."""

    @staticmethod
    def forward(
        ctx: _Context, moe: MoE, tokens: torch.Tensor, experts: torch.Tensor, weights: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor, _Route]:
        native = moe._native.dispatch(_plain(tokens), _plain(experts), _plain(weights))
        rows = len(moe._tokens) if moe._fixed_shape else int(moe._offsets[-1])
        ctx.route = route = _Route(moe, native, len(tokens), moe._experts[:rows] < 0)
        return moe._received_tokens(route), torch.where(route.unused, 0, moe._weights[:rows]), route

    @staticmethod
    @once_differentiable
    def backward(ctx: _Context, of_rows: torch.Tensor, of_row_weights: torch.Tensor, _: None) -> tuple[Any, ...]:
        # Both are sent whatever this rank needs, since another may need them.
        route: _Route = ctx.route
        moe = route.exchange
        of_tokens = moe._combine(route, of_rows, weighted=False)
        of_weights = of_row_weights.new_empty(route.tokens, moe.top_k)
        moe._native.combine_weights(route.native, _plain(of_row_weights), of_weights)
        return None, of_tokens, None, of_weights


class _Combine(torch.autograd.Function):
    """Its gradient is a dispatch along the same route."""

    @staticmethod
    def forward(ctx: _Context, route: _Route, results: torch.Tensor, row_weights: torch.Tensor) -> torch.Tensor:
        ctx.route = route
        ctx.save_for_backward(results, row_weights)
        return route.exchange._combine(route, results, weighted=True)

    @staticmethod
    @once_differentiable
    def backward(ctx: _Context, of_out: torch.Tensor) -> tuple[Any, ...]:
        route: _Route = ctx.route
        results, row_weights = ctx.saved_tensors
        with route.exchange._receiving():
            route.exchange._native.dispatch_again(route.native, _plain(of_out))
            arrived = route.exchange._received_tokens(route).float()
        of_row_weights = torch.where(route.unused, 0, (arrived * results).sum(1))
        return None, (arrived * row_weights[:, None]).to(results.dtype), of_row_weights
