"""The NetCDF file that stores a hybrid model's states for the next run."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import xarray as xr

from hybridcast.core.errors import UserError
from hybridcast.core.time_axis import UNITS
from hybridcast.inference.assembly import site_coordinate
from hybridcast.inference.output import write_netcdf
from hybridcast.tasks.hybrid.task import HybridTask

MODEL = "states_of_model"  # The attribute that marks a file of states. It holds the model's fingerprint.
TITLE = "Simulation by hybridcast: saved states"  # Readers of a folder skip a file with this title.


def fingerprint(task: HybridTask) -> str:
    """Hash all that a hybrid's states depend on: its process model, its parameters' ranges and its weights."""
    physics = task.settings.physics
    ranges = sorted((name, each.default, each.lower, each.upper) for name, each in physics.parameters.items())
    digest = hashlib.sha256(repr((physics.kind, ranges, tuple(task.spans), task.info.roles.names)).encode())
    for _, weight in sorted(task.network.state_dict().items()):
        digest.update(weight.numpy(force=True).tobytes())
    return digest.hexdigest()[:32]


def holds_states(path: Path) -> bool:
    try:
        with xr.open_dataset(path, engine="netcdf4", decode_times=False) as dataset:
            return MODEL in dataset.attrs
    except (OSError, ValueError):
        return False


@dataclass(frozen=True)
class StateFile:
    """Each site's stores at a time shortly before its `last_time`, and its recent data.

    The data starts before the time of the stores, for the networks' trailing predictors. Running the steps after that
    time again rebuilds the routing's memory and the errors that correct a forecast, and lets later files revise those
    steps.
    """

    sites: list[str]
    last_time: np.ndarray  # (site,): the last start, or the last step of a simulation.
    stores_time: np.ndarray  # (site,): the step at whose end the stores were saved.
    stores: np.ndarray  # (site, member, component, state)
    noise_keys: np.ndarray  # (site, 2)
    site_of: np.ndarray  # (row,)
    times: np.ndarray  # (row,)
    values: np.ndarray  # (row, variable)

    def write(self, path: Path, task: HybridTask) -> None:
        clock, states = {"units": UNITS, "calendar": task.info.time_axis.calendar}, task.process.states
        variables = {
            "last_time": ("site", self.last_time, clock),
            "stores_time": ("site", self.stores_time, clock),
            "stores": (("site", "member", "component", "state"), self.stores),
            "state_units": ("state", np.array([each.unit for each in states.values()], str)),
            "noise_keys": (("site", "key"), self.noise_keys),
            "site_of": ("row", self.site_of, {"long_name": "position of the row's site"}),
            "times": ("row", self.times, clock),
            "values": (("row", "variable"), self.values),
        }
        names = {"state": np.array(list(states), str), "variable": list(task.info.roles.varying)}
        attributes = {"title": TITLE, MODEL: fingerprint(task)}
        write_netcdf(xr.Dataset(variables, names | {"site": site_coordinate(self.sites)}, attributes), path)

    @classmethod
    def read(cls, path: Path, task: HybridTask) -> Self:
        """Read the file that `states=` names, or refuse one that this model didn't write."""
        if not path.is_file():
            raise UserError(f"states={path} is no file. Make it first, with save_states={path} on the whole record.")
        if not holds_states(path):
            raise UserError(f"states={path} holds no saved states. Give a file that save_states= wrote.")
        dataset = xr.load_dataset(path, engine="netcdf4", decode_times=False)
        if dataset.attrs[MODEL] != fingerprint(task):
            raise UserError(
                f"states={path} holds the states of another model, which mean nothing to this one. Use that model's "
                "checkpoint, or run this one on the whole record with save_states= and without states=."
            )
        names = [name for name in cls.__dataclass_fields__ if name != "sites"]
        if lacking := [name for name in ("site", *names) if name not in dataset.variables]:
            raise UserError(f"states={path} lacks its {lacking[0]}. Save the states anew from the whole record.")
        return cls([str(site) for site in dataset["site"].to_numpy()], *(dataset[name].to_numpy() for name in names))
