"""Passing between whole tensors and the shards that each rank holds of them under `trainer=fsdp`.

A tensor that is not sharded passes through unchanged, so callers needn't know how the run is distributed.
"""

from typing import Any

from torch import Tensor


def is_sharded(tensor: Tensor) -> bool:
    return hasattr(tensor, "device_mesh")  # Importing DTensor would slow the start of every run.


def whole(tensor: Any) -> Tensor:
    """Gather a tensor from its shards. Every rank must call this for the same tensors, in the same order."""
    return tensor.full_tensor() if is_sharded(tensor) else tensor


def placed_like(tensor: Tensor, weight: Any) -> Tensor:
    """Put a tensor on a weight's device, and keep only this rank's shard of it if the weight is sharded."""
    if is_sharded(tensor) or not is_sharded(weight):
        return tensor.to(weight.device)
    from torch.distributed.tensor import distribute_tensor

    # A shard that stayed a view would keep the whole tensor in memory.
    return distribute_tensor(tensor, weight.device_mesh, weight.placements, src_data_rank=None).clone()
