"""The units of yearly sums, and the correlation of errors that their intervals rest on."""

import numpy as np
import pytest

from hybridcast.inference.yearly import Summing
from hybridcast.tasks.gaps.correlation import Correlation, Errors


@pytest.mark.parametrize(
    ("name", "units", "expected"),
    [
        ("nee", "umol m-2 s-1", ("g C m-2", 12.011e-6, True)),
        ("NEE_VUT_REF", "g m-2 day-1", ("g C m-2", 1 / 86400, True)),
        ("ppfd", "umol m-2 s-1", ("mol m-2", 1e-6, True)),
        ("le", "W m-2", ("MJ m-2", 1e-6, True)),
        ("discharge", "m3 s-1", ("m3", 1, True)),
        ("flow", "mm day-1", ("mm", 1 / 86400, True)),
        ("rain", "mm", ("mm", 1, False)),
        ("NEE", "mg CO2 m-2 s-1", ("g C m-2", 12.011 / 44.009e3, True)),
        ("nee", "g C m-2", ("g C m-2", 1, False)),
        ("pr", "kg m-2 s-1", ("mm", 1, True)),
        ("ET", "mm", ("mm", 1, False)),
        ("visits", "", ("", 1, False)),
        ("soil_carbon", "g m-2", None),
        ("e", "hPa", None),
        ("water_level", "", None),
        ("head", "m", None),
        ("ta", "degC", None),
        ("wind", "m s-1", None),
    ],
)
def test_sums_have_a_sensible_unit_and_states_have_none(name, units, expected):
    found = Summing.of(name, {"units": units})
    assert found is None if expected is None else tuple(found) == pytest.approx(expected)


@pytest.mark.parametrize(("of_gap", "of_record"), [(0, 0), (0.5, 0), (0.5, 0.2)])
def test_a_sums_variance_counts_what_the_errors_share(of_gap, of_record):
    """Each error has a part of its own, one that its gap of 20 steps shares, and one that its record does."""
    random, gaps = np.random.default_rng(0), 30 * np.arange(10)[:, None] + [5, 25]
    inside = np.isin(np.arange(300) % 30, range(5, 25))
    sizes = inside * np.hypot(1, np.hypot(of_gap, of_record))

    def errors():
        shared = of_gap * random.normal(size=10).repeat(30) + of_record * random.normal()
        return inside * (random.normal(size=300) + shared)

    fitted = Correlation.fit(Errors(errors(), sizes, gaps) for _ in range(400))
    true = 200 + 10 * (20 * of_gap) ** 2 + (200 * of_record) ** 2
    assert fitted.variance(sizes, gaps) ** 0.5 == pytest.approx(true**0.5, rel=0.12)
