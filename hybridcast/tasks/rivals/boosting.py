"""Gradient boosting with LightGBM, which fits the trees of sites, gaps and tables."""

from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from hybridcast.core.errors import UserError

# LightGBM's options for the series of sites.
SERIES_OPTIONS = {
    "min_data_in_bin": 20,
    "bin_construct_sample_cnt": 50_000,
    "lambda_l2": 5.0,
    "min_data_per_group": 20,
    "metric": "none",
    "verbose": -1,
    # Forests are fitted side by side, each in one thread, so their number changes no result.
    "num_threads": 1,
    "force_col_wise": True,
    "deterministic": True,
}


def import_lightgbm() -> ModuleType:
    """Import LightGBM, which takes a second and which only fitting needs."""
    try:
        import lightgbm
    except (ImportError, OSError) as error:
        raise UserError(
            f"LightGBM can't be loaded ({error}). It needs OpenMP: `brew install libomp` on a Mac, or the package "
            "libgomp1 on Debian."
        ) from error
    return lightgbm


class Boosted(NamedTuple):
    """LightGBM's booster, with the trees up to its least `error` on validation."""

    booster: Any
    error: float

    @property
    def trees(self) -> list[dict[str, Any]]:
        """The trees as `Forest.of` takes them."""
        return self.booster.dump_model()["tree_info"]


def boost(options: dict[str, Any], train: Any, rounds: int) -> Boosted:
    """Grow a fixed number of trees on one of LightGBM's Datasets. Without validation, the error counts as 0."""
    return Boosted(import_lightgbm().train(options, train, rounds), 0.0)


def boost_until_best(
    options: dict[str, Any],
    train: Any,
    val: Any,
    rounds: int,
    patience: int,
    error: Callable[[np.ndarray], float] | None = None,
) -> Boosted:
    """Grow up to `rounds` trees, and stop once the last `patience` of them have not lowered the error on `val`.

    The error is the one `metric` in the options or, if the function `error` is given, its value for the predictions.
    """
    lightgbm = import_lightgbm()
    own_metric = (lambda predicted, _: ("error", error(predicted), False)) if error else None
    stopping = lightgbm.early_stopping(patience, verbose=False)
    booster = lightgbm.train(options, train, rounds, valid_sets=[val], feval=own_metric, callbacks=[stopping])
    [least] = booster.best_score["valid_0"].values()
    return Boosted(booster, least)
