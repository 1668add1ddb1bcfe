"""Filling the gaps in a site's drivers from the drivers alone, so that no target's value can pass through them."""

import numpy as np

# The usual course is the mean at the same point of the nearby days, or years, whose weights fade over so many.
CYCLES = 7.0
# Deep within a long gap, the same season of other years takes over, or else the whole record's mean cycle.
OTHER_YEARS, MEAN_CYCLE, DAYS_A_YEAR = 0.01, 0.001, 365
# A fill departs from the usual course by at most so many usual departures, which keeps the nights dark.
MOST_DEPARTURES = 5.0
RIDGE = 0.01
MOST_CORRELATION = 0.9999


def filled_drivers(values: np.ndarray, period: int) -> np.ndarray:
    """Fill the NaNs of (step, driver) values whose cycle has `period` steps. A driver without any value stays NaN.

    A fill is the driver's usual course, plus a regression on how far the other drivers are from theirs, plus what
    those two miss at the gap's ends. It stays within the range that was measured.
    """
    missing = np.isnan(values)
    fillable = np.flatnonzero(missing.any(axis=0) & ~missing.all(axis=0))
    if not len(fillable):
        return values
    usual = np.column_stack([_usual_course(series, period) for series in values.T.astype(np.float64)])
    anomalies, filled = values - usual, values.copy()
    bridged = np.column_stack([_bridged(series) for series in anomalies.T])
    for driver in fillable:
        gaps, others = missing[:, driver], np.delete(bridged, driver, axis=1)
        explained = others @ _slopes(others[~gaps], anomalies[~gaps, driver])
        limit = MOST_DEPARTURES * _usual_course(np.abs(anomalies[:, driver]), period).clip(min=0)
        estimate = usual[:, driver] + (explained + _bridged(anomalies[:, driver] - explained)).clip(-limit, limit)
        filled[gaps, driver] = estimate[gaps].clip(values[~gaps, driver].min(), values[~gaps, driver].max())
    return filled


def _usual_course(series: np.ndarray, period: int) -> np.ndarray:
    """Return the mean around each step at the same point of the cycle, or else the mean of the whole series."""
    from scipy.signal import lfilter

    known = ~np.isnan(series)
    mean = series[known].mean() if known.any() else 0.0
    terms = np.stack([np.where(known, series - mean, 0), known])
    by_cycle = np.pad(terms, ((0, 0), (0, -len(series) % period))).reshape(2, -1, period)
    fading = [1], [1, -np.exp(-1 / CYCLES)]
    sums = lfilter(*fading, by_cycle, axis=1) + lfilter(*fading, by_cycle[:, ::-1], axis=1)[:, ::-1]
    # Leaving a step's own value out makes the anomalies beside a gap like those within it.
    sums -= 2 * by_cycle
    has_many_cycles = len(series) >= 2 * CYCLES * period
    if has_many_cycles:
        sums += OTHER_YEARS * _over_the_years(sums) + MEAN_CYCLE * by_cycle.mean(axis=1, keepdims=True)
    sums = sums.reshape(2, -1)[:, : len(series)]
    if not has_many_cycles:  # A few years of days say too little about each single day.
        width = np.ones(1 + 2 * (min(period, len(series)) // 24))
        sums = np.stack([np.convolve(each, width, "same") for each in sums])
    return mean + sums[0] / (sums[1] + 1e-9)


def _over_the_years(sums: np.ndarray) -> np.ndarray:
    """Add up (2, day, step) sums over the same day of all years."""
    days = sums.shape[1]
    whole_years = np.pad(sums, ((0, 0), (0, -days % DAYS_A_YEAR), (0, 0)))
    return whole_years.reshape(2, -1, DAYS_A_YEAR, sums.shape[2]).sum(axis=1)[:, np.arange(days) % DAYS_A_YEAR]


def _slopes(others: np.ndarray, own: np.ndarray) -> np.ndarray:
    """Return the slopes of a ridge regression through the origin."""
    products = others.T @ others
    return np.linalg.solve(products + np.diag(RIDGE * products.diagonal() + 1e-30), others.T @ own)


def _bridged(anomalies: np.ndarray) -> np.ndarray:
    """Fill the gaps with what a first-order autoregression expects from the values at both of their ends."""
    known = ~np.isnan(anomalies)
    values, pairs = np.where(known, anomalies, 0), known[1:] & known[:-1]
    later, earlier = values[1:][pairs], values[:-1][pairs]
    correlation = np.clip(later @ earlier / (np.sqrt((later @ later) * (earlier @ earlier)) or 1), 0, MOST_CORRELATION)
    steps, gaps = np.flatnonzero(known), np.flatnonzero(~known)
    ends, end_values = np.r_[-np.inf, steps, np.inf], np.r_[0, values[steps], 0]
    after = np.searchsorted(ends, gaps)
    left, right = correlation ** (gaps - ends[after - 1]), correlation ** (ends[after] - gaps)
    weighted = left * (1 - right**2) * end_values[after - 1] + right * (1 - left**2) * end_values[after]
    values[gaps] = weighted / (1 - (left * right) ** 2)
    return values
