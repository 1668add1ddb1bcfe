"""Pooling the finished folds of a table without time into the run's own scores, predictions and report."""

from pathlib import Path

import numpy as np

from hybridcast.core.record import ROW_PREDICTIONS
from hybridcast.core.settings import Settings
from hybridcast.core.terminal import quietly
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
from hybridcast.training.pooling import mark_finished, mean_validation_score, take_present_settings
from hybridcast.training.run import Result


def pool_table_folds(settings: Settings, folder: Path, folds: list[Path]) -> Result:
    """Score the `folds` together in the run's folder. Its validation score is the mean of theirs."""
    tasks = {fold: checkpoint.load(fold / checkpoint.BEST, TableTask) for fold in folds}
    first = tasks[folds[0]]
    data = take_present_settings(first, settings)
    table = table_source(data).read()
    columns = read_columns(table, data)
    samples, tested = Samples.of(columns, first.info.roles), {}
    fingerprint = samples.fingerprint()
    score = mean_validation_score(folds, fingerprint)
    for number, fold in enumerate(folds):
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
    mark_finished(folder, score, fingerprint)
    return Result(first, evaluation.all_scores, score, evaluation, report)
