"""A hybrid model's parameters: the single numbers, each site's, and those that vary in time."""

import numpy as np
import xarray as xr

from hybridcast.data.store import ArrayStore
from hybridcast.inference.assembly import time_coordinate
from hybridcast.inference.batches import inference_batches
from hybridcast.tasks.hybrid.task import HybridTask


def parameters(task: HybridTask, store: ArrayStore, rows: np.ndarray) -> xr.Dataset:
    """The values that `predict` gives over the `rows`, or for an ensemble their mean."""
    index, window, chosen = store.index, task.info.window, task.settings.physics.parameters
    windows = window.scoring_windows(index, rows, index.present)
    sites, firsts = np.unique(index.site_of[windows.first], return_index=True)
    names = [name for name in task.process.parameters if chosen[name].kind in ("neural", "site")]
    varying = any(chosen[name].kind == "neural" for name in names)
    windows = windows if varying else windows[firsts]
    scored = np.concatenate([np.arange(begin, end) for begin, end in zip(windows.begin, windows.end, strict=True)])
    times = np.unique(index.times[scored])
    series = {name: np.full((len(times) if chosen[name].kind == "neural" else 1, len(sites)), np.nan) for name in names}
    for batch in inference_batches(task, store, windows, "Parameters") if names else ():
        some = batch.coordinates.windows
        own = some.first[:, None] + np.arange(some.spec.past, some.spec.length)
        wanted = (own >= some.begin[:, None]) & (own < some.end[:, None])
        diagnostics = task.predict(batch).diagnostics
        time, site = (
            np.searchsorted(times, index.times[own[wanted]]),
            np.searchsorted(sites, index.site_of[own[wanted]]),
        )
        for name in names:
            series[name][time * (chosen[name].kind == "neural"), site] = diagnostics[name].mean(0).numpy()[wanted]

    constants, variables = task.network.constants(), {}
    for name, declared in task.process.parameters.items():
        each = chosen[name]
        attributes = {"long_name": declared.long_name or name, "units": declared.unit, "kind": each.kind}
        attributes |= {"lower": each.lower, "upper": each.upper}  # type: ignore[dict-item]
        if each.kind == "neural":
            variables[name] = xr.Variable(("site", "time"), series[name].T.astype(np.float32), attributes)
        elif each.kind == "site":
            variables[name] = xr.Variable("site", series[name][0].astype(np.float32), attributes)
        else:
            variables[name] = xr.Variable((), np.float32(constants[name].item()), attributes)
    coords = (
        {"site": xr.Variable("site", np.array(index.sites, object)[sites], {"long_name": "site id"}, {"dtype": "S1"})}
        if names
        else {}
    )
    return xr.Dataset(
        variables, coords | ({"time": time_coordinate("time", times, index.time_axis, "time")} if varying else {})
    )
