"""NeuralHydrology's LSTM on the basins, dates and inputs of `experiment=camels_lstm`.

python run_neuralhydrology.py FOLDER SECONDS

The settings are those of the CAMELS benchmark of Kratzert et al. (2019), as main.py in the repository
kratzert/ealstm_regional_modeling gives them. Training stops after SECONDS, which may be inf.
"""

import json
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from neuralhydrology.nh_run import eval_run
from neuralhydrology.training.basetrainer import BaseTrainer
from neuralhydrology.utils.config import Config
from ruamel.yaml import YAML


class TimedLoader:
    """A loader that gives no more batches once its time is up, and then makes the present epoch the last."""

    def __init__(self, loader: Any, limit: float) -> None:
        self.loader, self.limit, self.started = loader, limit, time.perf_counter()
        self.steps, self.seconds = 0, 0.0

    def __len__(self) -> int:
        return len(self.loader)

    def __iter__(self) -> Iterator[Any]:
        if self.seconds > self.limit:
            raise TimeoutError  # The epoch that was cut short has been saved by now.
        for batch in self.loader:
            yield batch
            self.steps, self.seconds = self.steps + 1, time.perf_counter() - self.started
            if self.seconds > self.limit:
                return


torch.set_flush_denormal(True)  # hybridcast does so too.
folder, yaml = Path(sys.argv[1]), YAML(typ="safe")
conf = Path(__file__).parents[2] / "conf"
basins = sorted(file.name[:8] for file in folder.glob("usgs_streamflow/*/*.txt"))
Path("basins.txt").write_text("\n".join(basins))
config = {
    "experiment_name": "peer",
    "run_dir": "peer",
    "dataset": "camels_us",
    "data_dir": str(folder),
    "forcings": [next((folder / "basin_mean_forcing").iterdir()).name],
    "dynamic_inputs": ["PRCP(mm/day)", "SRAD(W/m2)", "Tmax(C)", "Tmin(C)", "Vp(Pa)"],
    "static_attributes": yaml.load(conf / "data" / "camels.yaml")["statics"],
    "target_variables": ["QObs(mm/d)"],
    "clip_targets_to_zero": ["QObs(mm/d)"],
    "model": "cudalstm",
    "head": "regression",
    "hidden_size": 256,
    "initial_forget_bias": 5,
    "output_dropout": 0.4,
    "output_activation": "linear",
    "seq_length": 270,
    "predict_last_n": 1,
    "optimizer": "Adam",
    "loss": "NSE",
    "learning_rate": {0: 1e-3, 11: 5e-4, 21: 1e-4},
    "clip_gradient_norm": 1,
    "batch_size": 256,
    "epochs": 30,
    "metrics": ["NSE"],
    "num_workers": 0,
    "log_tensorboard": False,
    "verbose": 0,
    "seed": 1,
    "device": "cpu",
}
for name, dates in zip(("train", "validation", "test"), yaml.load(conf / "_camels_periods.yaml").values(), strict=True):
    config[f"{name}_basin_file"] = "basins.txt"
    config |= {f"{name}_{end}_date": f"{date:%d/%m/%Y}" for end, date in zip(("start", "end"), dates, strict=True)}
yaml.dump(config, Path("peer.yml"))
trainer = BaseTrainer(Config(Path("peer.yml")))
trainer.initialize_training()
trainer.loader = loader = TimedLoader(trainer.loader, float(sys.argv[2]))
with suppress(TimeoutError):
    trainer.train_and_validate()
(run,) = Path("peer").iterdir()
eval_run(run, "test", gpu=-1)
score = pd.read_csv(next(run.glob("test/*/test_metrics.csv")))["NSE"].median()
progress = {"steps": loader.steps, "all_steps": trainer.cfg.epochs * len(loader), "training_seconds": loader.seconds}
Path("result.json").write_text(json.dumps({"score": score, **progress}))
