import shlex
import sys
from pathlib import Path

import optuna
import pytest
import yaml

from tests import synthetic
from tests.jobs import CPU, RUN, record
from tests.running import FORECAST, MAPS, attempt, refusal, succeed

pytestmark = pytest.mark.usefixtures("project")
SEARCH = "hydra/sweeper=optuna hydra.sweep.dir=search"
RATES = "'optimizer.lr=tag(log,interval(1e-5,3e-2))'"


def study():
    storage = optuna.storages.JournalStorage(optuna.storages.journal.JournalFileBackend("search/study.log"))
    return optuna.load_study(study_name="hybridcast", storage=storage)


def test_a_search_minimises_the_validation_score_and_can_be_continued():
    line = f"{RUN} trainer.max_steps=10 {SEARCH} {RATES} model.depth=1,2 hydra.sweeper.n_startup_trials=2"
    succeed(f"{line} hydra.sweeper.n_trials=2")
    # A trial whose job outlived the command that asked for it.
    orphan = study().ask({"optimizer.lr": optuna.distributions.FloatDistribution(1e-5, 3e-2, log=True)})
    succeed(f"{RUN} trainer.max_steps=1 optimizer.lr=1e-5 hydra.run.dir=search/{orphan.number}")
    out = succeed(f"{line} hydra.sweeper.n_trials=4").out
    scores = [record(f"search/{number}")["validation_score"] for number in range(4)]
    assert [trial.value for trial in study().trials] == scores
    assert len({trial.params["optimizer.lr"] for trial in study().trials}) == 4
    assert f"The best trial is search/{scores.index(min(scores))}:" in out
    succeed("", *shlex.split(out.splitlines()[-1])[1:], "hydra.run.dir=best")
    assert record("best")["validation_score"] == min(scores)
    assert "another data.horizon" in refusal(f"{line} data.horizon=2")


@pytest.mark.parametrize(
    ("keys", "searched"),
    [
        (f"{MAPS} data.path=maps.nc", "model.depth"),
        (f"model=encoder {FORECAST} data.path=sites.nc", "model.dropout"),
        (f"model=seq2seq {FORECAST} data.path=sites.nc", "model.dropout"),
        (f"model=lstm {FORECAST} data.path=sites.nc", "model.width"),
        ("experiment=q10_recovery physics.intervals=false", "physics.lr"),
    ],
)
def test_each_model_family_has_a_space_from_which_fixed_keys_drop_out(keys, searched):
    synthetic.maps().to_netcdf("maps.nc")
    succeed(f"train {keys} {CPU} report=false trainer.max_steps=1 optimizer.lr=0.01 {SEARCH} hydra.sweeper.n_trials=1")
    params = {key.lstrip("+"): value for key, value in study().best_params.items()}
    config, (section, name) = yaml.safe_load(Path("search/0/config.yaml").read_text()), searched.split(".")
    assert "optimizer.lr" not in params
    assert config["optimizer"]["lr"] == 0.01
    assert config[section][name] == pytest.approx(float(params[searched]), rel=1e-3)


def test_a_failed_trial_is_recorded_and_the_search_goes_on():
    outcome = attempt(f"{RUN} trainer.max_steps=1 {SEARCH} seed=-1,-2 hydra.sweeper.n_trials=3")
    assert outcome.status == 1
    assert "3 of 3 runs failed" in outcome.err
    assert [trial.state.name for trial in study().trials] == ["FAIL"] * 3


def test_bad_ranges_and_a_missing_extra_are_explained(monkeypatch):
    assert "no range to search" in refusal(f"{RUN} {SEARCH} 'optimizer.lr=tag(log,interval(0,1))'")
    assert "hydra.sweeper.n_trials=0" in refusal(f"{RUN} {SEARCH} hydra.sweeper.n_trials=0")
    monkeypatch.setitem(sys.modules, "optuna", None)
    assert "hybridcast[search]" in refusal(f"{RUN} {SEARCH}")
    assert not Path("search").exists()
