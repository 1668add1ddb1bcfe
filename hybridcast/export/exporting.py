"""Exporting a trained model: tracing it, writing the file, and checking that against the model."""

import io
import logging
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from pathlib import Path
from typing import Any

import torch

from hybridcast.core.errors import UserError, is_out_of_memory
from hybridcast.core.writing import atomically, has_line, refuse_to_replace, write_text
from hybridcast.export.choice import graph_of
from hybridcast.export.description import MARK, as_json, describe, description_file
from hybridcast.export.formats import Format, Runner
from hybridcast.export.graph import NEXT, Graph, Tensors, Trial
from hybridcast.export.tracing import trace
from hybridcast.tasks.base import Task

log = logging.getLogger(__name__)
# The example has this many samples, or a single one if that has more than so many input values.
SAMPLES, MANY_VALUES = 3, 2_000_000
# A file is refused if it differs from the model by more than so many standard deviations.
TOLERANCE = 1e-3
# A standard deviation counts as at least this share of the largest value, whose rounding would otherwise decide.
LEAST_DEVIATION = 0.01


@torch.no_grad()
def export(task: Any, path: Path) -> dict[str, Any]:
    """Write the file and, beside it, its description. Return the description."""
    kind = Format.of(path)
    if not isinstance(task, Task):
        raise UserError("An exported file holds one model. Export each checkpoint by itself, and pool their results.")
    refuse_to_replace(path, "exported model", kind.is_export)
    refuse_to_replace(description_file(path), "description of a model", has_line(f'  "{MARK}"'))
    with _on_cpu(task):
        graph = graph_of(task)
        is_large = sum(math.prod(port.sizes.values()) for port in graph.inputs) > MANY_VALUES
        trial = graph.trial(1 if is_large else SAMPLES)
        description = describe(task, graph, kind, path)
        log.info("Tracing the model, which may take a minute or two.")
        with atomically(path) as draft, _explaining_failure(kind):
            kind.write(trace(graph, trial.calls[0]), graph, as_json(description), draft)
            difference = largest_difference(kind.open(draft), graph, trial)
            if not difference <= TOLERANCE:
                raise UserError(
                    f"On an example, the exported file differs from the model by {difference:.2g} standard deviations, "
                    f"so it was not written. {kind.alternative}"
                )
            write_text(as_json(description), description_file(path))
    example = "an example" if len(trial.calls) == 1 else f"a rollout of {len(trial.calls)} steps"
    log.info(f"On {example}, the file differs from the model by at most {difference:.1g} standard deviations.")
    return description


def largest_difference(run: Runner, graph: Graph, trial: Trial) -> float:
    """Make the trial's calls, and compare the results with the model's, in standard deviations of training.

    A value that is missing in only one of the two differs without bound.
    """
    largest = 0.0
    fed_back: Tensors = {}
    for call, expected in zip(trial.calls, trial.expected, strict=True):
        given = call | fed_back
        results = run([given[port.name].contiguous() for port in graph.inputs])
        named = zip(graph.outputs, results, strict=True)
        fed_back = {port.name.removeprefix(NEXT): each for port, each in named if port.name.startswith(NEXT)}
        if results[0].shape != expected.shape or not torch.equal(results[0].isnan(), expected.isnan()):
            return math.inf
        dims = tuple(dim for dim in range(expected.ndim) if dim != expected.ndim - max(1, trial.deviations.ndim))
        scale = trial.deviations.maximum(LEAST_DEVIATION * expected.nan_to_num(0.0).abs().amax(dims, keepdim=True))
        differences = (results[0] - expected).abs() / scale.where(scale > 0, 1.0)
        largest = max(largest, float(differences.nan_to_num(0.0).max()))
    return largest


@contextmanager
def _on_cpu(task: Task) -> Iterator[None]:
    device = task.device
    task.cpu().eval()
    try:
        yield
    finally:
        task.to(device)


@contextmanager
def _explaining_failure(kind: Format) -> Iterator[None]:
    """Keep the libraries' remarks on their own workings from the user, and turn their failures into a message."""
    loggers = [
        logging.getLogger(name) for name in ("torch.onnx", "torch.export", "torch._export", "onnxscript", "onnx_ir")
    ]
    levels = [each.level for each in loggers]
    for each in loggers:
        each.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            yield
    except (UserError, OSError):
        raise
    except Exception as error:  # The code that is traced may be the user's, and the tracers raise many kinds.
        if is_out_of_memory(error):
            raise
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        reason = str(cause).strip().partition("\n")[0][:250].rstrip(".") or type(cause).__name__
        raise UserError(
            f"{kind.name} can't express this model: {reason}. A network of your own must not branch on its values or "
            f"leave torch. {kind.alternative}"
        ) from error
    finally:
        for each, level in zip(loggers, levels, strict=True):
            each.setLevel(level)
