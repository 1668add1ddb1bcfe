import numpy as np
import pytest
import torch

from tests import synthetic
from tests.running import MAPS, SIMULATION, read_scores, saved, succeed, train

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


@pytest.mark.parametrize(
    ("data", "line"),
    [(synthetic.maps, f"{MAPS} compile=true recompute=true"), (synthetic.sites, f"model=encoder {SIMULATION}")],
    ids=["maps", "sites"],
)
def test_a_gpu_trains_in_its_own_precision_and_a_cpu_gives_the_same_scores(here, monkeypatch, data, line):
    line += " trainer=gpu trainer.precision=null optimizer.lr=0.02"
    assert "on the CUDA" in train("run", saved(data(), "data.nc"), line, 100).err
    rmse = read_scores("run")["test"].xs("rmse", level="metric")
    assert (rmse["model"] < rmse["climatology"]).all()
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    succeed("evaluate checkpoint=run output=cpu")
    np.testing.assert_allclose(read_scores("cpu")["test"].xs("rmse", level="metric"), rmse, rtol=1e-3)
