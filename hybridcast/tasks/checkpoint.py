"""The checkpoint format: weights, and all else that a forecast needs, in plain containers and tensors.

`state_dict` holds the weights. `hybridcast` holds the format version, the settings, the task's `info`, the arrays of
its rivals, and under `networks` the info of each of a blend's networks that has its own. last.ckpt also holds
Lightning's training state.
"""

import logging
import os
import pickle
import tempfile
import textwrap
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import IO, Any, TypeVar

import torch

from hybridcast.core.errors import UserError
from hybridcast.core.record import REFIT, fold_folders, has_finished
from hybridcast.core.registry import Untrusted
from hybridcast.core.serialization import from_plain, to_plain
from hybridcast.core.settings import Settings, parse
from hybridcast.core.writing import atomically
from hybridcast.data.info import DatasetInfo
from hybridcast.data.rounding import is_large
from hybridcast.data.samples import SampleInfo
from hybridcast.data.tables.samples import TableInfo
from hybridcast.tasks.base import Task
from hybridcast.tasks.blend.task import BlendTask
from hybridcast.tasks.choice import build_task, sample_task
from hybridcast.tasks.compression import deflate, packed, unpacked
from hybridcast.tasks.hybrid.parameters import Interval, Parameters
from hybridcast.tasks.rivals.base import Arrays
from hybridcast.tasks.rivals.fitting import load_rival
from hybridcast.tasks.schema import (
    dump_dataset_info,
    dump_sample_info,
    dump_table_info,
    load_dataset_info,
    load_sample_info,
    load_table_info,
)
from hybridcast.tasks.shards import whole
from hybridcast.tasks.tables.rivals import load_table_rival

log = logging.getLogger(__name__)
L = TypeVar("L", bound=Task)
FORMAT = 2
BEST, LAST = "model.ckpt", "last.ckpt"
UNREADABLE = (
    zipfile.BadZipFile,
    zlib.error,
    pickle.UnpicklingError,
    RuntimeError,
    EOFError,
    LookupError,
    TypeError,
    OSError,
    ValueError,
)


class Damaged(UserError):
    """The file is not a whole checkpoint."""


def _from_format_1(contents: dict[str, Any]) -> dict[str, Any]:
    """Turn format 1 into format 2, which adds the rivals, the events' levels, and the summaries' statistics."""
    description = contents["hybridcast"]["description"]
    for info in (description, description.get("maps") or {}):
        for statistics in info.get("statistics", {}).values():
            statistics.update(nonnegative=False, skewed=None)
        if "statistics" in info:
            info["event_levels"] = {}
    return contents | {"hybridcast": contents["hybridcast"] | {"format": 2, "rivals": {}}}


# Each format's number maps to the function that converts a checkpoint of that format to the next one.
MIGRATIONS: dict[int, Callable[[dict[str, Any]], dict[str, Any]]] = {1: _from_format_1}


DUMPS: dict[type, Callable[[Any], dict[str, Any]]] = {SampleInfo: dump_sample_info, TableInfo: dump_table_info}


def header(task: Task) -> dict[str, Any]:
    """Return all that a checkpoint stores about a task besides its weights."""
    dump = DUMPS.get(type(task.info), dump_dataset_info)
    own_infos = task.own_infos if isinstance(task, BlendTask) else {}
    return {
        "format": FORMAT,
        "version": version("hybridcast"),
        "settings": task.settings.model_dump(mode="json"),
        "description": dump(task.info),
        "rivals": to_plain({name: rival.arrays for name, rival in task.rivals.items()}),
        "networks": {name: dump_dataset_info(info) for name, info in own_infos.items()},
        "intervals": to_plain(task.network.current_intervals) if isinstance(task.network, Parameters) else {},
    }


def write(contents: dict[str, Any], path: Path) -> None:
    """Write a checkpoint whole or not at all. One with large maps is compressed."""
    with atomically(path) as draft, draft.open("wb") as file:
        if _has_large_maps(contents):
            with tempfile.TemporaryFile(dir=draft.parent) as uncompressed:
                _save_into(contents | {"hybridcast": packed(contents["hybridcast"])}, uncompressed)
                deflate(uncompressed, file)
        else:
            _save_into(contents, file)
        file.flush()
        os.fsync(file.fileno())  # Otherwise a node that dies could leave the new name on an empty file.


def _has_large_maps(contents: dict[str, Any]) -> bool:
    description = contents.get("hybridcast", {}).get("description", {})
    grid = (description.get("maps") or description).get("grid")
    return bool(grid) and is_large(grid["area"].shape)


def _save_into(contents: dict[str, Any], file: IO[bytes]) -> None:
    try:
        torch.save(contents, file)
    except RuntimeError as error:  # torch's ZIP writer hides a failed write behind its own complaint.
        raise (error.__context__ if isinstance(error.__context__, OSError) else error) from None


def save(task: Task, path: Path, leads: bool = True) -> None:
    """Write the task's weights, in float32 whatever the precision of training.

    During training every rank must call this function, since each may hold a shard of the weights. Only the rank for
    which `leads` is true writes the file.
    """
    weights = {}
    for name, share in task.state_dict().items():
        weight = whole(share)
        if leads:
            weights[name] = weight.cpu().float() if weight.is_floating_point() else weight.cpu()
    if leads:
        write({"state_dict": weights, "hybridcast": header(task)}, path)


def locate(path: str | Path, key: str = "checkpoint") -> Path:
    """Return the file that `key=path` names. A run's folder stands for its best checkpoint, or its refit's."""
    file = Path(path).expanduser()
    file = file / BEST if file.is_dir() else file
    if not file.is_file() and (folds := fold_folders(file.parent)):
        if has_finished(refit := file.parent / REFIT):
            log.info(f"{key}={path} is a cross-validation, and stands for its refit on all the data, {refit}.")
            return refit / BEST
        raise UserError(
            f"{key}={path} is a cross-validation, which has a model for each fold. Name one, such as {folds[0]}, or "
            f"{file.parent / REFIT}, which data.split.refit=true trains on all the data."
        )
    if not file.is_file():
        raise UserError(f"{key}={path}: there is no file {file}. Give a run's {BEST}, or its folder.")
    return file


def read(path: Path) -> dict[str, Any]:
    """Return a checkpoint's contents in the present format, without running anything in the file."""
    try:
        with zipfile.ZipFile(path) as archive:  # torch.load doesn't check the sums that torch.save writes.
            if damaged := archive.testzip():
                raise UserError(f"{path} is damaged: its part {damaged} fails its checksum. Use another copy of it.")
        contents = torch.load(path, map_location="cpu", weights_only=True)
        number, writer = int(contents["hybridcast"]["format"]), contents["hybridcast"]["version"]
        if number <= FORMAT:
            contents["hybridcast"] = unpacked(contents["hybridcast"])
    except UNREADABLE as error:
        raise Damaged(f"{path} is not a whole hybridcast checkpoint. Give a run's {BEST} or {LAST}.") from error
    if number > FORMAT:
        raise UserError(
            f"{path} has format {number}, from hybridcast {writer}. This is {version('hybridcast')}, which reads up "
            f"to format {FORMAT}. Upgrade to open it."
        )
    for older in range(number, FORMAT):
        contents = MIGRATIONS[older](contents)
    return contents


def stored_settings(path: Path) -> Settings:
    """Return the settings that a checkpoint was trained with, without building its task."""
    contents = read(path)
    with _explain_errors(contents, path):
        return parse(Settings, contents["hybridcast"]["settings"])


def stored_info(path: Path) -> DatasetInfo:
    """Return the description of the maps or sites that a checkpoint was trained on, without building its task."""
    contents = read(path)
    with _explain_errors(contents, path):
        return load_dataset_info(contents["hybridcast"]["description"])


def load(path: Path, kind: type[L]) -> L:
    """Rebuild a checkpoint's task, which must be of this `kind`, in evaluation mode."""
    contents = read(path)
    with _explain_errors(contents, path):
        settings = parse(Settings, contents["hybridcast"]["settings"])
        load_info: Any = load_sample_info if sample_task(settings) else load_dataset_info
        load_fit: Any = load_rival
        if settings.data.is_table:
            load_info, load_fit = load_table_info, load_table_rival
        own_infos = {name: load_dataset_info(each) for name, each in contents["hybridcast"].get("networks", {}).items()}
        task = build_task(load_info(contents["hybridcast"]["description"]), settings, own_infos)
        task.load_state_dict(contents["state_dict"])
        for name, arrays in from_plain(dict[str, Arrays], contents["hybridcast"]["rivals"]).items():
            task.rivals[name] = load_fit(name, task.info, settings, arrays)
        if isinstance(task.network, Parameters):
            task.network.intervals = from_plain(dict[str, Interval], contents["hybridcast"].get("intervals", {}))
    if not isinstance(task, kind):
        raise UserError(
            f"{path} holds a model of data={settings.data.source}, which is of no use here: its class is "
            f"{type(task).__name__}, and not {kind.__name__}."
        )
    return task.eval()


@contextmanager
def _explain_errors(contents: dict[str, Any], path: Path) -> Iterator[None]:
    """Name the file in errors that are caused by a later version's settings, or by changes to the user's code."""
    try:
        yield
    except Untrusted:
        raise
    except (UserError, ValueError, LookupError, RuntimeError) as error:
        message = f"{path} can't be loaded. {textwrap.shorten(str(error), 350)}"
        if (writer := contents["hybridcast"]["version"]) != version("hybridcast"):
            message += f" It was written by hybridcast {writer}, and this is {version('hybridcast')}: try that version."
        raise UserError(message) from error
