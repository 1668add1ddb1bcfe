"""A site's scores follow its own scale, and owe nothing to the other sites."""

import numpy as np
import pytest

from hybridcast.evaluation.windows import WindowEvaluation
from tests import synthetic
from tests.running import indexed, prepared

IN_UNITS = ["rmse", "mae", "bias"]
UNITLESS = ["r", "nse", "kge", "kge_alpha", "kge_beta"]


def scored(data):
    """Return the test scores of an untrained model and its baselines, by forecast, site, lead and metric."""
    task, datamodule = prepared(data)
    return indexed(WindowEvaluation.of_split(task, datamodule, "test").score())["test"].droplevel(1)


def persistence(data):
    """Return the (site, lead) by metric scores of a forecast that rests on each site's own values alone."""
    return scored(data)["persistence"].unstack("metric")[IN_UNITS + UNITLESS]


@pytest.fixture(scope="module")
def plain():
    return persistence(synthetic.sites())


@pytest.mark.parametrize("seed", range(4))
def test_scores_follow_any_rescaling_of_each_site(plain, seed):
    data = synthetic.sites()
    scales = np.array([1e5, 1, 1e-3, 1, 1]) if seed == 0 else 10 ** np.random.default_rng(seed).uniform(-9, 9, 5)
    data["flow"].values *= scales[:, None].astype("f4")
    scores = persistence(data)
    for site, scale in zip(synthetic.SITES, scales, strict=True):
        np.testing.assert_allclose(scores.loc[site, IN_UNITS] / scale, plain.loc[site, IN_UNITS], rtol=1e-4, atol=1e-6)
    for site in (*synthetic.SITES, "median"):
        np.testing.assert_allclose(scores.loc[site, UNITLESS], plain.loc[site, UNITLESS], atol=1e-5)


@pytest.mark.parametrize("seed", range(4))
def test_scores_ignore_any_change_to_another_site(plain, seed):
    data, random = synthetic.sites(), np.random.default_rng(seed)
    changed = random.integers(5)
    data["flow"].values[changed, random.integers(200, size=10)] = 10 ** random.uniform(6, 14, 10)
    others = [site for site in synthetic.SITES if site != synthetic.SITES[changed]]
    np.testing.assert_allclose(persistence(data).loc[others], plain.loc[others], rtol=1e-9)


def test_a_wild_value_in_the_training_period_leaves_the_errors_of_the_test_period(plain):
    data = synthetic.sites()
    data["flow"].values[1, 20] = 1e20
    np.testing.assert_allclose(persistence(data), plain, rtol=1e-9)


def test_a_site_without_a_score_is_named(caplog):
    data = synthetic.sites()
    data["flow"].values[2] = 0.1
    scored(data)
    (notice,) = (line for line in caplog.messages if "no NSE" in line)
    assert "leave out flow at birch:" in notice
