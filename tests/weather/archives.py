"""Made-up archives of forecasts."""

import numpy as np
import pandas as pd
import xarray as xr

from tests import synthetic

RECORDS = synthetic.sites(steps=400, ids=synthetic.SITES[:2])


def noisy(observed, issued=slice(None), leads=(0, 1, 2, 3, 4), members=0, noise=0.5, step="1D"):
    """Forecasts of a variable: its later values, times a noise. `issued` chooses among its times."""
    times = observed["time"].to_numpy()[issued]
    lead = xr.DataArray(np.array(leads) * pd.Timedelta(step), dims="lead")
    valid = xr.DataArray(times, dims="issue_time") + lead
    values = observed.reindex(time=np.unique(valid)).fillna(float(observed.mean())).sel(time=valid).drop_vars("time")
    if members:
        values = values.expand_dims(member=members)
    values = values * np.random.default_rng(0).lognormal(0, noise, values.shape).astype("f4")
    archive = values.assign_attrs(observed.attrs).to_dataset(name=observed.name)
    return archive.assign_coords(issue_time=times, lead=lead.to_numpy())


def of_values(values, issued, leads, name="rain", sites=("007",), **attributes):
    """An archive whose sites all have these values, which broadcast to (issue_time, lead)."""
    issued, leads = pd.DatetimeIndex(issued), pd.to_timedelta(leads)
    values = np.broadcast_to(np.float32(values), (len(sites), len(issued), len(leads))).copy()
    coords = {"site": list(sites), "issue_time": issued, "lead": leads}
    return xr.Dataset({name: (("site", "issue_time", "lead"), values, attributes)}, coords)


def numbered(issued, leads, **options):
    """An archive whose values tell where they come from: 100 times the run's number, plus the lead's."""
    return of_values(100 * np.arange(len(issued))[:, None] + np.arange(len(leads)), issued, leads, **options)
