"""The plain inputs of a model of maps or sites, and the `Batch` that its task takes in their place."""

import re
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from hybridcast.core.data_settings import DataSettings
from hybridcast.core.domain import Places
from hybridcast.core.time_axis import STANDARD, UNITS, TimeAxis
from hybridcast.data import insolation
from hybridcast.data.batches import Batch, Coordinates, batch_first
from hybridcast.data.forecasts.streams import EARLIER, ISSUED, LEAD
from hybridcast.data.info import DatasetInfo
from hybridcast.data.scaling import Statistics
from hybridcast.data.store import MAPS
from hybridcast.data.streams import BOUNDARY
from hybridcast.data.windows import Windows, WindowSpec
from hybridcast.export.graph import Port, Tensors, made_up
from hybridcast.export.places import Space
from hybridcast.export.variables import describe_channels

HISTORY, FORCINGS, STATICS, TIME, SITE, LATITUDE = "history", "forcings", "statics", "time", "site", "latitude"
MEANINGS = {
    HISTORY: "The values at the steps up to time, from the oldest.",
    FORCINGS: "The values at the steps after time, which are to be predicted.",
    STATICS: "The values that don't change in time.",
    BOUNDARY: "The values at the steps after time. Only the outer {} cells are read.",
    MAPS: "The maps at the steps up to time, from the oldest.",
    ISSUED: "The members of the newest raw forecast of {}, at the steps after time.",
    EARLIER: "For each step up to time, the members' mean of the newest forecast of {} that was known a step earlier.",
    LEAD: "For each step after time, the number of steps from the issue of its raw forecast of {} to that step.",
    SITE: "The site's position in the list sites, counted from 0, or -1 for a site that is not in it.",
    LATITUDE: "The site's latitude, from which the potential radiation is computed.",
    TIME: "The time of the last step of history, or of maps.",
}


@dataclass(frozen=True)
class Field:
    """An input that holds variables, with the statistics of each channel."""

    port: Port
    space: Space
    statistics: list[Statistics]


class TracedCoordinates(Coordinates):
    """Coordinates whose times are a tensor, and so can be an input of a graph."""

    def __init__(self, window: WindowSpec, time_axis: TimeAxis, ordinals: Tensor) -> None:
        seconds = ordinals * time_axis.duration // time_axis.stride  # A month counts as a twelfth of a year.
        super().__init__(Windows.joined(window, []), cast(np.ndarray, seconds[:, window.past :]), np.zeros((0, 2)))
        self.time_axis, self._ordinals = time_axis, ordinals

    def ordinals(self) -> Tensor:
        return self._ordinals


class WindowInputs:
    """The inputs that make up a `window` of the data that `info` describes."""

    def __init__(self, info: DatasetInfo, data: DataSettings, window: WindowSpec) -> None:
        self.info, self.window, self.space, roles = info, window, Space.of(info), info.roles
        self.computes_sunshine = _is_computed_sunshine(info, data)
        unread = {*roles.diagnostics, *(roles.targets if info.paired and data.hides_own_past else ())}
        unread |= {insolation.NAME} if self.computes_sunshine else set()
        self.names = {
            HISTORY: [name for name in window.known_past(roles) if name not in unread],
            FORCINGS: [name for name in roles.forcings if window.horizon and name not in unread],
            STATICS: list(roles.statics) if info.statics is None else [],
            BOUNDARY: list(roles.state) if window.boundary else [],
        }
        # An emulator's drivers depend on time alone.
        driven = Space(info) if info.emulates else self.space
        steps = {HISTORY: {"step": window.history}, FORCINGS: {"step": window.horizon}, STATICS: {}}
        steps[BOUNDARY] = steps[FORCINGS]
        self.fields = {
            key: self._field(key, steps[key], names, info, driven) for key, names in self.names.items() if names
        }
        for key, paired in info.paired.items():
            self.fields[key] = self._field(key, steps[HISTORY], list(paired.roles.varying), paired, Space.of(paired))
        for name in info.forecasts:
            self.fields |= self._raw_forecast(name)
        self.ports = [each.port for each in self.fields.values()]
        self.ports.append(Port(TIME, {}, MEANINGS[TIME], describe_time(info.time_axis), "int64"))
        if not info.domain.dims:
            self.ports.append(Port(SITE, {}, MEANINGS[SITE], dtype="int64"))
            if self.computes_sunshine:
                self.ports.append(Port(LATITUDE, {}, MEANINGS[LATITUDE], {"units": "degrees_north"}))

    def _field(self, key: str, steps: dict[str, int], names: list[str], info: DatasetInfo, space: Space) -> Field:
        sizes, meaning = steps | {"channel": len(names)} | space.sizes, MEANINGS[key].format(self.window.boundary)
        port = Port(key, sizes, meaning, describe_channels(names, info))
        return Field(port, space, [info.file_statistics[name] for name in names])

    def _raw_forecast(self, name: str) -> dict[str, Field]:
        """Return the fields of a variable that is post-processed, by the names of their streams."""
        variable, window, space = self.info.forecasts[name], self.window, self.space
        stem, units = re.sub(r"\W", "_", name, flags=re.ASCII), variable.attributes.get("units", "")
        shapes = {
            ISSUED: (f"raw_{stem}", {"step": window.horizon, "member": variable.members} | space.sizes, units),
            EARLIER: (f"earlier_{stem}", {"step": window.history, "member": 1} | space.sizes, units),
            LEAD: (f"lead_{stem}", {"step": window.horizon, "member": 1}, "steps"),
        }
        fields = {}
        for stream, (label, sizes, unit) in shapes.items():
            port = Port(label, sizes, MEANINGS[stream].format(name), {"variable": name, "units": unit})
            leads = [Statistics(mean=window.horizon, nonnegative=True)]
            each = (Space(self.info), leads) if stream == LEAD else (space, [variable.statistics] * sizes["member"])
            fields[stream + name] = Field(port, *each)
        return fields

    def batch(self, given: Tensors) -> Batch:
        """Build the task's batch from the inputs."""
        info, window, roles, axis = self.info, self.window, self.info.roles, self.info.time_axis
        values = {key: each.space.to_model(given[each.port.name]) for key, each in self.fields.items()}
        values = {key: each.masked_fill(each.isinf(), torch.nan) for key, each in values.items()}  # As reading does.
        ordinals = given[TIME][:, None] + axis.stride * torch.arange(1 - window.history, 1 + window.horizon)
        seen, ahead = values.get(HISTORY), values.get(FORCINGS)
        if seen is not None and info.emulates:
            seen = seen[..., None, None].expand(-1, -1, -1, *info.domain.shape)
        times = ordinals[:, : window.history], ordinals[:, window.history :]
        past = self._channels(window.known_past(roles), seen, self.names[HISTORY], times[0], given)
        if window.horizon:
            future = self._channels(roles.forcings, ahead, self.names[FORCINGS], times[1], given)
        else:
            past, future = past[:, : window.past], past[:, window.past :]
        statics = values[STATICS][:, None] if STATICS in values else self._blank(ordinals[:, :1], 0)
        if info.statics is not None:
            statics = torch.from_numpy(info.statics).expand(ordinals.shape[0], 1, *info.statics.shape)
        streams = {key: batch_first(each) for key, each in values.items() if key not in self.names}
        if window.boundary:
            edge = torch.from_numpy(info.domain.boundary(window.boundary))
            streams[BOUNDARY] = values[BOUNDARY].where(edge, torch.nan)
        return Batch(
            past=batch_first(past),
            future=batch_first(future),
            statics=batch_first(statics),
            truth=batch_first(self._blank(ordinals[:, window.past :], len(roles.targets))),
            phases=torch.stack(axis.phases_at(ordinals.double()), dim=-1).float(),
            site=given[SITE] if SITE in given else torch.zeros_like(given[TIME]),
            coordinates=TracedCoordinates(window, axis, ordinals),
            corner=torch.zeros(0, 2, dtype=torch.long),
            streams=streams,
        )

    def _blank(self, times: Tensor, channels: int) -> Tensor:
        return torch.full((*times.shape, channels, *self.info.domain.shape), torch.nan)

    def _channels(
        self, wanted: tuple[str, ...], values: Tensor | None, names: list[str], times: Tensor, given: Tensors
    ) -> Tensor:
        """Complete the (batch, time, channel, *space) values of some `names` with the other `wanted` variables."""
        if values is not None and tuple(names) == wanted:
            return values
        parts = [self._blank(times, 0)]
        for name in wanted:
            if values is not None and name in names:
                parts.append(values.narrow(2, names.index(name), 1))
            else:
                is_computed = name == insolation.NAME and self.computes_sunshine
                parts.append(self._sunshine(times, given)[:, :, None] if is_computed else self._blank(times, 1))
        return torch.cat(parts, dim=2)

    def _sunshine(self, ordinals: Tensor, given: Tensors) -> Tensor:
        axis, domain = self.info.time_axis, self.info.domain
        _, time_of_year = axis.phases_at(insolation.middle_days(ordinals, axis.seconds).double())
        if isinstance(domain, Places):
            latitude, time_of_year = torch.tensor(domain.north).float(), time_of_year[..., None, None]
        else:
            latitude = given[LATITUDE][:, None]
        return insolation.daily_mean(latitude, time_of_year.float(), torch)

    def example(self, samples: int) -> tuple[Tensors, Batch]:
        """Make up the inputs, and return them with a batch whose times are worked out as those of the files are."""
        info, window, axis, random = self.info, self.window, self.info.time_axis, np.random.default_rng(0)
        given = {}
        for each in self.fields.values():
            shape = [samples, *each.port.sizes.values()]
            shape.pop(dim := len(shape) - len(each.space.sizes) - 1)
            given[each.port.name] = torch.stack([made_up(own, tuple(shape), random) for own in each.statistics], dim)
        last = max(segment.last for segment in info.segments_of("train"))
        steps = np.arange(1 - window.history, 1 + window.horizon) - 7 * np.arange(samples)[:, None]
        times = axis.advance(np.full(steps.shape, last), steps)
        given[TIME] = torch.tensor(axis.ordinals(times[:, window.history - 1]))
        if not info.domain.dims:  # The second site is a new one.
            given[SITE] = torch.tensor([len(info.sites) - 1, -1, 0]).repeat(samples)[:samples]
            given |= {LATITUDE: torch.linspace(50, -70, samples)} if self.computes_sunshine else {}
        keys = np.column_stack([times[:, 0] % 2**62, np.zeros(samples, int)])
        coordinates = Coordinates(Windows.joined(window, []), times[:, window.past :], keys)
        coordinates.time_axis = axis
        phases = torch.from_numpy(axis.phases(times)).float()
        return given, self.batch(given)._replace(coordinates=coordinates, phases=phases)


def _is_computed_sunshine(info: DatasetInfo, data: DataSettings) -> bool:
    """Tell whether the potential radiation follows from the latitude and from the model's own times alone."""
    described = info.attributes.get(insolation.NAME, {}) if insolation.NAME in info.roles.drivers else {}
    is_computed = described.get("long_name") == insolation.ATTRIBUTES["long_name"]
    return is_computed and not data.step and not info.time_axis.months


def describe_time(axis: TimeAxis) -> dict[str, Any]:
    """Say how a time is passed as one number."""
    if axis.months:
        units, how = "months since 1970-01", "12 * (year - 1970) + month - 1"
    elif axis.calendar == STANDARD:
        units, how = UNITS, "times.astype('datetime64[s]').astype('int64')"
    else:
        units, how = UNITS, f"cftime.date2num(times, '{UNITS}', '{axis.calendar}')"
    return {"units": units, "calendar": axis.calendar, "step": axis.stride, "from_dates": how}
