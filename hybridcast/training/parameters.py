"""What a finished run records of a hybrid's global parameters."""

from pathlib import Path

from hybridcast.core.writing import write_csv
from hybridcast.data.base import DataModule
from hybridcast.tasks import checkpoint
from hybridcast.tasks.base import Task
from hybridcast.tasks.hybrid.parameters import Parameters
from hybridcast.tasks.intervals.estimation import add_intervals


def record_parameters(best: Task, datamodule: DataModule, folder: Path, steps: int) -> None:
    """Store the global parameters' intervals in the checkpoint, and write parameters.csv, if the model has any."""
    if add_intervals(best, datamodule, steps):
        checkpoint.save(best, folder / checkpoint.BEST)
    if isinstance(best.network, Parameters):
        write_csv([best.network.global_table()], folder / "parameters.csv")
