"""Maps that follow from a task's `info`, which the checkpoint of a large grid therefore needn't store as well."""

from functools import partial

from torch import Tensor, nn

from hybridcast.core.domain import Domain, Grid
from hybridcast.data.rounding import is_large


def register_derived(module: nn.Module, name: str, values: Tensor, domain: Domain) -> None:
    """Register a buffer, which on a large grid is stored only once it has been loaded or passed to `keep_stored`."""
    module.register_buffer(name, values, persistent=not (isinstance(domain, Grid) and is_large(domain.shape)))
    module.register_load_state_dict_pre_hook(partial(_make_room, name))


def keep_stored(module: nn.Module, name: str) -> None:
    """Store a derived buffer from now on, because it may have other values than those that follow from the `info`."""
    module.register_buffer(name, module.get_buffer(name))


def _make_room(name: str, module: nn.Module, state: dict[str, Tensor], prefix: str, *_: object) -> None:
    """Take the shape of the stored values, if there are any. A parent's normals may have other harmonics."""
    if (stored := state.get(prefix + name)) is not None:
        module.register_buffer(name, module.get_buffer(name).new_empty(stored.shape))
