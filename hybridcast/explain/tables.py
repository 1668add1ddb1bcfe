"""Ranking the variables by importance, and tables of importance and parameters for CSV files and the terminal."""

import numpy as np
import pandas as pd
import xarray as xr

from hybridcast.core.terminal import console, print_table

IMPORTANCE, BY_LAG, PARAMETERS = "importance.csv", "importance_by_lag.csv", "parameters.csv"
DEPENDENCE = "dependence.csv"
MEASURES = ["rmse_increase", "rmse_increase_error", "change", "change_error"]
# The columns also distinguish these files from a user's of the same name.
COLUMNS = {
    IMPORTANCE: ["target", "variable", "role", *MEASURES, "rmse", "units"],
    BY_LAG: ["target", "variable", "lag", "lag_units", *MEASURES, "units"],
    DEPENDENCE: ["target", "variable", "value", "mean", "units"],
    PARAMETERS: ["name", "kind", "site", "value", "least", "most", "unit", "lower", "upper"],
}
MAX_VARIABLES = 5


def measure_of(importance: xr.Dataset) -> str:
    """Name the measure to rank one target's variables by. Without observations there is no error to increase."""
    return "rmse_increase" if importance["rmse"].notnull() else "change"


def ranked(importance: xr.Dataset) -> xr.Dataset:
    """Return one target's variables that could be measured, the most important first."""
    values = importance[measure_of(importance)].to_numpy()
    return importance.isel(variable=np.argsort(-values, kind="stable")[: np.isfinite(values).sum()])


def effective(importance: xr.Dataset) -> xr.Dataset:
    """Rank one target's variables, without those that the output doesn't depend on at all."""
    return ranked(importance.isel(variable=(importance["change"] > 0).to_numpy()))


def rounded(value: float, digits: int = 3) -> str:
    """Round to significant digits, and write 1400 where Python's own format gives 1.4e+03."""
    return f"{float(f'{value:.{digits}g}'):g}"


def csv_tables(importance: xr.Dataset, parameters: xr.Dataset) -> dict[str, pd.DataFrame]:
    """Return the CSV files by name. Within each target, the most important variable comes first."""
    by_target = [ranked(importance.isel(target=k)) for k in range(importance.sizes["target"])]
    tables = {IMPORTANCE: [one.drop_dims("lag", errors="ignore").to_dataframe().reset_index() for one in by_target]}
    if "lag" in importance.dims:
        names = {f"lag_{measure}": measure for measure in MEASURES}
        rows = [one[list(names)].rename(names).to_dataframe(["variable", "lag"]).reset_index() for one in by_target]
        tables[BY_LAG] = [pd.concat(rows).dropna(subset="change").assign(lag_units=importance["lag"].attrs["units"])]
    if parameters:
        tables[PARAMETERS] = [_parameter_rows(parameter) for parameter in parameters.values()]
    return {name: pd.concat(parts).reindex(columns=COLUMNS[name]) for name, parts in tables.items()}


def _parameter_rows(parameter: xr.DataArray) -> pd.DataFrame:
    """Return a row for each site. A parameter that varies in time has its mean, least and greatest value."""
    values = {"value": parameter}
    if "time" in parameter.dims:
        values = {"value": parameter.mean("time"), "least": parameter.min("time"), "most": parameter.max("time")}
    dataset = xr.Dataset(values)
    rows = (dataset if dataset.dims else dataset.expand_dims(site=[""])).to_dataframe().reset_index()
    return rows.assign(name=parameter.name, unit=parameter.attrs["units"], **parameter.attrs)


def print_ranking(importance: xr.Dataset) -> None:
    """Print the variables that matter most for one target."""
    measure, units, rmse = measure_of(importance), importance["units"].item(), float(importance["rmse"])
    if measure == "change":
        state, heading = "no observations", "change of the output" + ("" if units in ("", "1") else f" [{units}]")
    else:
        state, heading = f"RMSE {rounded(rmse)}" + ("" if units in ("", "1") else f" {units}"), "RMSE increase"
    title = f"What matters most for {importance['target'].item()} ({state})"
    top = effective(importance).isel(variable=slice(MAX_VARIABLES))
    rows = []
    for position in range(top.sizes["variable"]):
        one = top.isel(variable=position)
        value, error = float(one[measure]), float(one[f"{measure}_error"])
        amount = f"{rounded(value)} ± {rounded(error, 2)}" if np.isfinite(error) else rounded(value)
        cells = [one["variable"].item(), amount + (f" ({value / rmse:+z.0%})" if rmse > 0 else "")]
        if top.sizes.get("lag") and value > 2 * error and (one["lag_change"] > 0).any():
            peak = one.isel(lag=int(one["lag_change"].argmax("lag")))
            lag, unit = float(peak["lag"]), peak["lag"].attrs["units"]
            doubt = "" if peak["lag_change"] > 2 * peak["lag_change_error"] else " (unsure)"
            cells.append(f"{lag:g} {unit.removesuffix('s') if abs(lag) == 1 else unit}{doubt}")
        rows.append(cells)
    if rows:
        lag_heading = ["strongest lag"] if top.sizes.get("lag") else []
        print_table(["shuffled", heading, *lag_heading], rows, title)
    else:
        console().print(f"\n{title}\nNone of the shuffles changes the output.")


def print_parameters(parameters: xr.Dataset) -> None:
    kinds = {"site": "by site", "neural": "in time"}
    rows = []
    for name, parameter in parameters.items():
        kind, unit, lower, upper = (parameter.attrs[key] for key in ("kind", "units", "lower", "upper"))
        values = " to ".join(dict.fromkeys(f"{float(each):.4g}" for each in (parameter.min(), parameter.max())))
        rows.append([str(name), kinds.get(kind, kind), values, unit, f"{lower:g} to {upper:g}"])
    print_table(["", "kind", "value", "unit", "bounds"], rows, "Parameters")
