"""Store what a release does, for tests/release to hold later versions to.

    python -m scripts.make_release_fixtures

Run it with the released code installed. It stores simulated data, the results of the commands in
tests/release/cases.py, and a list of the interface. It refuses a folder that exists: those files stand for what users
hold, so a later release gets a folder of its own.
"""

import inspect
import itertools
import json
import os
import pkgutil
import shutil
import signal
import sys
import tempfile
from contextlib import chdir
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path
from typing import Any

import pandas as pd
import torch
import yaml
from torch.optim.optimizer import register_optimizer_step_post_hook

from hybridcast import cli
from tests import synthetic
from tests.release import cases
from tests.release.interface import ABSENT, flattened, parameters, refusal_of
from tests.release.outputs import TABLES, output_names
from tests.running import attempt, contents, succeed

# Each command line, and some text that it prints.
FLAGS = {
    "-h": "hybridcast train",
    "help": "hybridcast train",
    "--version": "hybridcast ",
    "compare -h": "hybridcast compare",
    "predict -h": "hybridcast predict",
    "predict --hydra-help": "--multirun",
    "predict --cfg job --resolve --package data --config-dir . --config-name predict": "path: null",
    "predict -c job -p data -cd . -cn predict": "path: null",
    "predict --info defaults": "_trained",
}
# The keys that no preset spells out, under the command line that takes them.
FURTHER_KEYS = {
    "train data=grid": [
        *("data.series.path=series.csv", "data.series.time_column=date", "data.targets=[flow]"),
        *("data.region.latitude=[40,60]", "data.region.longitude=[0,20]", "data.select.number=0"),
    ],
    "train data=demo": ["data.coarse.path=coarse.nc", "data.horizon=0"],
    "train data=series": [
        *("data.quality.flow.flag=good", "data.quality.flow.min=0", "data.quality.flow.max=1"),
        *("data.coarsen.flow=sum", "data.transform.flow=sqrt", "data.bounds.flow=[0,null]"),
        *("data.direct.flow=true", "data.thresholds.flow=[1]", "+data.finest_step=6h"),
    ],
    "train physics=q10": [
        *("physics.parameters.q10.default=2", "physics.parameters.q10.lower=1", "physics.parameters.q10.upper=3"),
        *("physics.parameters.q10.lr=0.1", "physics.parameters.rb.predictors=[wind]"),
        *("physics.penalties.prior.kind=outside", "physics.penalties.prior.of=q10", "physics.penalties.prior.weight=2"),
        *("physics.penalties.prior.lower=1", "physics.penalties.prior.upper=2"),
        *("physics.variables.temperature=tair", "physics.units.temperature=K"),
    ],
    "evaluate": ["baselines.other=other.nc", "data.names.flow=discharge"],
    "predict": ["output=forecast.nc"],
}
SAMPLE_MODELS = {"images": "vit_scalar", "documents": "encoder", "translation": "seq2seq"}
EXPORTING = ("hybridcast", "hybridcast.physics")
DOCUMENTED = (
    "hybridcast.data.maps.tidy:tidy_maps",
    "hybridcast.data.sites.tidy:tidy_sites",
    "hybridcast.layers.attention:Attention",
    "hybridcast.layers.attention:SelfAttention",
    "hybridcast.layers.attention:CrossAttention",
    "hybridcast.layers.noise:Modulation",
    "hybridcast.physics:Process.__call__",
)
LAYOUTS = "hybridcast.models.layouts"
# Users get these from hybridcast, and don't construct them.
HANDED_OUT = ("hybridcast:Forecaster", "hybridcast:Predictor", "hybridcast:UserError", f"{LAYOUTS}:Extent")


def write_data(folder: Path) -> None:
    folder.mkdir()
    sites = synthetic.sites(120, ids=["007", "birch"])
    temperature = (30 * sites["wind"] % 25 - 5).assign_attrs(units="degC")
    respiration = (sites["wind"] * 1.5 ** ((temperature - 15) / 10)).assign_attrs(units="umol m-2 s-1")
    latitude = ("site", [45.0, 52.0], {"units": "degrees_north"})
    sites.assign(temperature=temperature, respiration=respiration, latitude=latitude).to_netcdf(folder / "sites.nc")
    synthetic.maps(60, "1D").to_netcdf(folder / "maps.nc")
    shutil.make_archive(str(folder / "images"), "zip", synthetic.pictures(Path("pictures"), 10, (8, 12)))
    synthetic.reports(45).to_csv(folder / "reports.csv", index=False)
    sentences = synthetic.sentences().splitlines(keepends=True)[:60]
    (folder / "sentences.txt").write_text("".join(sentences), encoding="utf-8")


def store_outputs(folder: Path, target: Path) -> None:
    """Store the names in a command's files, and its tables of numbers."""
    target.mkdir(parents=True)
    (target / "names.txt").write_text("\n".join(output_names(folder)) + "\n", encoding="utf-8")
    for name in TABLES:
        if (folder / name).exists():
            pd.read_csv(folder / name, dtype=str).to_csv(target / f"{name}.gz", index=False)


def store_run(folder: Path, target: Path) -> None:
    """Copy a run's folder, with its paths made relative to the working folder and its host unnamed."""
    shutil.copytree(folder, target)
    config = target / "config.yaml"
    config.write_text(config.read_text(encoding="utf-8").replace(f"{Path.cwd()}/", ""), encoding="utf-8")
    record = json.loads((target / "run.json").read_text(encoding="utf-8"))
    for each in record["attempts"]:
        each.update(directory=".", host="host")
    (target / "run.json").write_text(json.dumps(record, indent=2) + "\n", encoding="utf-8")
    for path in target.glob("*.ckpt"):
        stored = torch.load(path, weights_only=True)
        settings = json.dumps(stored["hybridcast"]["settings"])
        stored["hybridcast"]["settings"] = json.loads(settings.replace(f"{Path.cwd()}/", ""))
        torch.save(stored, path)


def stop_part_way(line: str) -> None:
    steps = itertools.count(1)

    def after_step(*_: Any) -> None:
        if next(steps) == cases.STOPPED_AT:
            signal.raise_signal(signal.SIGTERM)

    with register_optimizer_step_post_hook(after_step):
        outcome = attempt(line)
    assert outcome.status == 128 + signal.SIGTERM, outcome.err


def store_stopped_run(name: str, target: Path) -> None:
    """Store a stopped run, the same run once resumed, and what the commands make of that."""
    out, run = Path("out"), Path("run")
    stop_part_way(cases.training(cases.STOPPED[name]))
    store_run(out, target / "stopped")
    out.rename(run)
    succeed("train resume=run")
    store_outputs(run, target / "resume")
    store_run(run, target / "finished")
    for use, line in cases.uses(name).items():
        succeed(line)
        store_outputs(out, target / use)
        shutil.rmtree(out)
    shutil.rmtree(run)


def written(value: Any) -> str:
    """Write a value in Hydra's grammar."""
    if isinstance(value, list):
        return f"[{','.join(map(written, value))}]"
    return f"'{value}'" if isinstance(value, str) else json.dumps(value)


def composed(line: str) -> list[str]:
    """List every key of a command line, as an override that gives it the value that it has."""
    config = flattened(yaml.safe_load(succeed(f"{line} --cfg job --resolve").out))
    return [f"{key}={written(value)}" for key, value in config.items()]


def presets(group: str) -> list[str]:
    folder = Path(str(files("hybridcast.conf")), group)
    return [f"{group}={path.stem}" for path in sorted(folder.glob("[!_]*.yaml"))]


def config_keys() -> dict[str, list[str]]:
    """Map a command line for each preset to overrides of its keys. Those that all presets share are given once."""
    companions = {f"train {preset}": ["model=hybrid", "data=series"] for preset in presets("physics")}
    companions["train model=hybrid"] = ["physics=q10", "data=series"]
    companions |= {f"train data={source}": [f"model={model}"] for source, model in SAMPLE_MODELS.items()}
    lines = ["train", "inspect data=demo", "train model=lstm model.kind=mlp ~model.copies"]
    for group in ("model", "data", "physics", "experiment"):
        lines += [f"train {preset}" for preset in presets(group)]
    for group in ("trainer", "logger"):  # To train, some of these would need a GPU, or start processes.
        lines += [f"inspect {preset}" for preset in presets(group)]
        companions |= {f"inspect {preset}": ["data=demo"] for preset in presets(group)}
    keys = {line: composed(" ".join([line, *companions.get(line, [])])) for line in lines}
    shared = set.intersection(*map(set, keys.values()))
    for line in lines[2:]:
        keys[line] = companions.get(line, []) + [word for word in keys[line] if word not in shared]
    keys["train data=documents"] += ["data.inputs=text", "data.targets=kind"]
    keys |= {command: composed(command) for command in ("evaluate", "predict", "explain")}
    for line, words in keys.items():
        words += FURTHER_KEYS.get(line, [])
        message = refusal_of(line, words)
        assert ABSENT in message, f"{line}: {message}"
    return keys


def hydra_keys(preset: str) -> list[str]:
    keys = flattened(yaml.safe_load(succeed(f"train {preset} --cfg hydra").out))
    section = preset.partition("=")[0].replace("/", ".")
    return [key for key in keys if key.startswith(f"{section}.") and ".spaces." not in key]


def python_names() -> dict[str, Any]:
    """Map each public function, class, method and attribute to its arguments, if it takes any."""
    names = [f"{module}:{name}" for module in EXPORTING for name in pkgutil.resolve_name(module).__all__]
    layouts = inspect.getmembers(pkgutil.resolve_name(LAYOUTS), inspect.isclass)
    names += [f"{LAYOUTS}:{name}" for name, layout in layouts if layout.__module__ == LAYOUTS]
    for name in ("hybridcast:Forecaster", "hybridcast:Predictor", "hybridcast.physics:Process"):
        names += [f"{name}.{member}" for member in vars(pkgutil.resolve_name(name)) if not member.startswith("_")]
    found = {name: pkgutil.resolve_name(name) for name in [*names, *DOCUMENTED]}
    return {
        name: parameters(each) if callable(each) and name not in HANDED_OUT else None for name, each in found.items()
    }


def interface() -> dict[str, Any]:
    for line, text in FLAGS.items():
        assert text in succeed(line).out, line
    return {
        "commands": list(cli.COMMANDS),
        "flags": FLAGS,
        "keys": config_keys(),
        "hydra": {preset: hydra_keys(preset) for preset in presets("hydra/launcher") + presets("hydra/sweeper")},
        "exports": {module: pkgutil.resolve_name(module).__all__ for module in EXPORTING},
        "python": python_names(),
    }


def make(target: Path) -> None:
    write_data(Path("data"))
    shutil.copytree("data", target / "data")
    (target / "interface.json").write_text(json.dumps(interface(), indent=1) + "\n", encoding="utf-8")
    for name, settings in cases.TRAINED.items():
        succeed(cases.training(settings))
        store_outputs(Path("out"), target / "trained" / name)
        shutil.rmtree("out")
    for name in cases.STOPPED:
        store_stopped_run(name, target / "runs" / name)
    leaking = [path for path, data in contents(target).items() if os.fsencode(Path.cwd()) in data]
    assert not leaking, f"These name the working folder: {leaking}"


def main() -> None:
    folder = cases.RELEASE.with_name(f"release-{version('hybridcast')}").absolute()
    if folder.exists():
        sys.exit(f"{folder} exists. What a release has stored is never made again.")
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        os.environ["HYBRIDCAST_CACHE"] = str(Path(scratch, "cache"))
        make(Path("stored"))
        shutil.copytree("stored", folder)


if __name__ == "__main__":
    main()
