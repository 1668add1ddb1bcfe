"""NeuralHydrology's LSTM on the basins, dates and inputs of `experiment=camels_lstm`."""

import json
import sys
from pathlib import Path

import pandas as pd
from neuralhydrology.nh_run import eval_run, start_run
from ruamel.yaml import YAML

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
    "hidden_size": 64,
    "initial_forget_bias": 3,
    "output_dropout": 0.4,
    "output_activation": "linear",
    "seq_length": 365,
    "predict_last_n": 1,
    "optimizer": "Adam",
    "loss": "NSE",
    "learning_rate": {0: 1e-3},
    "clip_gradient_norm": 1,
    "batch_size": 256,
    "epochs": 10,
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
start_run(Path("peer.yml"), gpu=-1)
(run,) = Path("peer").iterdir()
eval_run(run, "test", gpu=-1)
Path("score.json").write_text(json.dumps(pd.read_csv(next(run.glob("test/*/test_metrics.csv")))["NSE"].median()))
