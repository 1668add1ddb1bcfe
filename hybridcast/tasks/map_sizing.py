"""Choosing the sizes of a map network and of its batch from the data, where the settings leave them null."""

import math
from typing import Any

import numpy as np

from hybridcast.core.domain import Grid
from hybridcast.core.points import Points, grid_behind
from hybridcast.core.settings import ModelSettings, Settings
from hybridcast.data.datamodule import maps_in_a_batch
from hybridcast.data.info import DatasetInfo
from hybridcast.data.tiles import tile_shape
from hybridcast.layers.embeddings import patch_grid
from hybridcast.layers.windows import AUTO_TOKENS
from hybridcast.models.vision import DEFAULT_PATCH, Patching

# The keys are sides of a patch. The first side that cuts the map into at most its number of tokens is chosen.
MAX_TOKENS = {2: 16, 4: 200, 8: 1200, 16: 1200, 32: 1200, 64: math.inf}
# With windowed attention, the cost of a token doesn't grow with their number, so patches needn't exceed this side.
MAX_WINDOWED_PATCH = 16
MIN_WIDTH, WIDTH_PER_TARGET, MAX_WIDTH = 96, 16, 512
# A batch has about this many cells, and an epoch at least this many batches.
BATCH_CELLS, MIN_BATCHES = 20_000, 16
MIN_BATCH, MAX_BATCH = 2, 32
# With fewer maps than this, a network would learn by heart what it sees in patches that stay in place.
SHORT_RECORD = 8000
# On fewer values of points than this, a network of the usual width overfits within a few epochs.
FEW_POINT_STEPS, FEW_POINTS_WIDTH = 500_000, 32


def default_patch(shape: tuple[int, int], periodic: bool, windowed: bool) -> tuple[int, int]:
    """Choose a patch's rows and columns. On a periodic grid, prefer a number of columns that divides the grid's."""
    side = next(side for side, most in MAX_TOKENS.items() if math.prod(patch_grid(shape, (side, side))) <= most)
    side = min(side, MAX_WINDOWED_PATCH) if windowed else side
    fitting = [columns for columns in range(side // 2 + 1, 2 * side) if periodic and not shape[1] % columns]
    return side, min(fitting, key=lambda columns: abs(columns - side), default=side)


def default_levels(width: int, patch: int) -> list[int]:
    """Return a width for each halving of the map. From the coarsest level, they are a half, a third, … of `width`."""
    count = max(1, math.ceil(math.log2(max(patch, 1))))
    return [8 * math.ceil(width / share / 8) for share in range(count + 1, 1, -1)]


def _fitting_heads(width: int, heads: int) -> int:
    """Round a width up, so that each head has an even number of channels."""
    return 2 * heads * math.ceil(width / (2 * heads))


def _plain_patch(kind: str, shape: tuple[int, int]) -> int | None:
    """Choose the patch's side for a windowed transformer without levels, or return None to keep its default."""
    if kind == "seq2seq":
        side = DEFAULT_PATCH
        while side < MAX_WINDOWED_PATCH and math.prod(patch_grid(shape, (side, side))) > AUTO_TOKENS:
            side *= 2
        return side
    return MAX_WINDOWED_PATCH if kind == "vit" and Patching().cells(shape)[0] > MAX_WINDOWED_PATCH else None


def with_network_sizes(
    model: ModelSettings, shape: tuple[int, int], periodic: bool = False, targets: int = 1, maps: int = SHORT_RECORD
) -> ModelSettings:
    """Fill in the `model.*` keys that are null, from the maps' shape and the numbers of targets and training maps."""
    given = {key: value for key, value in model.options.items() if value is not None}
    if not model.has_levels:
        patch = _plain_patch(model.kind, shape) if "window" in given and "patch" not in given else None
        return model.model_copy(update={"patch": patch}) if patch else model
    width = int(np.clip(WIDTH_PER_TARGET * targets, MIN_WIDTH, MAX_WIDTH))
    sizes: dict[str, Any] = {
        "width": _fitting_heads(width, given.get("heads", 1)),
        "patch": list(default_patch(shape, periodic, "window" in given)),
        "shifts": maps < SHORT_RECORD,
    } | given
    sizes.setdefault("levels", default_levels(sizes["width"], int(np.max(sizes["patch"]))))
    # With two levels and a long record, the time is better spent on more steps.
    sizes.setdefault("level_depth", int(len(sizes["levels"]) > 2 or maps < SHORT_RECORD))
    return model.model_copy(update=sizes)


def sized_for_maps(settings: Settings, info: DatasetInfo, maps: int) -> Settings:
    """Fill in the network's and the batch's sizes. `maps` is the number of maps in the training split."""
    grid = grid_behind(info.source.domain)
    assert isinstance(grid, Grid)
    shape = tile_shape(settings.data.tile, grid.shape)
    periodic = grid.periodic and shape[1] == grid.shape[1]
    model = settings.model
    if not model.has_levels:
        return settings.model_copy(update={"model": with_network_sizes(model, shape)})
    if (
        isinstance(info.domain, Points)
        and maps * info.domain.count < FEW_POINT_STEPS
        and not model.options.get("width")
    ):
        model = model.model_copy(update={"width": _fitting_heads(FEW_POINTS_WIDTH, model.options.get("heads") or 1)})
    model = with_network_sizes(model, shape, periodic, len(info.roles.targets), maps)
    batch_size = min(BATCH_CELLS / math.prod(shape), maps / MIN_BATCHES)
    batch_size = int(np.clip(2 ** round(math.log2(batch_size)), MIN_BATCH, MAX_BATCH))
    batch_size = min(batch_size, maps_in_a_batch(shape))
    data = settings.data.model_copy(update={"batch_size": settings.data.batch_size or batch_size})
    return settings.model_copy(update={"model": model, "data": data})
