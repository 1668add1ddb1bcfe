"""A made-up climate model, whose yearly maps follow a pattern times the CO₂ of their scenario."""

import numpy as np
import pandas as pd
import xarray as xr

YEARS = {"historical": np.arange(1990, 2015), "ssp126": np.arange(2015, 2030), "ssp585": np.arange(2015, 2030)}
GROWTH = {"historical": 1.0, "ssp126": -0.5, "ssp585": 3.0}
RUNS = [("historical", 1), ("historical", 2), ("ssp126", 1), ("ssp585", 1), ("ssp585", 2)]
LABELS = [f"{scenario}/r{member}i1p1f1" for scenario, member in RUNS]
PATTERN = np.linspace(0.01, 0.05, 12).reshape(3, 4)


def co2(scenario):
    return 400 + GROWTH[scenario] * (YEARS[scenario] - 2014)


def run(scenario, member, calendar="standard"):
    noise = np.random.default_rng([member, *scenario.encode()]).normal(0, 0.05, (len(YEARS[scenario]), 3, 4))
    maps = 280 + np.arange(4) + PATTERN * (co2(scenario)[:, None, None] - 400) + noise
    time = xr.date_range(f"{YEARS[scenario][0]}-07-01", periods=len(maps), freq="YS-JUL", calendar=calendar)
    coords = {"time": time, "lat": [-60.0, 0, 60], "lon": [0.0, 90, 180, 270]}
    return xr.Dataset({"tas": (("time", "lat", "lon"), maps.astype("f4"), {"units": "K"})}, coords)


def write_runs(folder, path="{number}.nc", stated=True, change=lambda maps, scenario, member: maps):
    """Write a file for each run. With `stated`, its attributes say what it is."""
    for number, (scenario, member) in enumerate(RUNS):
        file = folder / path.format(number="abcde"[number], scenario=scenario, member=member)
        file.parent.mkdir(parents=True, exist_ok=True)
        attributes = {"source_id": "ESM", "experiment_id": scenario, "variant_label": f"r{member}i1p1f1"}
        change(run(scenario, member), scenario, member).assign_attrs(attributes if stated else {}).to_netcdf(file)
    return folder


def co2_table():
    tables = (pd.DataFrame({"year": years, "scenario": name, "co2 [ppm]": co2(name)}) for name, years in YEARS.items())
    return pd.concat(tables)
