"""A made-up flux tower, whose respiration, photosynthesis and u* threshold are known."""

import numpy as np
import pandas as pd

THRESHOLD, E0 = 0.3, 200.0


def half_hours(days=120, seed=0, threshold=THRESHOLD):
    """The columns of an AmeriFlux file, and the true `GPP` and `RECO`. Leaves grow from the 50th day to the 70th.

    Below the threshold, the tower sees a share of the flux in proportion to u*. Its pyranometer reads 3 in the dark.
    """
    random, times = np.random.default_rng(seed), pd.date_range("2011-04-01", periods=48 * days, freq="30min")
    day = np.arange(len(times)) / 48
    sun = np.maximum(-np.cos(2 * np.pi * day), 0).round(6) * random.uniform(300, 900, days).repeat(48)
    ta = 15 - 4 * np.cos(2 * np.pi * (day - 0.1)) + random.normal(0, 4, days).repeat(48)
    vpd = np.maximum(ta - 8, 0) * random.uniform(0.5, 2, days).repeat(48)
    reco = 4 * np.exp(E0 * (1 / 61.02 - 1 / (ta + 46.02)))
    capacity = np.interp(day, [50, 70], [12, 30]) * np.exp(-0.04 * np.maximum(vpd - 10, 0))
    gpp = 0.06 * sun * capacity / (0.06 * sun + capacity)
    ustar = random.gamma(4, 0.12, days * 12).repeat(4) * random.lognormal(0, 0.05, len(times))
    nee = (reco - gpp) * np.minimum(ustar / threshold, 1) + random.normal(0, 0.4, len(times))
    stamps = {"TIMESTAMP_START": times, "TIMESTAMP_END": times + pd.Timedelta("30min")}
    columns = {name: each.strftime("%Y%m%d%H%M") for name, each in stamps.items()}
    columns |= {"NEE_PI": nee, "USTAR": ustar, "TA": ta, "SW_IN": sun + 3, "VPD_PI": vpd, "GPP": gpp, "RECO": reco}
    return pd.DataFrame(columns).round(3)


def saved_tower(table, folder, site="XX-Abc"):
    folder.mkdir(exist_ok=True)
    table.to_csv(folder / f"AMF_{site}_BASE_HH_1-5.csv", index=False)
    return folder
