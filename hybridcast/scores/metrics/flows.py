"""Hydrology's metrics of high flows, low flows and peaks, for discharge at sites.

FHV, FMS and FLV compare parts of the flow-duration curves, in percent (Yilmaz, Gupta and Wagener 2008).
"""

import math
from collections.abc import Iterator

import numpy as np

from hybridcast.core.time_axis import DAY
from hybridcast.scores.hydrographs import Hydrograph
from hybridcast.scores.metrics import Case, FlowMetric

# The parts of a flow-duration curve, as shares of the time.
HIGH, MIDDLE, LOW = 0.02, (0.2, 0.7), 0.3
# Before a logarithm is taken, a flow of 0 is replaced by DRY, as in published scores. If the unit makes all flows tiny,
# it is replaced by DRY_SHARE_OF_MEAN times the mean flow instead.
DRY, DRY_SHARE_OF_MEAN = 1e-6, 1e-3
# The share of the mean observed flow that log-NSE adds to all flows (Pushpalatha et al. 2012).
OFFSET = 0.01
# A forecast peak is sought within PEAK_REACH seconds of an observed one, but at least within TIMING_STEPS steps for
# `peak_timing` and MISSED_STEPS steps for `missed_peaks`.
PEAK_REACH, TIMING_STEPS, MISSED_STEPS = DAY // 2, 3, 1


def _percent_bias(forecast: float, observed: float) -> float:
    return 100 * (forecast - observed) / observed if observed > 0 else math.nan


def _logarithm(flows: np.ndarray, observed: Hydrograph) -> np.ndarray:
    return np.log(np.where(flows > 0, flows, min(DRY, DRY_SHARE_OF_MEAN * observed.flows.mean())))


def log_nse(forecast: Hydrograph, observed: Hydrograph) -> float:
    """Return the NSE of log(flow + ε), where ε is 1% of the mean observed flow. A negative flow counts as 0."""
    f, o = (np.log(np.maximum(each.flows, 0) + OFFSET * observed.flows.mean()) for each in (forecast, observed))
    return 1 - np.square(f - o).mean() / o.var() if o.max() > o.min() else math.nan


def fhv(forecast: Hydrograph, observed: Hydrograph) -> float:
    """Return the bias in the volume of the highest 2% of the flows."""
    count = round(HIGH * len(observed.flows))
    return _percent_bias(forecast.duration_curve[:count].sum(), observed.duration_curve[:count].sum())


def fms(forecast: Hydrograph, observed: Hydrograph) -> float:
    """Return the bias in the slope of the log curve, between the flows that are exceeded 20% and 70% of the time."""
    ends = [min(round(share * len(observed.flows)), len(observed.flows) - 1) for share in MIDDLE]
    f, o = (_logarithm(each.duration_curve[ends], observed) for each in (forecast, observed))
    return _percent_bias(f[0] - f[1], o[0] - o[1])


def flv(forecast: Hydrograph, observed: Hydrograph) -> float:
    """Return minus the bias in Σ (log flow − log lowest flow), over the lowest 30% of the flows."""
    count = max(1, round(LOW * len(observed.flows)))
    f, o = (_logarithm(each.duration_curve[-count:], observed) for each in (forecast, observed))
    return -_percent_bias((f - f.min()).sum(), (o - o.min()).sum())


def peak_timing(forecast: Hydrograph, observed: Hydrograph) -> float:
    """Return the mean number of steps from a prominent observed peak to the forecast's (Kratzert et al. 2021).

    That is the same step if the forecast peaks there too, and otherwise the step of its highest flow nearby.
    """
    reach = max(PEAK_REACH // observed.time_axis.duration, TIMING_STEPS)
    peaks = observed.unbroken_around(observed.prominent_peaks, reach)
    if not len(peaks):
        return math.nan
    around = forecast.flows[peaks[:, None] + np.arange(-reach, reach + 1)]
    is_on_time = around[:, reach] > np.maximum(around[:, reach - 1], around[:, reach + 1])
    return np.where(is_on_time, 0, np.abs(around.argmax(1) - reach)).mean()


def missed_peaks(forecast: Hydrograph, observed: Hydrograph) -> float:
    """Return the share of the high observed peaks that have no high forecast peak nearby."""
    reach = max(PEAK_REACH // observed.time_axis.duration, MISSED_STEPS)
    peaks = observed.unbroken_around(observed.high_peaks, reach)
    if not len(peaks):
        return math.nan
    before, through = np.searchsorted(forecast.high_peaks, [peaks - reach, peaks + reach + 1])
    return (before == through).mean()


def metrics(case: Case) -> Iterator[FlowMetric]:
    formulas = [log_nse, fhv, fms, flv]
    if case.data.time_axis.duration <= DAY:  # Longer steps don't resolve a flood.
        formulas += [peak_timing, missed_peaks]
    if case.at_sites:
        yield from (FlowMetric(formula.__name__, formula) for formula in formulas)
