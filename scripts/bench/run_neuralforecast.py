"""neuralforecast's PatchTST on ETTh1, 96 hours ahead.

python run_neuralforecast.py FOLDER SECONDS

The settings are those of Nie et al. (2023), as scripts/PatchTST/etth1.sh and run_longExp.py in yuqinie98/PatchTST give
them. Training stops after SECONDS, which may be inf.
"""

import copy
import json
import math
import sys
import time
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from neuralforecast import NeuralForecast
from neuralforecast.losses.pytorch import MSE
from neuralforecast.models import PatchTST
from pytorch_lightning import Callback

TRAIN, HELD_OUT, HISTORY, HORIZON = 8640, 2880, 336, 96
BATCH, EPOCHS = 128, 100
EPOCH_STEPS = (TRAIN - HISTORY - HORIZON + 1) // BATCH
progress: dict[str, float] = {"all_steps": EPOCHS * EPOCH_STEPS}


class TimedBest(Callback):
    """Stops training when its time is up, and ends with the weights that were best on validation."""

    def on_train_start(self, *_: Any) -> None:
        self.started, self.best = time.perf_counter(), math.inf

    def on_train_batch_end(self, trainer: Any, *_: Any) -> None:
        progress.update(steps=trainer.global_step, training_seconds=time.perf_counter() - self.started)
        trainer.should_stop = progress["training_seconds"] > float(sys.argv[2])

    def on_validation_end(self, trainer: Any, model: Any) -> None:
        if (loss := float(trainer.callback_metrics["ptl/val_loss"])) < self.best:
            self.best, self.weights = loss, copy.deepcopy(model.state_dict())

    def on_train_end(self, trainer: Any, model: Any) -> None:
        model.load_state_dict(self.weights)


def lr_factor(step: int) -> float:
    return 0.9 ** max(0, step // EPOCH_STEPS - 3)


torch.set_flush_denormal(True)  # hybridcast does so too.
table = pd.read_csv(Path(sys.argv[1], "ETTh1.csv"), parse_dates=["date"], index_col="date")[: TRAIN + 2 * HELD_OUT]
table = (table - table[:TRAIN].mean()) / table[:TRAIN].std(ddof=0)
long = table.rename_axis("ds").reset_index().melt("ds", var_name="unique_id", value_name="y")
model = PatchTST(
    h=HORIZON,
    input_size=HISTORY,
    patch_len=16,
    stride=8,
    hidden_size=16,
    n_heads=4,
    linear_hidden_size=128,
    encoder_layers=3,
    dropout=0.3,
    fc_dropout=0.3,
    revin_subtract_last=False,
    loss=MSE(),
    learning_rate=1e-4,
    lr_scheduler=torch.optim.lr_scheduler.LambdaLR,
    lr_scheduler_kwargs={"lr_lambda": lr_factor},
    windows_batch_size=BATCH * len(table.columns),  # A sample of the paper's holds every column.
    max_steps=EPOCHS * EPOCH_STEPS,
    val_check_steps=EPOCH_STEPS,
    num_sanity_val_steps=0,
    callbacks=[TimedBest()],
    accelerator="cpu",
    enable_progress_bar=False,
    logger=False,
)
made = NeuralForecast([model], freq="h").cross_validation(long, n_windows=None, val_size=HELD_OUT, test_size=HELD_OUT)
assert made["cutoff"].nunique() == HELD_OUT - HORIZON + 1
score = float(((made["PatchTST"] - made["y"]) ** 2).mean())
Path("result.json").write_text(json.dumps({"score": score, **progress}))
