"""Composing a command's config with Hydra, whose errors are reworded for the user."""

import argparse
import itertools
import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path
from typing import Any, cast

import hydra
import yaml
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException, MissingConfigException
from omegaconf import DictConfig, OmegaConf, open_dict
from omegaconf.errors import ConfigAttributeError, ConfigKeyError, OmegaConfBaseException

from hybridcast.commands.overrides import as_words, in_hydra_grammar, key_of, pasteable
from hybridcast.core.data_settings import TABLE_SOURCES
from hybridcast.core.errors import FORECASTING_ADVICE, UserError, did_you_mean, explaining_memory
from hybridcast.core.registry import Trust
from hybridcast.core.settings import (
    AUTO,
    HYBRID,
    LEVELLED,
    LIMITS,
    RIVAL_NAMES,
    Settings,
    is_own_code,
    parse,
    whole_window_keys,
)
from hybridcast.core.terminal import show_notices

PRESETS = "hybridcast.conf"
# The presets that have no file in conf/model/.
LATER_PRESETS: dict[str, Any] = {
    #: Ridge regression, for series, maps or tables.
    "linear": {"model": {"kind": "linear"}},
    #: Gradient-boosted trees, for series or tables.
    "trees": {"model": {"kind": "trees"}},
    #: A blend of the networks and baselines that suit the data. It takes longest, and is usually the most accurate.
    "auto": {"model": {"kind": AUTO, "networks": None, "width": None, "depth": None}},
    #: A convolutional U-Net, which forecasts maps step by step.
    "unet": {"defaults": ["/_unet"]},
    #: A small perceptron, for tables and for post-processing at sites.
    "mlp": {"defaults": ["/_mlp"]},
}
# This environment variable carries the command line to the run's record, on whichever node that is written.
COMMAND = "HYBRIDCAST_COMMAND"
# Hydra's flags that take a value, which is no override.
VALUE_FLAGS = (
    *("--cfg", "--package", "--config-path", "--config-name", "--config-dir", "--info"),
    *("-c", "-p", "-cp", "-cn", "-cd", "-i"),
)


def budget(amount: int | None, *, _parent_: DictConfig) -> int | None:
    """Resolve `${budget:N}`, a preset's limit on training, which gives way to any limit that is written out."""
    written = [key for key in _parent_ if key in LIMITS and not OmegaConf.is_interpolation(_parent_, key)]
    return None if any(_parent_[key] not in (None, -1) for key in written) else amount


def ahead(steps: int, *, _root_: DictConfig) -> int | None:
    """Resolve `${ahead:N}`, a data preset's horizon. It is null with an archive of forecasts, which then sets it.

    Otherwise it is 0 for hybrid models and downscaling, which simulate, and for gap-filling.
    """
    if OmegaConf.select(_root_, "data.forecasts"):
        return None
    same_time = any(OmegaConf.select(_root_, key) for key in ("data.coarse", "data.gaps"))
    return 0 if OmegaConf.select(_root_, "model.kind") == HYBRID or same_time else steps


def seen(steps: int, *, _root_: DictConfig) -> int:
    """Resolve `${seen:N}`, a preset's history of maps. With no horizon, the present map is enough."""
    return 1 if OmegaConf.select(_root_, "data.horizon") == 0 else steps


def unless_simulated(steps: int, *, _parent_: DictConfig, _root_: DictConfig) -> int | None:
    """Resolve `${unless_simulated:N}`, a history of N steps. It is null in a simulation from summaries."""
    has_warmup = OmegaConf.is_interpolation(_parent_, "warmup") or _parent_.warmup is not None
    summarises = OmegaConf.select(_root_, "model.summaries")
    summarises = summarises or OmegaConf.select(_root_, "model.kind") in (AUTO, *RIVAL_NAMES)
    return None if summarises and _parent_.horizon == 0 and not has_warmup else steps


def all_but(steps: int, *, _parent_: DictConfig) -> int | None:
    """Resolve `${all_but:N}`, a warm-up of all but N steps of a simulation, or null unless N is less than half."""
    history = _parent_.history
    return history - steps if isinstance(history, int) and history > 2 * steps and _parent_.horizon == 0 else None


def suits_summaries(*, _root_: DictConfig) -> bool:
    """Resolve `${suits_summaries:}`: true for built-in code on sites, unless a key needs the whole window."""
    # `in` on the section itself would resolve that key, which asks this resolver again, down to the recursion limit.
    on_sites = "identify_sites" in list(_root_.get("data", {})) and not _root_.data.get("series")
    on_sites = on_sites and not _root_.data.get("as_points")
    kinds = [OmegaConf.select(_root_, key) for key in ("model.kind", "task.kind", "task._target_")]
    built_in = not any(is_own_code(str(kind)) for kind in kinds)
    return on_sites and built_in and not whole_window_keys(_root_.model)


def summarised(value: Any, otherwise: Any, *, _root_: DictConfig) -> Any:
    """Resolve `${summarised:A,B}`, a preset's value with `model.summaries` and without."""
    return value if OmegaConf.select(_root_, "model.summaries") else otherwise


def default_levels(*, _root_: DictConfig) -> list[int] | None:
    """Resolve `${default_levels:}`: [] with a stem or the user's own task, or else null, so that the data decides."""
    own_task = any(OmegaConf.select(_root_, key) for key in ("task.kind", "task._target_"))
    return [] if _root_.model.kind in LEVELLED and (own_task or _root_.model.get("stem")) else None


def levelled(value: Any, otherwise: Any, *, _root_: DictConfig) -> Any:
    """Resolve `${levelled:A,B}`, a preset's value with `model.levels` and without."""
    return value if _root_.model.kind in LEVELLED and _root_.model.get("levels", []) != [] else otherwise


def windowed(value: Any, otherwise: Any, *, _root_: DictConfig) -> Any:
    """Resolve `${windowed:A,B}`, a preset's value for a built-in network with `model.window` on maps, and otherwise."""
    on_maps = "tile" in list(_root_.get("data", {}))
    return value if on_maps and _root_.model.get("window") and not is_own_code(str(_root_.model.kind)) else otherwise


def archived(value: Any, otherwise: Any, *, _root_: DictConfig) -> Any:
    """Resolve `${archived:A,B}`, a preset's value with `data.forecasts` and without."""
    return value if OmegaConf.select(_root_, "data.forecasts") else otherwise


def tabular(value: Any, otherwise: Any, *, _root_: DictConfig) -> Any:
    """Resolve `${tabular:A,B}`, a preset's value for a table without time and for other data."""
    return value if OmegaConf.select(_root_, "data.source") in TABLE_SOURCES else otherwise


def either(value: Any, otherwise: Any) -> Any:
    """Resolve `${either:A,B}`, which is A unless that is null."""
    return otherwise if value is None else value


def decoupled(decay: float, *, _parent_: DictConfig) -> float:
    """Resolve `${decoupled:X}`, a preset's weight decay. It is 0 for other optimisers than Muon and AdamW.

    SGD and Adam add the decay to the gradient, where X would shrink the weights to nothing.
    """
    kind = _parent_.get("_target_") or _parent_.get("kind")
    return decay if kind in ("muon", "adamw", "torch.optim.AdamW") else 0.0


def fresh(name: str) -> str:
    """Resolve `${fresh:FOLDER}` by making FOLDER, or else FOLDER_2 and so on. Runs may start in the same second."""
    for number in itertools.count(1):
        folder = name if number == 1 else f"{name}_{number}"
        try:
            Path(folder).mkdir(parents=True)
        except OSError:
            if Path(folder).exists():
                continue
        break
    return folder


OmegaConf.register_new_resolver("fresh", fresh, replace=True, use_cache=True)
OmegaConf.register_new_resolver("budget", budget, replace=True)
OmegaConf.register_new_resolver("decoupled", decoupled, replace=True)
OmegaConf.register_new_resolver("suits_summaries", suits_summaries, replace=True)
OmegaConf.register_new_resolver("summarised", summarised, replace=True)
OmegaConf.register_new_resolver("default_levels", default_levels, replace=True)
OmegaConf.register_new_resolver("levelled", levelled, replace=True)
OmegaConf.register_new_resolver("windowed", windowed, replace=True)
OmegaConf.register_new_resolver("archived", archived, replace=True)
OmegaConf.register_new_resolver("tabular", tabular, replace=True)
OmegaConf.register_new_resolver("either", either, replace=True)
OmegaConf.register_new_resolver("unless_simulated", unless_simulated, replace=True)
OmegaConf.register_new_resolver("all_but", all_but, replace=True)
OmegaConf.register_new_resolver("seen", seen, replace=True)
OmegaConf.register_new_resolver("ahead", ahead, replace=True)


def sort_words(words: list[str]) -> tuple[list[str], list[str]]:
    """Separate the flags and their values from the overrides, which Hydra wants side by side."""
    flags: list[str] = []
    overrides: list[str] = []
    for before, word in zip(["", *words], words, strict=False):
        is_value = before in VALUE_FLAGS and ("=" not in word or before not in ("--info", "-i"))
        if word.startswith("-") or is_value:
            flags.append(word)
        else:
            overrides.append(word)
    return flags, overrides


def config_flags() -> list[str]:
    """Return the flags by which the running job's config was found, where they are not the usual ones."""
    hydra_config, flags = HydraConfig.get(), []
    for source in hydra_config.runtime.config_sources:
        if source.schema == "file" and source.provider in ("main", "command-line"):
            flags.append(f"--config-{'path' if source.provider == 'main' else 'dir'}={source.path}")
    name = hydra_config.job.config_name
    return flags if name == "train" else [*flags, f"--config-name={name}"]


def compose(*settings: str | Mapping[str, Any]) -> dict[str, Any]:
    """Return the config that `hybridcast train` would run with, as a nested dict for `make_datamodule`.

    Args:
        *settings: Words of the command line such as `"model=lstm"`, or dicts with nested or dotted keys. Later settings
            override earlier ones.
    """
    from hybridcast.commands.inheritance import with_trusted_architecture

    overrides = [in_hydra_grammar(word, sweeping=False) for word in as_words(settings)]
    with calling_hydra("train", []), hydra.initialize_config_module(PRESETS, version_base="1.3"):
        composed = hydra.compose("train", overrides, return_hydra_config=True)
        with open_dict(composed):  # Resolving Hydra's own section would make a run's folder.
            hydra_config = composed.pop("hydra")
        config = resolved(composed)
        if config["init_from"]:
            config = with_trusted_architecture(config, overrides, hydra_config)
    parse(Settings, config)
    return config


def launch(
    command: str, words: list[str], job: Callable[[DictConfig], Any], open_sections: tuple[str, ...] = ()
) -> Trust:
    """Compose conf/COMMAND.yaml, run `job` on it, and return the trust that it ran under.

    Any key of the `open_sections` may come without a +. The jobs of a sweep must grant their own trust.
    """
    flags, overrides = sort_words(words)
    # Without this Hydra would ignore the launcher, and train on the login node.
    if {"hydra/launcher", "hydra/sweeper"} & set(map(key_of, overrides)):
        overrides.append("hydra.mode=MULTIRUN")
    sweeping = bool({"-m", "--multirun"} & set(flags)) or "hydra.mode=MULTIRUN" in overrides
    opened = tuple(f"{section}." for section in open_sections)
    overrides = [f"++{word}" if word.startswith(opened) else word for word in overrides]
    overrides = [in_hydra_grammar(word, sweeping) for word in overrides]
    show_notices()
    os.environ[COMMAND] = pasteable("hybridcast", command, *words)
    trust = Trust()
    errors: list[UserError] = []

    def single_job(config: DictConfig) -> None:
        nonlocal trust
        try:
            trust = Trust.of_command(resolved(config))
            with explaining_memory(FORECASTING_ADVICE):
                trust.call(job, config)
        except UserError as error:  # It is raised later, or Hydra would first print all the overrides.
            errors.append(error)

    with calling_hydra(command, [*overrides, *flags]):
        if flags or any(key.startswith("hydra") and key != "hydra.run.dir" for key in map(key_of, overrides)):
            hydra.main(f"pkg://{PRESETS}", command, version_base="1.3")(job if sweeping else single_job)()
        else:
            run_once(command, overrides, single_job)
    if errors:
        raise errors[0]
    return trust


def run_once(command: str, overrides: list[str], job: Callable[[DictConfig], Any]) -> None:
    """Run a plain command. `hydra.main` would compose its config twice, the first time only to see if it is a sweep."""
    with hydra.initialize_config_module(PRESETS, job_name=command, version_base="1.3"):
        application = GlobalHydra.instance().hydra
        assert application is not None
        application.run(command, job, overrides)


@contextmanager
def calling_hydra(command: str, arguments: list[str]) -> Iterator[None]:
    """Give Hydra the arguments through sys.argv, and turn its errors into a UserError."""
    argv, earlier_config = sys.argv, HydraConfig.instance().cfg
    sys.argv = [f"hybridcast {command}", *arguments]
    # The caller may be a Hydra application itself, and Hydra allows only one at a time.
    callers_hydra, GlobalHydra.instance().hydra = GlobalHydra.instance().hydra, None
    # With an earlier command's config still set, composing would already resolve `${fresh:...}`, and make a folder.
    HydraConfig.instance().cfg = None
    os.environ["HYDRA_FULL_ERROR"] = "1"  # Without this, Hydra prints an error and exits.
    try:
        with later_presets(arguments):
            yield
    except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
        raise UserError(reworded(error, command)) from error
    except TypeError as error:
        if not (entry := re.fullmatch(r"Index '(.+)' \(str\) is not an int", str(error))):
            raise
        raise UserError(
            f"A key is given as a list, and then with the entry {entry[1]}. Give all of its entries by name, as in "
            "data.regions.tropics.box=tropics."
        ) from error
    finally:
        sys.argv, HydraConfig.instance().cfg = argv, earlier_config
        GlobalHydra.instance().hydra = callers_hydra


@contextmanager
def later_presets(arguments: list[str]) -> Iterator[None]:
    """Offer each of the `LATER_PRESETS`, unless --config-dir has a preset of its name.

    As files in conf/ they would hide a user's own linear.yaml, since Hydra looks there first.
    """
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--config-dir", "-cd", nargs="?")
    folder = parser.parse_known_args([word for word in arguments if word != "-c"])[0].config_dir
    kinds = [kind for kind in LATER_PRESETS if not (folder and Path(folder, "model", f"{kind}.yaml").exists())]
    store = ConfigStore.instance()
    for kind in kinds:
        store.store(kind, LATER_PRESETS[kind], group="model", package="_global_")
    try:
        yield
    finally:
        for kind in kinds:
            store.repo["model"].pop(f"{kind}.yaml", None)


def reworded(error: Exception, command: str) -> str:
    text = str(error).strip()
    if isinstance(error, MissingConfigException) and error.options:
        group, _, name = str(error.missing_cfg_file).rpartition("/")
        return f"There is no preset {group}={name}. {did_you_mean(name, error.options)}"
    if not (missing := re.match(r"Could not override '(.+?)'", text)):
        return text.partition("\nConfig search path")[0].partition("\nSee https")[0]
    key = missing[1]
    section, _, name = key.rpartition(".")
    parent = error.__cause__.parent_node if isinstance(error.__cause__, ConfigAttributeError | ConfigKeyError) else None
    known = [str(each) for each in parent if each != "hydra"] if isinstance(parent, DictConfig) else []
    if not section and command == "train":
        known += [entry.name for entry in files(PRESETS).iterdir() if entry.is_dir()]
    message = f"There is no key {key}. {did_you_mean(name, [each for each in known if each[0] != '_'])}"
    if section == "trainer":
        message += f" Another of Lightning's arguments takes a plus: {pasteable(f'+{key}=...')}"
    return message


def resolved(config: DictConfig) -> dict[str, Any]:
    try:
        return cast(dict[str, Any], OmegaConf.to_container(config, resolve=True, throw_on_missing=True))
    except OmegaConfBaseException as error:
        raise UserError(f"{error.full_key}: {str(error).splitlines()[0]}") from error
