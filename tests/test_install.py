"""The package as users get it. Its dependencies are this environment's, so nothing is fetched."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

from tests import running, synthetic

ROOT = Path(__file__).parents[1]
GROUPS = ("model", "data", "physics", "trainer", "logger", "experiment")
SESSION = """
import runpy, sys
from hybridcast import cli

script, presets, sys.argv[1:] = sys.argv[1], sys.argv[2].split(), sys.argv[3:]
assert not [preset for preset in presets if cli.run(["train", preset, "--cfg", "job"])]
runpy.run_path(script, run_name="__main__")
"""


def run(*command, **options):
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def install(what, target):
    options = ["--no-deps", "--no-index", "--no-build-isolation", "--no-compile", "--no-cache-dir"]
    run(sys.executable, "-m", "pip", "install", *options, "--target", target, what)
    return {path.relative_to(target): data for path, data in running.contents(target / "hybridcast").items()}


def test_from_a_wheel_or_a_git_url_every_preset_composes_and_it_trains(here):
    source = here / "source"
    for folder in ("hybridcast", "hydra_plugins", "conf"):
        shutil.copytree(ROOT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for file in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / file, source)
    # Under a git hook, these variables would point git at the real repository.
    plain = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    git = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.org", "-c", "commit.gpgsign=false"]
    for command in (["init"], ["add", "."], ["commit", "--message=Copy the package"]):
        run(*git, *command, cwd=source, env=plain)
    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", here, source)
    target = here / "from_wheel"
    assert install(next(here.glob("*.whl")), target) == install(f"git+{source.as_uri()}", here / "from_git")
    shutil.rmtree(source)

    presets = [f"{group}={path.stem}" for group in GROUPS for path in (ROOT / "conf" / group).glob("[!_]*.yaml")]
    line = f"train {running.TINY} {running.MAPS} report=true trainer.max_steps=2 hydra.run.dir=run data.path=data.nc"
    running.saved(synthetic.maps(40), here / "data.nc")
    # -S leaves out the editable install, which would supply whatever the wheel lacks.
    python_path = os.pathsep.join([str(target), sysconfig.get_path("purelib"), sysconfig.get_path("platlib")])
    arguments = [target / "bin" / "hybridcast", " ".join(presets), *line.split()]
    printed = run(sys.executable, "-S", "-c", SESSION, *arguments, env=os.environ | {"PYTHONPATH": python_path})
    assert printed.count("\nseed: ") + printed.startswith("seed: ") == len(presets) > 20
    assert running.read_scores("run")["test", "model", "t2m", "", 1, "rmse"] > 0
    assert (here / "run" / "report.html").exists()
