"""neuralforecast's PatchTST on ETTh1, in the size that its paper gives for that file."""

import json
import sys
from pathlib import Path

import pandas as pd
from neuralforecast import NeuralForecast
from neuralforecast.losses.pytorch import MSE
from neuralforecast.models import PatchTST

TRAIN, HELD_OUT = 8640, 2880
table = pd.read_csv(Path(sys.argv[1], "ETTh1.csv"), parse_dates=["date"], index_col="date")[: TRAIN + 2 * HELD_OUT]
table = (table - table[:TRAIN].mean()) / table[:TRAIN].std(ddof=0)
long = table.rename_axis("ds").reset_index().melt("ds", var_name="unique_id", value_name="y")
model = PatchTST(
    h=96,
    input_size=336,
    patch_len=16,
    stride=8,
    hidden_size=16,
    n_heads=4,
    linear_hidden_size=128,
    encoder_layers=3,
    dropout=0.3,
    loss=MSE(),
    learning_rate=1e-3,
    windows_batch_size=256,
    max_steps=1000,
    val_check_steps=1000,
    accelerator="cpu",
    enable_progress_bar=False,
    logger=False,
)
made = NeuralForecast([model], freq="h").cross_validation(long, n_windows=None, val_size=HELD_OUT, test_size=HELD_OUT)
assert made["cutoff"].nunique() == HELD_OUT - 95
Path("score.json").write_text(json.dumps(float(((made["PatchTST"] - made["y"]) ** 2).mean())))
