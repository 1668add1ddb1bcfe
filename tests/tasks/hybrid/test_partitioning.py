"""Partitioning a made-up tower's net exchange by the half hour."""

import numpy as np
import pytest
import torch
import yaml

import hybridcast
from hybridcast.physics.carbon import Lasslop
from tests.running import refusal, succeed
from tests.towers import E0, THRESHOLD, half_hours, saved_tower

TRAIN = "train experiment=fluxnet_partition_half_hourly trainer=cpu report=false rivals=[] data.batch_size=32"


@pytest.fixture(scope="module")
def run(tmp_path_factory, isolated_environment):
    folder = tmp_path_factory.mktemp("partitioning")
    saved_tower(half_hours(), folder / "towers")
    succeed(f"{TRAIN} trainer.max_steps=150 data.path={folder / 'towers'} hydra.run.dir={folder / 'run'}")
    return folder / "run"


def test_the_equations_give_worked_numbers_and_respiration_learns_from_the_night_alone():
    given = {"temperature": [25, 25, 15], "radiation": [4, 500, 500], "vpd": [20, 10, 20]}
    given |= {"rb": 2, "e0": 200, "alpha": 0.04, "beta": 20, "k": np.log(2) / 10, "darkness": 10}
    given = {name: torch.tensor(value).float().expand(1, 3).requires_grad_() for name, value in given.items()}
    results = Lasslop()(given)
    assert results["gpp"][0].tolist() == pytest.approx([0, 10, 20 / 3])
    assert results["respiration"][0].tolist() == pytest.approx([3.1729, 3.1729, 2], abs=1e-3)
    for gradient in torch.autograd.grad(results["nee"].sum(), [given["e0"], given["rb"]]):
        assert (gradient[0] != 0).tolist() == [True, False, False]


def test_both_fluxes_are_found_over_the_whole_record_and_there_is_no_gpp_at_night(run):
    truth, found = half_hours(), hybridcast.load(run).predict(run.parent / "towers").isel(site=0)
    assert found.sizes["time"] == len(truth)
    for days in (slice(0, 48 * 45), slice(48 * 75, None)):
        assert found.gpp[days].values.sum() == pytest.approx(truth["GPP"][days].sum(), rel=0.04)
        assert found.respiration[days].values.sum() == pytest.approx(truth["RECO"][days].sum(), rel=0.04)
    assert (found.gpp.values[truth["GPP"] == 0] == 0).all()
    assert found.e0 == pytest.approx(E0, rel=0.1)


def test_the_run_keeps_the_threshold_that_it_found(run):
    thresholds = yaml.safe_load((run / "config.yaml").read_text())["data"]["ustar_threshold"]
    assert thresholds == {"XX-Abc": pytest.approx(THRESHOLD, abs=0.05)}


def test_the_date_acts_within_the_training_period_alone_and_fine_tuning_keeps_it_there(run, here):
    table = half_hours()
    stamps = {name: table[name].str.replace("2011", "2015", n=1) for name in ("TIMESTAMP_START", "TIMESTAMP_END")}
    later = saved_tower(table.assign(**stamps), here / "later")
    assert np.ptp(hybridcast.load(run).predict(later).beta.values) < 1e-4

    part = saved_tower(table[48 * 40 :], here / "part")
    succeed(f"{TRAIN} init_from={run} trainer.max_steps=0 data.path={part} hydra.run.dir=child")
    parent, child = (hybridcast.load(each).predict(part).beta[: 48 * 60] for each in (run, "child"))
    np.testing.assert_allclose(child, parent, rtol=1e-4)


@pytest.mark.parametrize(
    ("words", "expected"),
    [("data.step=1D data.history=4", "needs steps of at most 3600 s"), ("data.horizon=2", "a forecast can't use it")],
)
def test_mistakes_are_named(words, expected, run, here):
    assert expected in refusal(f"{TRAIN} data.path={run.parent / 'towers'} {words}")
