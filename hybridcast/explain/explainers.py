"""The choice of explanation that suits a model's inputs."""

from typing import Any

from hybridcast.explain import explanation, samples
from hybridcast.inference.sample_inputs import SampleInputs
from hybridcast.inference.window_inputs import WindowInputs


def explain(inputs: WindowInputs | SampleInputs, at: Any, windows: int | None) -> Any:
    if isinstance(inputs, SampleInputs):
        return samples.explain(inputs.task, *inputs.explained_samples(at), windows)
    request = explanation.Request.of(inputs.task, at, windows, inputs.settings)
    with inputs.explained_rows() as rows:
        return explanation.explain(inputs.task, *rows, request)
