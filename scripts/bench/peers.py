"""The time to a peer's test score. Each side is one whole command, from reading the files to the score."""

import json
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import pandas as pd

from scripts.bench.commands import DATA, HYBRIDCAST, row, timed

HERE = Path(__file__).parent
ENVIRONMENT = HERE.parents[1] / ".venv-peers"


def peer(name: str, files: Path, folder: Path) -> tuple[float, float]:
    """Its score, and its seconds."""
    python = str(ENVIRONMENT / "bin" / "python")
    if not ENVIRONMENT.exists():
        subprocess.run([sys.executable, "-m", "venv", ENVIRONMENT], check=True)
    subprocess.run([python, "-m", "pip", "install", "--quiet", "--requirement", HERE / "peers.txt"], check=True)
    cost = timed([python, str(HERE / f"run_{name}.py"), str(files)], folder)
    score = json.loads((folder / "score.json").read_text())
    row(f"{name}'s score", f"{score:.4f} in {cost.seconds:.0f} s")
    return score, cost.seconds


def race(
    name: str,
    files: Path,
    folder: Path,
    preset: str,
    ladder: list[int],
    read: Callable[[pd.DataFrame], float],
    sign: int,
    target: str,
) -> None:
    """Ever longer runs, each from an empty cache, until one is as good as the peer. A `sign` of −1 wants less."""
    if not any(files.glob("*")):
        row(f"left out: {files} is empty", "")
        return
    theirs, seconds = peer(name, files, folder)
    for steps in ladder:
        words = [f"experiment={preset}", f"data.path={files}", f"trainer.max_steps={steps}"]
        words += ["report=false", "rivals=[]"]
        cost = timed([*HYBRIDCAST, "train", *words, f"hydra.run.dir=run{steps}", f"data.cache=cache{steps}"], folder)
        ours = read(pd.read_csv(folder / f"run{steps}/scores.csv").query("split == 'test' and forecast == 'model'"))
        row(f"{preset}, {steps} steps", f"{ours:.4f} in {cost.seconds:.0f} s")
        if sign * ours >= sign * theirs:
            row("  time to its score, as a share of its time", f"{cost.seconds / seconds:.3f}", target)
            return
    row("  time to its score", "not reached", target)


def neuralhydrology(folder: Path) -> None:
    def median_nse(scores: pd.DataFrame) -> float:
        return scores.query("site == 'median' and metric == 'nse'")["value"].item()

    race(
        "neuralhydrology",
        DATA / "camels_us",
        folder,
        "camels_lstm",
        [200, 400, 800, 1200],
        median_nse,
        1,
        "at most 0.1",
    )


def neuralforecast(folder: Path) -> None:
    def mse(scores: pd.DataFrame) -> float:
        return scores.query("site.isna() and lead.isna() and metric == 'nmse'")["value"].mean()

    race("neuralforecast", DATA / "ett", folder, "etth1", [750, 1500], mse, -1, "at most 0.5")
