"""What a run's folder says of the run: its settings in config.yaml, and how it came about in run.json."""

import os
import platform
import secrets
import subprocess
from datetime import UTC, datetime
from functools import cache
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel, Field

from hybridcast.core.errors import UserError
from hybridcast.core.settings import Settings
from hybridcast.core.writing import write_text

CONFIG, RECORD, ERROR = "config.yaml", "run.json", "error.txt"
NETWORKS = "networks"  # The folder in which a blend's networks have runs of their own.
FOLDS, REFIT = "folds", "refit"  # The folders of a cross-validation's folds, and of a run's refit.
PREDICTIONS = "predictions.nc"  # A cross-validation's out-of-fold predictions.
ROW_PREDICTIONS = "predictions.csv"  # The same, of a table without time.


class Attempt(BaseModel):
    """One start of the run: its first, or a resumption."""

    started: str
    command: str
    directory: str
    host: str
    slurm_job: str | None
    ranks: int
    git: dict[str, str | None]
    python: str
    packages: dict[str, str]


class Record(BaseModel):
    id: str = Field(default_factory=lambda: secrets.token_hex(6))
    seed: int = 0
    overrides: list[str] = []
    # The words after `hybridcast train` that make this run anew, with what was changed on resuming.
    arguments: list[str] = []
    sweep: str | None = None
    data_fingerprint: str | None = None
    validation_score: float | None = None
    attempts: list[Attempt] = []

    @classmethod
    def read(cls, folder: Path) -> "Record":
        """Read the folder's record, or return an empty one where it has none."""
        try:
            return cls.model_validate_json((folder / RECORD).read_bytes())
        except FileNotFoundError:
            return cls()
        except (OSError, ValueError) as error:
            raise UserError(f"{folder / RECORD} can't be read as a run's record. Restore it from a copy.") from error

    def write(self, folder: Path) -> None:
        write_text(self.model_dump_json(indent=2) + "\n", folder / RECORD)


def is_run(folder: Path) -> bool:
    return (folder / RECORD).is_file() and (folder / CONFIG).is_file()


def has_finished(folder: Path) -> bool:
    return Record.read(folder).validation_score is not None


def wants_refit(folder: Path) -> bool:
    return bool(read_config(folder)["data"].get("split", {}).get("refit"))


def lacks_refit(folder: Path) -> bool:
    """Tell whether a run asks for a refit that has not finished."""
    return wants_refit(folder) and not has_finished(folder / REFIT)


def final_models(folder: Path) -> list[Path]:
    """Return the folders of the models that a run ends with: its refit, or else its folds, or else its own."""
    return [folder / REFIT] if wants_refit(folder) else fold_folders(folder) or [folder]


def fold_folders(folder: Path) -> list[Path]:
    """Return the folders of a cross-validation's folds, in order. Any other run has none."""
    return sorted(filter(is_run, folder.glob(f"{FOLDS}/*")), key=lambda fold: (len(fold.name), fold.name))


def whole_run(folder: Path) -> Path:
    """Return the run of which this folder holds a fold or the refit, or else the folder itself."""
    if folder.name == REFIT and is_run(folder.parent):
        return folder.parent
    return folder.parent.parent if folder.parent.name == FOLDS and is_run(folder.parent.parent) else folder


def same_data(one: str | None, other: str | None) -> bool:
    """Tell whether two fingerprints agree in the parts that both have. An older run's may have the first alone."""
    parts = zip((one or "").split("-"), (other or "").split("-"), strict=False)
    return all(first == second for first, second in parts)


def write_config(settings: Settings, folder: Path) -> None:
    write_text(yaml.safe_dump(settings.model_dump(mode="json"), sort_keys=False, allow_unicode=True), folder / CONFIG)


def read_config(folder: Path) -> dict[str, Any]:
    try:
        return dict(yaml.safe_load((folder / CONFIG).read_text(encoding="utf-8")))
    except (OSError, ValueError, TypeError, yaml.YAMLError) as error:
        raise UserError(f"{folder / CONFIG} can't be read as a run's settings. Restore it from a copy.") from error


def this_attempt(command: str, ranks: int, slurm_job: str | None) -> Attempt:
    checkout = Path(__file__).parents[2]
    return Attempt(
        started=datetime.now(UTC).isoformat(timespec="seconds"),
        command=printable(command),
        directory=printable(str(Path.cwd())),
        host=platform.node(),
        slurm_job=slurm_job,
        ranks=ranks,
        git={"directory": commit(Path.cwd()), "hybridcast": commit(checkout) if (checkout / ".git").exists() else None},
        python=platform.python_version(),
        packages=installed(),
    )


def printable(text: str) -> str:
    """Replace the bytes of a file's name that aren't valid Unicode, which JSON can't hold."""
    return os.fsencode(text).decode(errors="replace")


@cache
def installed() -> dict[str, str]:
    found = (each.metadata for each in distributions())
    return dict(sorted((each["Name"].lower(), each["Version"]) for each in found if "Name" in each))


def commit(folder: Path) -> str | None:
    """Return the commit that the folder's repository is at, with `-dirty` if tracked files have changed since."""
    command = ["git", "--no-optional-locks", "status", "--porcelain=v2", "--branch", "--untracked-files=no"]
    try:
        lines = subprocess.run(command, cwd=folder, capture_output=True, check=True, timeout=30).stdout.splitlines()
    except (OSError, subprocess.SubprocessError):
        return None
    head = lines[0].split()[-1].decode()
    return head if all(line.startswith(b"#") for line in lines) else f"{head}-dirty"
