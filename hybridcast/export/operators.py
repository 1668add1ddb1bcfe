"""Plain stand-ins for the operators that ONNX lacks, or that its runtimes get wrong."""

from collections.abc import Callable, Sequence
from functools import reduce
from types import SimpleNamespace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

# The most steps over which a gap is filled, in a record whose length the graph leaves open.
LONGEST_RECORD = 2**20


def _cummax(values: Tensor, dim: int) -> SimpleNamespace:
    """Take the running maximum, by doubling how far each value has looked back."""
    size, reach = values.shape[dim], 1
    while reach < (size if isinstance(size, int) else LONGEST_RECORD):
        values = values.maximum(values.index_select(dim, (torch.arange(size) - reach).clamp_min(0)))
        reach *= 2
    return SimpleNamespace(values=values)


def _nanmedian(values: Tensor, dim: int, keepdim: bool = False) -> SimpleNamespace:
    """Take the lower median of the values that there are, as torch does."""
    count = (~values.isnan()).sum(dim, keepdim=True)
    ranked = values.masked_fill(values.isnan(), torch.inf).sort(dim=dim).values
    median = ranked.gather(dim, (count - 1).clamp_min(0) // 2).masked_fill(count == 0, torch.nan)
    return SimpleNamespace(values=median if keepdim else median.squeeze(dim))


def _embedding_bag(indices: Tensor, table: Tensor, *, mode: str, per_sample_weights: Tensor, **_: Any) -> Tensor:
    """Take weighted sums of a table's rows. ONNX would loop over the sums one by one."""
    if mode != "sum":
        raise NotImplementedError(f"embedding_bag with mode={mode}")
    return (table[indices] * per_sample_weights[..., None]).sum(1)


def _cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Join the tensors that aren't empty. A model has many that are, and whatever makes them can then be dropped."""
    dtype = reduce(torch.promote_types, (each.dtype for each in tensors))
    kept = [each for each in tensors if not _is_zero(each.shape[dim])] or tensors[:1]
    return torch.cat([each if each.dtype == dtype else each.to(dtype) for each in kept], dim)


def _is_zero(size: int | torch.SymInt) -> bool:
    return isinstance(size, int) and size == 0


STAND_INS: dict[Any, Callable[..., Any]] = {
    Tensor.cummax: _cummax,
    Tensor.nanmedian: _nanmedian,
    F.embedding_bag: _embedding_bag,
    torch.cat: _cat,
}


class PlainOperators(TorchFunctionMode):
    """A context in which the stand-ins take the operators' places."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return STAND_INS.get(function, function)(*args, **(kwargs or {}))
