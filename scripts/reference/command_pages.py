"""The pages of the keys of training, and of the other commands."""

import inspect
import pkgutil
from collections.abc import Iterator
from typing import Any

import lightning
import yaml
from hydra_plugins.hydra_submitit_launcher.config import SlurmQueueConf

from hybridcast.cli import COMMANDS
from hybridcast.commands import compare
from hybridcast.commands.sweep import SearchSettings
from hybridcast.core.settings import Settings
from hybridcast.training.loggers import LOGGERS, WandbSettings
from scripts.reference.comments import descriptions_in, descriptions_of, opening_comment
from scripts.reference.keys import Group, Key, groups_of, inner_keys, keys_of_fields, keys_of_preset, required, written
from scripts.reference.markdown import page
from scripts.reference.runs import CONF, composed, network_runs, preset_files

TRAINING = """
This page lists the keys of `hybridcast train` that say how a model is trained, and where. `hybridcast inspect` takes
the same keys. Both also take docs/reference/data.md, docs/reference/sources.md, docs/reference/models.md and
docs/reference/physics.md.

Where a default depends on the `model=` preset, the models are named. An experiment or a preset of data may change it
too. Add `--cfg job` to a command to see the values that it would use.
"""
OTHER_COMMANDS = """
This page lists the keys of the commands that use a trained model or a finished run. The keys of `train` and `inspect`
are in docs/reference/training.md.
"""
ON_OTHER_PAGES = ("data", "model", "physics")


def _values(file: Any, *sections: str) -> dict[str, Any]:
    """Return the keys that a preset writes within some sections, without those that only Hydra reads."""
    values = yaml.safe_load(file.read_text(encoding="utf-8"))
    for section in sections:
        values = values[section]
    return {name: value for name, value in values.items() if name not in ("defaults", "_target_")}


def training_page() -> str:
    runs = {run.label: run.config for run in network_runs() if run.is_usual}
    runs["`hybrid`"] = composed("model=hybrid data=series")
    keys = {key.name: key for key in keys_of_fields(Settings, "") if key.name not in ON_OTHER_PAGES}
    trainer, logger = keys.pop("trainer"), keys.pop("logger")
    plain = [key for key in keys.values() if not inner_keys(key)]
    groups = [Group("The run", "These keys concern the run as a whole.", [*_folder_keys(), *plain], runs)]
    file = CONF / "trainer" / "default.yaml"
    arguments = keys_of_preset(file, _values(file), "trainer.", lightning.Trainer)
    groups.append(Group("`trainer`", required(trainer), arguments, runs))
    groups += [group for key in keys.values() if inner_keys(key) for group in groups_of(key, runs)]
    return page("Keys of training", TRAINING, *written([*groups, *_loggers(logger), *_sweeps()]))


def _folder_keys() -> list[Key]:
    """Return `hydra.run.dir` and `hydra.sweep.dir`, which conf/train.yaml describes in that order."""
    run, _, sweep = (CONF / "train.yaml").read_text(encoding="utf-8").partition("  sweep:\n")
    return [
        Key(f"hydra.{name}.dir", descriptions_in(text).get("dir"), str)
        for name, text in (("run", run), ("sweep", sweep))
    ]


def _loggers(logger: Key) -> Iterator[Group]:
    files = preset_files("logger")
    csv = files.pop("csv")
    yield Group("`logger`", required(logger), keys_of_preset(csv, _values(csv), "logger."))
    for name, file in files.items():
        if name == "wandb":
            keys = keys_of_fields(WandbSettings, "logger.")
        else:
            keys = keys_of_preset(file, _values(file), "logger.", pkgutil.resolve_name(LOGGERS[name]))
        yield Group(f"`logger={name}`", opening_comment(file), [key for key in keys if key.name != "logger.kind"])


def _sweeps() -> Iterator[Group]:
    slurm, (grid, optuna) = preset_files("hydra/launcher")["slurm"], preset_files("hydra/sweeper").values()
    launcher = keys_of_preset(slurm, _values(slurm, "hydra", "launcher"), "hydra.launcher.", SlurmQueueConf)
    yield Group("`hydra/launcher=slurm`", opening_comment(slurm), launcher)
    yield Group("`hydra/sweeper=grid`", opening_comment(grid), keys_of_preset(grid, _values(grid), "hydra.sweeper."))
    values = _values(optuna, "hydra", "sweeper") | {"spaces": ...}  # The spaces are too long to show.
    search = keys_of_fields(SearchSettings, "hydra.sweeper.")
    search = [key._replace(default=values[key.name.rpartition(".")[2]]) for key in search]
    yield Group("`hydra/sweeper=optuna`", opening_comment(optuna), search)


def commands_page() -> str:
    groups = []
    for name, function in COMMANDS.items():
        command = getattr(pkgutil.resolve_name(f"hybridcast.commands.{function}"), "__self__", None)
        if command is not None:  # It is a class whose fields are its keys.
            groups.append(Group(f"`hybridcast {name}`", inspect.getdoc(command), list(_flattened(command))))
    described = descriptions_of(compare)
    keys = [Key(name, described.get(name)) for name in compare.KEYS]
    groups.append(Group("`hybridcast compare`", inspect.getdoc(compare), keys))
    return page("Keys of the other commands", OTHER_COMMANDS, *written(groups))


def _flattened(command: Any) -> Iterator[Key]:
    """Yield a command's keys, with those that name its model, data and output first."""
    first = ("checkpoint", "data", "output")
    for key in sorted(keys_of_fields(command, ""), key=lambda key: (*first, key.name).index(key.name)):
        if key.name == "data" and key.name not in command.open_sections:  # The command reads no data.
            continue
        inner = inner_keys(key)
        yield Key(key.name, key.description) if inner or key.name == "data" else key
        yield from inner
