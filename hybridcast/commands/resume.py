"""The settings of a resumed run: its own, with the few changes that leave it the same run."""

from copy import deepcopy
from pathlib import Path
from typing import Any

from hybridcast.commands.composition import LIMITS
from hybridcast.commands.overrides import key_of, pasteable
from hybridcast.core.errors import UserError
from hybridcast.core.record import CONFIG, RECORD, Record, read_config
from hybridcast.core.settings import Settings, parse
from hybridcast.training.ranks import restarts, slurm_job

HARDWARE = [f"trainer.{key}" for key in ("accelerator", "devices", "num_nodes", "strategy")]
BUDGET = [f"trainer.{key}" for key in LIMITS]
CHANGEABLE = (
    *("trainer", "logger", "early_stopping", "compile", "checkpoint_minutes", "report", "trust_checkpoint"),
    *("data.path", "data.cache", "data.keep_free_gb", "data.workers"),
)
# They decide which samples each step sees.
FIXED = ("trainer.accumulate_grad_batches", "trainer.limit_train_batches", "trainer.overfit_batches")


def value_at(config: Any, key: str) -> Any:
    for part in key.split("."):
        config = config.get(part) if isinstance(config, dict) else None
    return config


def set_value(config: dict[str, Any], key: str, value: Any) -> None:
    *sections, name = key.split(".")
    for section in sections:
        if not isinstance(config.get(section), dict):
            config[section] = {}
        config = config[section]
    config[name] = value


def run_folder(resume: object) -> Path:
    path = Path(str(resume)).expanduser().absolute()
    folder = path.parent if path.is_file() else path
    if not ((folder / RECORD).is_file() and (folder / CONFIG).is_file()):
        sweep = next(folder.glob(f"*/{RECORD}"), None)
        hint = f"Of a sweep, name one run, such as {sweep.parent}." if sweep else "To start a new run, leave it out."
        raise UserError(f"resume={resume} is not a run's folder: it lacks {RECORD} or {CONFIG}. {hint}")
    return folder


def resumed(folder: Path, composed: dict[str, Any], overrides: list[str]) -> Settings:
    """The run's first command may be repeated in full. Any other key must be one of the changeable ones."""
    record, stored = Record.read(folder), read_config(folder)
    if record.attempts:  # A run that died early has not yet spelled out its paths.
        anchor_paths(stored, Path(record.attempts[0].directory))
    config = deepcopy(stored)
    for word in overrides:
        key = key_of(word)
        if key == "resume" or word in record.overrides:
            continue
        if key not in FIXED and any(f"{key}.".startswith(f"{each}.") for each in CHANGEABLE):
            for changed in HARDWARE if key == "trainer" else BUDGET if key in BUDGET else [key]:
                set_value(config, changed, value_at(composed, changed))
        elif value_at(composed, key) != value_at(stored, key):
            raise UserError(
                f"{word} would make another run of the one in {folder}. Leave it out, or start a new run from that "
                f"one's weights with {pasteable(f'init_from={folder}')}."
            )
    return parse(Settings, config | {"resume": str(folder)})


def anchor_paths(config: dict[str, Any], directory: Path) -> None:
    def anchored(path: str) -> str:
        return path if "://" in path or path.startswith(("/", "~")) else str(directory / path)

    config["data"]["path"] = [anchored(path) for path in config["data"]["path"]]
    if config.get("init_from"):
        config["init_from"] = anchored(config["init_from"])


def before_requeue(folders: list[Path], overrides: list[str]) -> Path | None:
    """The one of `folders` in which this SLURM job ran the same command before it was requeued."""
    for folder in folders if restarts() else []:
        record = Record.read(folder) if (folder / CONFIG).is_file() else Record()
        if record.overrides == overrides and any(attempt.slurm_job == slurm_job() for attempt in record.attempts):
            return folder
    return None
