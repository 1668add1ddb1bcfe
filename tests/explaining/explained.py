"""Explaining a network that was never trained, which is enough wherever the answer follows from its structure."""

from hybridcast.forecasting.forecaster import Forecaster
from tests.running import prepared, stirred


def untrained(dataset, model=None, settings=None, **data):
    task, _ = prepared(dataset, model, settings, **data)
    return Forecaster(stirred(task))
