"""What a checkpoint stores about its data, key by key.

These keys belong to the checkpoint's format, so they stay as they are when a class or a field is renamed. A change to
them needs a new `checkpoint.FORMAT` and a migration.
"""

from typing import Any

from hybridcast.core.serialization import dump_domain, from_plain, load_domain, to_plain
from hybridcast.core.time_axis import TimeAxis
from hybridcast.data.anomalies import Anomalies
from hybridcast.data.applicability import Applicability
from hybridcast.data.forecasts.variables import ForecastVariable
from hybridcast.data.gaps.window import GapFilling
from hybridcast.data.info import DatasetInfo
from hybridcast.data.product_filling import ProductFilling
from hybridcast.data.roles import Roles
from hybridcast.data.samples import SampleInfo
from hybridcast.data.scaling import Statistics
from hybridcast.data.splits import Segment
from hybridcast.data.statistics import Climatology
from hybridcast.data.store import MAPS
from hybridcast.data.tables.samples import TableInfo
from hybridcast.data.windows import Forecast, Simulation, WindowSpec

ROLES = ("targets", "inputs", "forcings", "statics", "diagnostics")
SEGMENT = ("split", "site", "first", "last")
STATISTICS = (
    *("mean", "std", "change", "variance", "gappy", "transform", "knee"),
    *("lower", "upper", "span", "direct", "nonnegative", "skewed"),
)
FILLING = ("names", "sites", "centre", "scale", "lowest", "sources", "moments")
HARMONICS = ("coefficients", "origin")
TABLE = ("attributes", "quantiles", "means", "sizes", "trained", "synthetic", "slopes")
APPLICABILITY = ("names", "classes", "centre", "scale", "samples", "mean_distance", "threshold")
SAMPLES = ("target", "sizes", "trained", "held_out", "classes", "counts", "tokenizer")


def dump_dataset_info(info: DatasetInfo) -> dict[str, Any]:
    """Return the stored form of what a model knows about its maps or sites."""
    window = info.window
    simulates = isinstance(window, Simulation)
    stored: dict[str, Any] = {
        "roles": _fields(info.roles, ROLES),
        "attributes": info.attributes,
        "clock": _fields(info.time_axis, ("calendar", "seconds", "months")),
        "frame": {"past": window.past, "future": window.future, "simulates": simulates, "rim": window.boundary},
        "grid": dump_domain(info.domain),
        "sites": info.sites,
        "simulated": info.synthetic,
        "segments": [_fields(segment, SEGMENT) for segment in info.segments],
        "statistics": {name: dump_statistics(each) for name, each in info.statistics.items()},
        "site_spreads": info.site_spreads,
        "climatology": _fields(info.climatology, ("table", "mean")),
        "cycles": info.cycles,
        "maps": dump_dataset_info(info.paired[MAPS]) if MAPS in info.paired else None,
        "layout": info.layout,
        "statics": info.statics,
        "event_levels": info.event_levels,
    }
    if info.anomalies:
        stored["anomalies"] = {
            name: {
                "statistics": dump_statistics(each.statistics),
                "normals": _fields(each.normals, HARMONICS),
                "untransformed": _fields(each.untransformed, HARMONICS),
            }
            for name, each in info.anomalies.variables.items()
        }
    if info.autocorrelation is not None:
        stored["autocorrelation"] = info.autocorrelation
    if isinstance(window, GapFilling):
        stored["gap_reach"] = window.reach
    if info.filling:
        stored["filling"] = _fields(info.filling, FILLING)
    if info.applicability:
        stored["applicability"] = _fields(info.applicability, APPLICABILITY)
    if info.forecasts:
        stored["forecasts"] = {
            name: {
                "members": each.members,
                "attributes": each.attributes,
                "statistics": _fields(each.statistics, STATISTICS),
            }
            for name, each in info.forecasts.items()
        }
    return to_plain(stored)


def dump_statistics(statistics: Statistics) -> dict[str, Any] | None:
    """Return the stored form of a variable's statistics. Only a category has `classes`."""
    return _fields(statistics, (*STATISTICS, "classes") if statistics.classes else STATISTICS)


def load_dataset_info(stored: dict[str, Any]) -> DatasetInfo:
    """Rebuild what a model knows about its maps or sites from its stored form."""
    window = stored["frame"]
    window_type = Simulation if window["simulates"] else Forecast
    spec: WindowSpec = window_type(window["past"], window["future"], window.get("rim", 0))
    if "gap_reach" in stored:
        spec = GapFilling(window["past"], window["future"], reach=stored["gap_reach"])
    return DatasetInfo(
        roles=from_plain(Roles, stored["roles"]),
        attributes=stored["attributes"],
        time_axis=from_plain(TimeAxis, stored["clock"]),
        window=spec,
        domain=load_domain(stored["grid"]),
        sites=tuple(stored["sites"]),
        synthetic=stored["simulated"],
        segments=tuple(from_plain(list[Segment], stored["segments"])),
        statistics=from_plain(dict[str, Statistics], stored["statistics"]),
        site_spreads=stored["site_spreads"].numpy(),
        climatology=from_plain(Climatology, stored["climatology"]),
        cycles=tuple(stored["cycles"]),
        paired={MAPS: load_dataset_info(stored["maps"])} if stored.get("maps") else {},
        layout=stored.get("layout", ""),
        statics=None if stored.get("statics") is None else stored["statics"].numpy(),
        event_levels={label: levels.numpy() for label, levels in stored.get("event_levels", {}).items()},
        anomalies=from_plain(Anomalies, {"variables": stored.get("anomalies", {})}),
        autocorrelation=stored["autocorrelation"].numpy() if "autocorrelation" in stored else None,
        filling=from_plain(ProductFilling, stored["filling"]) if stored.get("filling") else None,
        forecasts=from_plain(dict[str, ForecastVariable], stored.get("forecasts", {})),
        applicability=from_plain(Applicability, stored["applicability"]) if stored.get("applicability") else None,
    )


def dump_sample_info(info: SampleInfo) -> dict[str, Any]:
    """Return the stored form of what a model knows about its images or texts."""
    records = {
        "baseline": _fields(info.baseline, ("weight", "bias", "words", "idf")),
        "bands": _fields(info.bands, ("shape", "dtype", "mean", "std")),
    }
    return to_plain({key: getattr(info, key) for key in SAMPLES} | records)


def load_sample_info(stored: dict[str, Any]) -> SampleInfo:
    """Rebuild what a model knows about its images or texts from its stored form."""
    return from_plain(SampleInfo, stored)


def dump_table_info(info: TableInfo) -> dict[str, Any]:
    """Return the stored form of what a model knows about its table."""
    records = {
        "roles": _fields(info.roles, ("targets", "statics")),
        "applicability": _fields(info.applicability, APPLICABILITY),
        "statistics": {name: dump_statistics(each) for name, each in info.statistics.items()},
    }
    return to_plain({key: getattr(info, key) for key in TABLE} | records)


def load_table_info(stored: dict[str, Any]) -> TableInfo:
    """Rebuild what a model knows about its table from its stored form."""
    return from_plain(TableInfo, stored)


def _fields(record: Any, keys: tuple[str, ...]) -> dict[str, Any] | None:
    return None if record is None else {key: getattr(record, key) for key in keys}
