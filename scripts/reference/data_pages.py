"""The pages of the `data.*` keys: those that all data has, and those of each source."""

import inspect
import pkgutil
from collections import defaultdict
from typing import Any

from hybridcast.core.settings import Settings
from hybridcast.data.sample_sources import SAMPLE_SOURCES
from hybridcast.data.sources import LOCATORS, READERS
from hybridcast.data.tables.source import DemoKeys, TableKeys
from hybridcast.inference.table_rows import Stated
from hybridcast.io.maps.download import locate_era5, locate_weatherbench
from hybridcast.io.maps.tidy import grid
from hybridcast.io.sites import series
from scripts.reference.keys import Group, Key, groups_of, keys_of_fields, keys_of_function, written
from scripts.reference.markdown import link_to_heading, page, table
from scripts.reference.runs import data_runs
from scripts.reference.values import joined

DATA = """
This page lists the `data.*` keys that say what a model learns from. Use it to look up a key. To learn how keys are
given, read docs/configuration.md first.

`NAME` stands for a name that you choose, which is usually a variable's. A key that takes entries by name is set one
entry at a time, as in `data.transform.flow=log`. A list of strings may also be given as a single string. The
defaults are those of the `data=` presets, and an experiment may change them.
"""
SOURCES = """
Each `data=` preset names a source, which is the code that reads its files. This page lists the keys that each source
adds to docs/reference/data.md. Most files need none of them, because hybridcast works out their layout by itself.
The guides are docs/site-files.md, docs/table-formats.md, docs/map-files.md, docs/tables.md and
docs/images-and-text.md.
"""
TABLE_KEYS = {"table": TableKeys, "demo_table": DemoKeys}
# The titles of the first groups. Any other is named for its first preset.
TITLES = {
    grid: "Maps",
    locate_era5: "Downloading ERA5",
    locate_weatherbench: "Downloading WeatherBench 2",
    series.read: "Series at sites",
    TableKeys: "Tables without time",
}
NEW_ROWS = "These keys are for `predict` and `evaluate` with a model of a table. They say what the new files hold."


def data_page() -> str:
    (data,) = [key for key in keys_of_fields(Settings, "") if key.name == "data"]
    return page("Keys of the data", DATA, *written(list(groups_of(data, data_runs()))))


def sources_page() -> str:
    runs, users = data_runs(), defaultdict(list)
    for label, config in runs.items():
        for declaration in _declarations(config["data"]["source"]):
            users[declaration].append(label)
    groups = []
    for declaration, labels in users.items():
        if keys := _keys(declaration):
            introduction = f"These keys are taken by {joined(labels)}."
            groups.append(
                Group(TITLES.get(declaration, labels[0]), introduction, keys, {at: runs[at] for at in labels})
            )
    groups.sort(key=lambda group: (*TITLES.values(), group.title).index(group.title))
    rows = [(at, ", ".join(link_to_heading(each.title) for each in groups if at in each.runs)) for at in runs]
    groups.append(Group("New data for a model of a table", NEW_ROWS, keys_of_fields(Stated, "data.")))
    return page("Keys of each source", SOURCES, table(("Preset", "Its keys"), rows), *written(groups))


def _declarations(source: str) -> list[Any]:
    """Return what declares a source's keys: its reader and whatever finds its files, or else a section of settings."""
    if source not in READERS:
        return [TABLE_KEYS.get(source) or SAMPLE_SOURCES[source].keys]
    names = filter(None, [READERS[source], LOCATORS.get(source)])
    return [inspect.unwrap(pkgutil.resolve_name(name)) for name in names]


def _keys(declaration: Any) -> list[Key]:
    if inspect.isclass(declaration):
        return keys_of_fields(declaration, "data.")
    return [key for key in keys_of_function(declaration, "data.") if key.name not in ("data.paths", "data.names")]
