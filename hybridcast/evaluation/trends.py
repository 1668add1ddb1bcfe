"""A warning for when the scored years have drifted away from the climatology, which is then easy to beat."""

import logging

import numpy as np
import pandas as pd

from hybridcast.data.harmonics import LONG_YEARS, spanned_years
from hybridcast.data.info import DatasetInfo
from hybridcast.data.store import Index
from hybridcast.data.windows import Windows

log = logging.getLogger(__name__)
# The warning needs MIN_YEARS scored years, and a bias of the climatology above BIAS_SHARE of its RMSE.
MIN_YEARS, BIAS_SHARE = 5, 0.5


def note_trends(scores: pd.DataFrame, info: DatasetInfo, index: Index, windows: Windows) -> None:
    """Warn of targets whose climatology is biased for years, if training was long enough to fit a trend."""
    training = info.segments_of("train")
    trained_years = (max(each.last for each in training) - min(each.first for each in training)) / info.time_axis.year
    scored_years = spanned_years(index.times[windows.begin], index.time_axis)
    if not info.window.horizon or trained_years < LONG_YEARS or scored_years < MIN_YEARS:
        return
    scored_sites = {index.known_as[site] for site in np.unique(index.site_of[windows.first])}
    if not index.domain.dims and not scored_sites <= {each.site for each in training}:
        return  # A new site has a level of its own.
    rows = scores[(scores["forecast"] == "climatology") & (scores["site"] == "") & scores["lead"].isna()]
    table = rows.pivot(index="variable", columns="metric", values="value")
    for name in table.index[table["bias"].abs() > BIAS_SHARE * table["rmse"]]:
        anomaly = info.anomalies.variables.get(name)
        if anomaly and anomaly.normals.has_trend:
            remedy = "Training's trend did not go on as it was"
        else:
            remedy = "If that is a trend, data.anomalies=true gives it to the model and the climatology alike"
        log.warning(
            f"The climatology of {name} is off by {table['bias'][name]:.3g} on average in the scored years, which "
            f"makes it easy to beat and flatters the ACC. {remedy}."
        )
