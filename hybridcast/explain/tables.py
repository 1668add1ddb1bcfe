"""An explanation as the rows of CSV files. A file's columns also tell it from someone else's of the same name."""

import pandas as pd
import xarray as xr

from hybridcast.explain.ranking import ranked

IMPORTANCE, BY_LAG, PARAMETERS = "importance.csv", "importance_by_lag.csv", "parameters.csv"
MEASURES = ["rmse_increase", "rmse_increase_error", "change", "change_error"]
COLUMNS = {
    IMPORTANCE: ["target", "variable", "role", *MEASURES, "rmse", "units"],
    BY_LAG: ["target", "variable", "lag", "lag_units", *MEASURES, "units"],
    PARAMETERS: ["name", "kind", "site", "value", "least", "most", "unit", "lower", "upper"],
}


def tables(importance: xr.Dataset, parameters: xr.Dataset) -> dict[str, pd.DataFrame]:
    """Within each target, the most important variable comes first."""
    by_target = [ranked(importance.isel(target=k)) for k in range(importance.sizes["target"])]
    made = {IMPORTANCE: [one.drop_dims("lag", errors="ignore").to_dataframe().reset_index() for one in by_target]}
    if "lag" in importance.dims:
        names = {f"lag_{measure}": measure for measure in MEASURES}
        rows = [one[list(names)].rename(names).to_dataframe(["variable", "lag"]).reset_index() for one in by_target]
        made[BY_LAG] = [
            each.dropna(subset="change").assign(lag_units=importance["lag"].attrs["units"]) for each in rows
        ]
    if parameters:
        made[PARAMETERS] = [_parameter_rows(parameter) for parameter in parameters.values()]
    return {name: pd.concat(parts).reindex(columns=COLUMNS[name]) for name, parts in made.items()}


def _parameter_rows(parameter: xr.DataArray) -> pd.DataFrame:
    """One that varies in time has each site's mean, with its least and its greatest value."""
    attributes = parameter.attrs
    values = {"value": parameter}
    if "time" in parameter.dims:
        values = {"value": parameter.mean("time"), "least": parameter.min("time"), "most": parameter.max("time")}
    dataset = xr.Dataset(values)
    rows = (dataset if dataset.dims else dataset.expand_dims(site=[""])).to_dataframe().reset_index()
    return rows.assign(
        name=parameter.name, unit=attributes["units"], **{key: attributes[key] for key in ("kind", "lower", "upper")}
    )
