"""Buffers of maps that can be computed from a task's `info`, so that the checkpoint of a large grid can omit them."""

from functools import partial

from torch import Tensor, nn

from hybridcast.core.domain import Domain, Grid
from hybridcast.data.rounding import is_large


def register_derived(module: nn.Module, name: str, values: Tensor, domain: Domain) -> None:
    """Register a buffer. On a large grid, checkpoints omit it unless it was loaded or passed to `keep_stored`."""
    module.register_buffer(name, values, persistent=not (isinstance(domain, Grid) and is_large(domain.shape)))
    module.register_load_state_dict_pre_hook(partial(_make_room, name))


def keep_stored(module: nn.Module, name: str) -> None:
    """Store a derived buffer in checkpoints from now on, because its values may no longer follow from the `info`."""
    module.register_buffer(name, module.get_buffer(name))


def _make_room(name: str, module: nn.Module, state: dict[str, Tensor], prefix: str, *_: object) -> None:
    """Resize the buffer to the stored values, if any. A parent model's normals may have more or fewer harmonics."""
    if (stored := state.get(prefix + name)) is not None:
        module.register_buffer(name, module.get_buffer(name).new_empty(stored.shape))
