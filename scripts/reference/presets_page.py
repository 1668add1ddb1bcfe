"""The page that lists every preset and experiment, with the comment that opens its file."""

from collections.abc import Iterator

from hybridcast.commands import composition
from hybridcast.data.sources import READERS
from scripts.reference.comments import descriptions_of, opening_comment
from scripts.reference.keys import Undescribed
from scripts.reference.markdown import page, paragraph, table
from scripts.reference.runs import data_runs, preset_files
from scripts.reference.values import as_typed

PRESETS = """
A preset is a named set of keys, which you choose as `group=name`. This page lists them all. The presets are short YAML
files in the folder `conf/`, and `--cfg job` prints the keys of those that you have chosen. docs/configuration.md
explains how they combine, and how to write your own.
"""
GROUPS = {
    "model": "The default is `vit`. For advice on choosing, read docs/models.md.",
    "data": "The default is `demo`. The history and the horizon are in time steps. A history of `null` follows from "
    "the length of the record, and a horizon of 0 is a simulation.",
    "physics": "These are the process models of `model=hybrid`. Their parameters are in docs/reference/physics.md.",
    "experiment": "An experiment sets the model, the data and the training together. Those on real data read a folder "
    "that you give as `data.path`. docs/results.md has their scores.",
    "trainer": "These choose the devices. See docs/cluster.md.",
    "logger": "The default is `csv`. See docs/training.md.",
    "hydra/launcher": "Without a launcher, runs train on the machine where you start them.",
    "hydra/sweeper": "A sweeper makes many runs from one command. The default with `-m` is `grid`.",
}


def presets_page() -> str:
    return page("Presets and experiments", PRESETS, *(block for group in GROUPS for block in _group(group)))


def _group(group: str) -> Iterator[str]:
    lines = {name: opening_comment(file) for name, file in preset_files(group).items()}
    if group == "model":
        lines |= {name: descriptions_of(composition).get(name, "") for name in composition.LATER_PRESETS}
    if bare := [name for name, line in lines.items() if not line]:
        raise Undescribed(f"{group}={bare[0]} has no description. Begin its file with a comment that says what it is.")
    columns, rows = ["Preset", "What it is"], {name: [f"`{name}`", lines[name]] for name in sorted(lines)}
    if group == "data":
        columns += ["History", "Horizon"]
        for name, row in rows.items():
            data = data_runs()[f"`data={name}`"]["data"]
            has_time = data["source"] in READERS
            row += [as_typed(data[key]) if has_time else "" for key in ("history", "horizon")]
    yield f"## `{group}`"
    yield paragraph(GROUPS[group])
    yield table(columns, rows.values())
