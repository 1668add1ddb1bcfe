"""The description of an exported file, as JSON and in the terminal. Its keys are released, so they only ever grow."""

import json
import re
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from hybridcast.core.errors import listing
from hybridcast.core.terminal import console
from hybridcast.export.formats import Format
from hybridcast.export.graph import Graph
from hybridcast.tasks.base import Task

# A description starts with this key, whose value is the number of its format.
MARK, FORMAT = "hybridcast_export", 1
# A list of numbers or of short words, which `json` spreads over many lines.
PLAIN_LIST = re.compile(r'\[\n(?: +(?:[-\w.+]+|"[^"\n]{0,40}"),?\n)+ +\]')


def description_file(path: Path) -> Path:
    return path.with_name(f"{path.name}.json")


def describe(task: Task, graph: Graph, kind: Format, path: Path) -> dict[str, Any]:
    return {
        MARK: FORMAT,
        "format": kind.name,
        "model": task.settings.model.kind,
        "written_with": {"hybridcast": version("hybridcast"), "torch": str(torch.__version__)},
        "trained_on_simulated_data": bool(getattr(task.info, "synthetic", False)),
        "usage": [line.format(path.name) for line in kind.usage],
        "inputs": [port.describe() for port in graph.inputs],
        "outputs": [port.describe() for port in graph.outputs],
        **graph.describe(),
    }


def as_json(description: dict[str, Any]) -> str:
    text = json.dumps(description, indent=2, allow_nan=False)
    return PLAIN_LIST.sub(lambda found: json.dumps(json.loads(found[0])), text) + "\n"


def show(description: dict[str, Any]) -> None:
    """Print the inputs and outputs, and what the caller has to know beside them."""
    width = max(len(port["name"]) for port in description["inputs"] + description["outputs"])
    for side in ("inputs", "outputs"):
        console().print(f"\n{side.capitalize()}", style="bold")
        for port in description[side]:
            sizes = zip(port["dimensions"][1:], port["shape"][1:], strict=True)
            shape = ", ".join(["batch", *(f"{dimension}: {size}" for dimension, size in sizes)])
            console().print(f"  {port['name']:{width}}  {port['dtype']} ({shape})\n  {'':{width}}  {_contents(port)}")
    notes = [f"A step is {description['time_step']}."] if "time_step" in description else []
    for dim, axis in description.get("grid", {}).items():
        if "dimension" in axis:
            notes.append(f"Along {dim}, {axis['dimension']} runs from {axis['values'][0]} to {axis['values'][-1]}.")
    notes += [description["record"]] if "record" in description else []
    notes.append("Missing values are NaN.")
    if "rollout" in description:
        notes.append("A call predicts one step. To go on, give each output next_NAME as the input NAME.")
    notes += [f"Before a call, for {key}: {each['do']}" for key, each in description.get("preparation", {}).items()]
    console().print("\n" + "\n".join(notes))


def _contents(port: dict[str, Any]) -> str:
    if "channels" not in port:
        return port.get("units") or port["meaning"].partition(". ")[0].removesuffix(".")
    return listing(each["name"] + (f" ({each['units']})" if each.get("units") else "") for each in port["channels"])
