"""The size of a network, of its batch and of its run, which follow from the data where the settings leave them open."""

import math
from typing import Any

import numpy as np

from hybridcast.core.settings import LIMITS, Settings
from hybridcast.data.info import DatasetInfo

# A forecast has at most this many tokens ahead.
FUTURE_TOKENS = 8
# A batch gives each copy of the network FORECASTS forecasts, or SIMULATED_STEPS simulated steps.
FORECASTS, SIMULATED_STEPS = 256, 2500
# With more data a simulation's batch grows, up to this size, so that a run passes over the data this often.
MOST_SIMULATED_STEPS, PASSES = 8000, 24
# A run takes this many steps for the square root of the number of observed steps in training.
STEPS_PER_ROOT, MIN_STEPS, MAX_STEPS = 4, 100, 4000
# The network gets as many copies as it can, up to MAX_COPIES, while their steps together stay within ALL_STEPS.
ALL_STEPS, MAX_COPIES = 4000, 4
# Each width serves up to the number of observed steps that is its key.
WIDTHS = {10_000: 32, 200_000: 48, 500_000: 64, math.inf: 128}
# With at least this many sites, a simulation can learn how their statics change the response to the forcings.
GATED_FROM_SITES = 50


def sized(settings: Settings, info: DatasetInfo, observations: int) -> Settings:
    """Fill in the keys that are null. `observations` is the number of training steps with an observed target."""
    window, options = info.window, settings.model.options
    steps = int(np.clip(round(STEPS_PER_ROOT * observations**0.5, -1), MIN_STEPS, MAX_STEPS))
    simulated = int(np.clip(PASSES * observations / steps, SIMULATED_STEPS, MOST_SIMULATED_STEPS))
    per_copy = max(4, min(FORECASTS, simulated // window.future)) if window.causal else FORECASTS
    copies = min(MAX_COPIES, ALL_STEPS // steps) if settings.model.members == 1 else 1
    if settings.data.batch_size:
        copies = max(1, min(copies, settings.data.batch_size // per_copy))
    width = next(width for most, width in WIDTHS.items() if observations <= most)
    multiple = 2 * (options.get("heads") or 1)
    trained = {segment.site for segment in info.segments_of("train")}
    model = {
        "gated": window.causal and len(trained) >= GATED_FROM_SITES,
        "width": multiple * math.ceil(width / multiple),
        "copies": copies,
        "patch": options.get("stride") or (1 if window.causal else math.ceil(window.future / FUTURE_TOKENS)),
    }
    copies = (options["copies"] or copies) if "copies" in options else 1
    data = {"batch_size": per_copy * copies, "identify_sites": info.validates_on_training_sites}
    return with_sizes(settings, model, data, steps)


def with_sizes(settings: Settings, model: dict[str, Any], data: dict[str, Any], steps: int) -> Settings:
    """Put these values into the `model.*` and `data.*` keys that are null, and give a run without a limit its steps."""
    model = {key: value for key, value in model.items() if key in settings.model.options}
    update = {"model": _filled(settings.model, model), "data": _filled(settings.data, data)}
    if all(settings.trainer.get(key) is None for key in LIMITS):
        update["trainer"] = settings.trainer | {"max_steps": steps}
    return settings.model_copy(update=update)


def _filled(section: Any, values: dict[str, Any]) -> Any:
    return section.model_copy(update={key: value for key, value in values.items() if getattr(section, key) is None})
