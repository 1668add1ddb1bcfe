"""A mistake ends in a few plain lines that name it, and costs nothing that was there."""

import shutil
import subprocess
import sys

import pytest
import torch

from tests import running, synthetic
from tests.running import FORECAST, MAPS, TINY, refusal, saved

SITES = f"model=lstm {FORECAST}"


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    return {"maps": saved(synthetic.maps(60), folder / "maps.nc"), "sites": saved(synthetic.sites(), folder / "s.nc")}


@pytest.mark.parametrize(
    ("data", "line", "expected"),
    [
        ("maps", f"{MAPS} data.path=nowhere", "nowhere does not exist"),
        ("maps", f"{MAPS} data.path=null", "data.path is not set"),
        ("maps", f"{MAPS} data.targets=[t2n]", "Did you mean t2m?"),
        ("maps", f"{MAPS} data.horizn=2", "Did you mean horizon?"),
        ("maps", f"{MAPS} +data.horizn=2", "Did you mean horizon?"),
        ("maps", f"{MAPS} +model.widht=2", "Did you mean width?"),
        ("maps", f"{MAPS} trainer.max_step=2", "Did you mean max_steps?"),
        ("maps", f"{MAPS} data.split.tset=2001", "Did you mean test?"),
        ("maps", f"{MAPS} sede=1", "Did you mean seed?"),
        ("maps", "modle=vit", "Did you mean model?"),
        ("maps", "model=vti", "Did you mean vit?"),
        ("maps", "data=era6", "Did you mean era5?"),
        ("maps", "experiment=camel_lstm", "Did you mean camels_lstm?"),
        ("maps", f"{MAPS} data.targets=t2m,msl", "'data.targets=[t2m,msl]'"),
        ("maps", f"{MAPS} data.split.test=[2030,2031]", "data.split.test=[2030,2031] holds no steps"),
        ("maps", f"{MAPS} data.split.train=2001", "No steps are left for data.split.val"),
        ("maps", f"{MAPS} data.split.test=[2001-02-30,2002]", "2001-02-30 is no date"),
        ("maps", f"{MAPS} data.history=50", "too few steps for data.history=50"),
        ("maps", f"{MAPS} data.horizon=20", "data.split.val has too few steps"),
        ("maps", f"{MAPS} data.region=[40,50,0,10]", "given as data.region.NAME=VALUE"),
        ("maps", f"{MAPS} data.history=0", "data.history=0"),
        ("maps", f"{MAPS} data.horizon=two", "data.horizon=two"),
        ("maps", f"{MAPS} model.heads=3", "heads"),
        ("maps", f"{MAPS} optimizer.lr=-1", "optimizer.lr=-1"),
        ("maps", f"{MAPS} loss.kind=rmse", "loss.kind=rmse"),
        ("maps", f"{MAPS} loss.weights.t2n=2", "Did you mean t2m?"),
        ("maps", f"{MAPS} data.inputs=[msl]", "known only for the past"),
        ("maps", "model=lstm data=grid", "Use model=vit"),
        ("maps", "model=lstm data=series", "data=grid"),
        ("sites", f"model=vit {FORECAST}", "model=vit takes maps"),
        ("sites", "model=lstm data=grid", "data=series"),
        ("sites", f"{SITES} data.forcings=[rian]", "Did you mean rain?"),
        ("sites", f"{SITES} data.forcings=[flow]", "shown its answer"),
        ("sites", f"{SITES} data.transform.flow=cube", "data.transform.flow=cube"),
        ("sites", f"{SITES} data.split.folds=3 data.split.fold=3", "less than data.split.folds=3"),
        ("sites", f"{SITES} init_from=nothing.ckpt", "init_from=nothing.ckpt"),
        ("sites", f"{SITES} freeze=[encoder]", "init_from"),
    ],
)
def test_training_is_refused_and_leaves_no_folder(files, here, data, line, expected):
    assert expected in refusal(f"train {TINY} trainer.max_steps=1 data.path={files[data]} {line}")
    assert not [path for path in here.rglob("*") if path.name != "runs"]


@pytest.mark.parametrize("line", ["train data.history=0", "predict checkpoint=nothing output=a.nc", "evaluate"])
def test_the_message_is_all_that_is_printed(here, line):
    outcome = running.attempt(line)
    assert outcome.err.startswith("Error: ")
    assert len((outcome.out + outcome.err).splitlines()) == 1


def test_a_misspelt_command():
    assert "Did you mean train?" in refusal("trian")


def test_a_finished_run_is_not_trained_over(map_run, files, here):
    shutil.copytree(map_run, "run")
    before = running.contents(here)
    assert "already holds a run" in refusal(f"train {TINY} {MAPS} data.path={files['maps']} hydra.run.dir=run")
    assert running.contents(here) == before


def test_a_diverging_loss_gives_a_hint_and_keeps_the_last_good_weights(files, here):
    line = "optimizer.lr=1000 optimizer.warmup=1 optimizer.weight_decay=0 trainer.max_steps=1000"
    line += " trainer.val_check_interval=2 compile=false model.levels=[]"
    message = refusal(f"train {TINY} {MAPS} {line} data.path={files['maps']} hydra.run.dir=run")
    assert "diverged" in message
    assert "optimizer.lr=1000" in message
    assert "model.ckpt" in message
    for name in ("model.ckpt", "last.ckpt"):
        assert all(torch.isfinite(weight).all() for weight in running.weights(here / "run" / name).values())
    running.succeed("evaluate checkpoint=run")
    assert not (here / "run" / "scores.csv").exists()


def test_a_misspelt_key_is_answered_before_the_large_libraries_are_imported(here):
    code = "import sys; from hybridcast import cli; cli.run(['train', 'model.widht=64']); print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert "There is no key model.widht" in done.stderr
    assert not {"torch", "xarray", "dask", "scipy"} & set(done.stdout.split())
