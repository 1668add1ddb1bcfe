"""Pooling the finished folds of a table without time into the run's own scores, predictions and report."""

import statistics
from pathlib import Path

import numpy as np

from hybridcast.core.cache import CACHE_KEYS
from hybridcast.core.errors import UserError
from hybridcast.core.record import ROW_PREDICTIONS, Record
from hybridcast.core.settings import Settings
from hybridcast.core.terminal import quietly, shown
from hybridcast.data.tables.datamodule import divided
from hybridcast.data.tables.samples import Samples
from hybridcast.data.tables.source import read_columns, table_source
from hybridcast.evaluation.tables import OutOfFoldTableEvaluation
from hybridcast.inference.output import write_forecast
from hybridcast.inference.table_rows import as_rows, output_variables
from hybridcast.report.evaluation import write_evaluation
from hybridcast.tasks import checkpoint
from hybridcast.tasks.tables.task import TableTask
from hybridcast.training.callbacks import METRICS
from hybridcast.training.run import Result


def pool_table_folds(settings: Settings, folder: Path, folds: list[Path]) -> Result:
    """Score the `folds` together in the run's folder. Its validation score is the mean of theirs."""
    tasks = {fold: checkpoint.load(fold / checkpoint.BEST, TableTask) for fold in folds}
    first, records = tasks[folds[0]], [Record.read(fold) for fold in folds]
    # The files and the cache may have moved since the first fold was trained.
    data = first.settings.data.model_copy(update=settings.data.model_dump(include={"path", *CACHE_KEYS}))
    first.settings = first.settings.model_copy(update={"data": data.model_copy(update={"split": settings.data.split})})
    table = table_source(data).read()
    columns = read_columns(table, data)
    samples, tested = Samples.of(columns, first.info.roles), {}
    for number, (fold, record) in enumerate(zip(folds, records, strict=True)):
        if record.data_fingerprint != samples.fingerprint():
            raise UserError(
                f"The data has changed since {shown(fold)} was trained, so the folds can't be scored together. Give "
                "the files as they were with data.path, or start a new run."
            )
        with quietly():
            samples, division = divided(table, samples, data.split.model_copy(update={"fold": number}))
        tested[fold] = tasks[fold], samples.only(division.rows("test"))
    evaluation = OutOfFoldTableEvaluation(tested)
    report = write_evaluation(evaluation, folder, settings.report, folder / METRICS)

    outputs = np.full((len(table), len(first.info.roles.targets) + len(first.diagnostics)), np.nan, np.float32)
    numbers = np.full(len(table), "", object)
    for number, (task, part) in enumerate(tested.values()):
        outputs[part.rows], numbers[part.rows] = task.outputs(part.values), str(number)
    variables = output_variables(first, outputs) | {"fold": (numbers, {"long_name": "the fold that tested the row"})}
    write_forecast(as_rows(first, table, columns, variables), folder / ROW_PREDICTIONS)
    score = statistics.fmean(record.validation_score or 0.0 for record in records)
    update = {"validation_score": score, "data_fingerprint": samples.fingerprint()}
    Record.read(folder).model_copy(update=update).write(folder)
    return Result(first, evaluation.all_scores, score, evaluation, report)
