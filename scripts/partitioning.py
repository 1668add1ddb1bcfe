"""Compare the yearly GPP that `predict` wrote with FLUXNET's own partitioning, by night and by day.

python -m scripts.partitioning data/fluxnet_towers RUN/forecast.nc
"""

import sys

import pandas as pd
import xarray as xr

from hybridcast.io.sites import fluxnet

# From a mean in µmol CO₂ m-2 s-1 to g C m-2 a year.
GRAMS_A_YEAR = 12.011e-6 * 365.25 * 86_400


def compare(towers: str, prediction: str) -> pd.DataFrame:
    reference = fluxnet.read([towers], ["gpp_nt", "gpp_dt", "sw_in"], resolution="HH").drop_vars("recorded")
    gpp = xr.load_dataset(prediction)["gpp"]
    reference["gpp"] = gpp.assign_coords(site=gpp["site"].astype(str))
    yearly = reference[["gpp", "gpp_nt", "gpp_dt"]].where(reference["gpp"].notnull()).groupby("time.year").mean()
    table = GRAMS_A_YEAR * yearly.to_dataframe(["site", "year"])
    table["percent_off"] = 100 * (table["gpp"] / table[["gpp_nt", "gpp_dt"]].mean(axis=1) - 1)
    at_night = reference["gpp"].where(reference["sw_in"] < 10).groupby("time.year").max()
    return table.assign(most_at_night=at_night.to_series().reorder_levels(["site", "year"]))


if __name__ == "__main__":
    print(compare(*sys.argv[1:]).to_string(float_format="%.1f"))
