"""Trees that are stored as arrays predict what LightGBM does."""

import lightgbm
import numpy as np
import pytest

from hybridcast.tasks.rivals.forest import BitSlicedForest, Forest

SITES, COLUMNS = 12, 4


def rows(count, gappy, seed):
    """Rounded values, so that some lie on thresholds' neighbours, with gaps in the `gappy` columns."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(count, COLUMNS)).round(2).astype("f4")
    x[:, gappy] = np.where(random.random((count, len(gappy))) < 0.2, np.nan, x[:, gappy])
    return x, random.integers(-1, SITES, count)


@pytest.fixture(scope="module")
def fitted():
    x, site = rows(3000, [0, 1], seed=0)
    y = np.where(np.isnan(x[:, 0]), 3, x[:, 0]) * (site % 3) + 2 * np.isnan(x[:, 1]) + np.abs(x[:, 2] - 0.4) + x[:, 3]
    options = {"verbose": -1, "num_threads": 1, "min_data_per_group": 5}
    data = lightgbm.Dataset(np.c_[x, site].astype("f4"), y, categorical_feature=[COLUMNS], params=options)
    booster = lightgbm.train(options, data, 30)
    return booster, Forest.of(booster.dump_model()["tree_info"], 0.5, COLUMNS, SITES + 2)


def test_it_equals_lightgbm_with_gaps_and_sites_that_training_had_or_lacked(fitted):
    booster, forest = fitted
    assert forest.site_sets.size
    assert {0, 1, 2} == set((forest.test // COLUMNS).clip(max=2))
    x, site = rows(5003, [0, 1, 2, 3], seed=1)  # The last block of rows ends within a byte.
    site[:50] = SITES + 1
    numeric = (forest.test < 2 * COLUMNS) & (forest.threshold < 1e30)
    for row, (test, threshold) in enumerate(zip(forest.test[numeric], forest.threshold[numeric], strict=True)):
        x[2 * row : 2 * row + 2, test % COLUMNS] = threshold, np.nextafter(threshold, np.float32(np.inf))
    expected = 0.5 * booster.predict(np.c_[x, site].astype("f4"))
    np.testing.assert_allclose(BitSlicedForest(forest, COLUMNS).predict(x.T, site), expected, atol=1e-5)


def test_no_trees_predict_nothing():
    forest = Forest.of([], 1.0, COLUMNS, SITES)
    x, site = rows(3, [0], seed=0)
    assert BitSlicedForest(forest, COLUMNS).predict(x.T, site).tolist() == [0, 0, 0]


def test_a_tree_that_is_one_leaf_adds_its_value_everywhere():
    forest = Forest.of([{"tree_structure": {"leaf_value": 3.0}}] * 2, 0.5, COLUMNS, SITES)
    x, site = rows(3, [0], seed=0)
    assert BitSlicedForest(forest, COLUMNS).predict(x.T, site).tolist() == [3, 3, 3]


@pytest.mark.parametrize(
    ("name", "value"), [("child", 0), ("child", 10**6), ("child", -1), ("test", 10**6), ("roots", -2)]
)
def test_nodes_that_loop_or_point_outside_are_refused(fitted, name, value):
    _, forest = fitted
    changed = getattr(forest, name).copy()
    changed[0] = value
    with pytest.raises(ValueError, match="make no tree"):
        BitSlicedForest(forest._replace(**{name: changed}), COLUMNS)
