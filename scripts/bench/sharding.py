"""Training with `trainer=fsdp` on two CPU ranks beside one process: the loss curves, and what each rank holds."""

import os
from pathlib import Path
from typing import Any

import lightning
import pandas as pd

from scripts.bench.commands import HYBRIDCAST, row, timed

# Shifts are random and drawn by each rank, so with them the curves would agree only in distribution.
RUN = (
    "train model=vit data=demo model.width=256 model.depth=4 model.window=4 model.shifts=false data.batch_size=4 "
    "trainer.accelerator=cpu trainer.precision=32-true trainer.max_steps=20 trainer.log_every_n_steps=1 "
    "trainer.limit_val_batches=1 data.horizon=2 report=false rivals=[]"
)


class HeldBytes(lightning.Callback):
    """Writes down the bytes of weights, of their average and of optimiser state that its rank holds after training."""

    def on_train_end(self, trainer: lightning.Trainer, task: Any) -> None:
        states = [each for state in trainer.optimizers[0].state.values() for each in state.values()]
        tensors = *task.parameters(), *task.average.means.values(), *states
        held = sum(getattr(each, "to_local", each.detach)().untyped_storage().nbytes() for each in tensors)
        Path(trainer.default_root_dir, f"held{trainer.global_rank}.txt").write_text(str(held))


WATCHED = f"+trainer.callbacks.memory._target_={__name__}.HeldBytes"


def held_bytes(run: Path) -> list[int]:
    """Read what `HeldBytes` has written for each rank."""
    return [int(file.read_text()) for file in sorted(run.glob("held*.txt"))]


def fsdp(folder: Path) -> None:
    os.environ["PYTHONPATH"] = str(Path(__file__).parents[2])  # The runs import the callback.
    for name, words in (("one", []), ("two", ["trainer=fsdp", "trainer.devices=2"])):
        timed([*HYBRIDCAST, *RUN.split(), WATCHED, *words, f"hydra.run.dir={name}"], folder)
    one, two = (pd.read_csv(folder / name / "metrics.csv")["train/loss"].dropna() for name in ("one", "two"))
    difference = (two / one - 1).abs().max(skipna=False)
    row(f"greatest relative difference of the loss in {len(one)} steps", f"{difference:.1e}", "under 1e-3")
    (alone,) = held_bytes(folder / "one")
    row("weights, their average and optimiser state, in one process", f"{alone / 1e6:.1f} MB")
    for rank, held in enumerate(held_bytes(folder / "two")):
        row(f"  on rank {rank} of two", f"{held / 1e6:.1f} MB, {held / alone:.1%}", "at most 60%")
