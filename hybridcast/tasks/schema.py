"""What a checkpoint stores about its data, key by key.

These keys belong to the checkpoint's format, so they stay as they are when a class or a field is renamed. A change to
them needs a new `checkpoint.FORMAT` and a migration.
"""

from typing import Any

from hybridcast.core.grid import Grid
from hybridcast.core.serialization import from_plain, to_plain
from hybridcast.core.time_axis import Clock
from hybridcast.data.climatology import Climatology
from hybridcast.data.info import Description
from hybridcast.data.roles import Roles
from hybridcast.data.scaling import Statistics
from hybridcast.data.splits import Segment
from hybridcast.data.windows import Frame
from hybridcast.tasks.sample_info import Catalogue

ROLES = ("targets", "inputs", "forcings", "statics", "diagnostics")
GRID = ("north", "east", "area", "geographic", "periodic")
SEGMENT = ("split", "site", "first", "last")
STATISTICS = ("mean", "std", "change", "variance", "gappy", "transform", "knee", "lower", "upper", "span", "direct")
SAMPLES = ("target", "sizes", "trained", "held_out", "classes", "counts", "tokenizer")


def dump_dataset_info(description: Description) -> dict[str, Any]:
    """Return the stored form of what a model knows about its maps or sites."""
    frame = description.frame
    stored = {
        "roles": _fields(description.roles, ROLES),
        "attributes": description.attributes,
        "clock": _fields(description.clock, ("calendar", "seconds", "months")),
        "frame": {"past": frame.past, "future": frame.future, "simulates": frame.simulates, "rim": frame.rim},
        "grid": _fields(description.grid, GRID),
        "sites": description.sites,
        "simulated": description.simulated,
        "segments": [_fields(segment, SEGMENT) for segment in description.segments],
        "statistics": {name: _fields(each, STATISTICS) for name, each in description.statistics.items()},
        "site_spreads": description.site_spreads,
        "climatology": _fields(description.climatology, ("table", "mean")),
        "cycles": description.cycles,
        "maps": dump_dataset_info(description.maps) if description.maps else None,
        "layout": description.layout,
        "statics": description.statics,
    }
    return to_plain(stored)


def load_dataset_info(stored: dict[str, Any]) -> Description:
    """Rebuild what a model knows about its maps or sites from its stored form."""
    frame = stored["frame"]
    return Description(
        roles=from_plain(Roles, stored["roles"]),
        attributes=stored["attributes"],
        clock=from_plain(Clock, stored["clock"]),
        frame=Frame(frame["past"], frame["future"], frame["simulates"], frame.get("rim", 0)),
        grid=from_plain(Grid, stored["grid"]) if stored["grid"] else None,
        sites=tuple(stored["sites"]),
        simulated=stored["simulated"],
        segments=tuple(from_plain(list[Segment], stored["segments"])),
        statistics=from_plain(dict[str, Statistics], stored["statistics"]),
        site_spreads=stored["site_spreads"].numpy(),
        climatology=from_plain(Climatology, stored["climatology"]),
        cycles=tuple(stored["cycles"]),
        maps=load_dataset_info(stored["maps"]) if stored.get("maps") else None,
        layout=stored.get("layout", ""),
        statics=None if stored.get("statics") is None else stored["statics"].numpy(),
    )


def dump_sample_info(catalogue: Catalogue) -> dict[str, Any]:
    """Return the stored form of what a model knows about its images or texts."""
    records = {
        "baseline": _fields(catalogue.baseline, ("weight", "bias", "words", "idf")),
        "bands": _fields(catalogue.bands, ("shape", "dtype", "mean", "std")),
    }
    return to_plain({key: getattr(catalogue, key) for key in SAMPLES} | records)


def load_sample_info(stored: dict[str, Any]) -> Catalogue:
    """Rebuild what a model knows about its images or texts from its stored form."""
    return from_plain(Catalogue, stored)


def _fields(record: Any, keys: tuple[str, ...]) -> dict[str, Any] | None:
    return None if record is None else {key: getattr(record, key) for key in keys}
