"""The usual names of variables, for a process model that declares no aliases."""

import sys

import numpy as np
import pytest
import xarray as xr
from torch import Tensor

from hybridcast.physics import Forcing, Output, Parameter, Process
from tests import synthetic
from tests.running import saved, succeed


class Runoff(Process):
    forcings = {"precipitation": Forcing("mm day-1")}
    parameters = {"share": Parameter(0.25, lower=0, upper=1)}
    outputs = {"discharge": Output("mm day-1")}

    def step(self, precipitation: Tensor, share: Tensor) -> dict[str, Tensor]:
        return {"discharge": share * precipitation}


@pytest.mark.parametrize("targets", ["", "data.targets=[streamflow]"])
def test_a_users_process_model_binds_by_the_usual_aliases(here, monkeypatch, targets):
    monkeypatch.setattr(sys, "path", list(sys.path))
    data = synthetic.sites().rename(rain="prcp", flow="streamflow")
    succeed(
        f"train model=hybrid physics.kind={__name__}.Runoff data=series data.path={saved(data, 'data.nc')} {targets}",
        *["data.history=4", "trainer=cpu", "trainer.max_steps=0", "report=false", "hydra.run.dir=run"],
    )
    succeed("predict checkpoint=run trust_checkpoint=true data.path=data.nc output=out.nc")
    flow = xr.load_dataset("out.nc").streamflow
    np.testing.assert_allclose(flow, data.prcp.sel(time=flow.time).transpose(*flow.dims) / 4, rtol=1e-5)
