"""The time to a peer's test score. Each side is one whole command on the CPU, from reading the files to the score."""

import json
import operator
import os
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from scripts.bench.commands import DATA, HYBRIDCAST, row, timed

HERE = Path(__file__).parent
ENVIRONMENT = HERE.parents[1] / ".venv-peers"
# The published schedules take hours on a CPU, so a peer trains for this long at most. inf lets it finish.
PEER_SECONDS = float(os.environ.get("PEER_SECONDS", 240))
# The hybridcast command keeps the memory that it frees, and these let a peer do the same.
KEEPING_MEMORY = ["env", "MALLOC_MMAP_MAX_=0", f"MALLOC_TRIM_THRESHOLD_={2**40}"]


def train_briefly(words: list[str], folder: Path) -> tuple[pd.DataFrame, float]:
    """Train and score one model from an empty cache, without rivals or a report. Return its scores and its seconds."""
    run = folder / f"run{len(list(folder.glob('run*')))}"
    places = [f"hydra.run.dir={run}", f"data.cache={folder / f'cache_of_{run.name}'}"]
    cost = timed([*HYBRIDCAST, "train", *words, "trainer=cpu", "report=false", "rivals=[]", *places], folder)
    return pd.read_csv(run / "scores.csv", dtype={"site": str}), cost.seconds


@dataclass
class Race:
    """A peer with its published settings, beside ever longer runs of one of our experiments."""

    peer: str
    files: Path
    experiment: str
    budgets: tuple[int, ...]
    score: Callable[[pd.DataFrame], float]
    is_as_good: Callable[[float, float], bool]
    known_scores: dict[str, float]  # What the peer is known to reach with more time.

    def __call__(self, folder: Path) -> None:
        if not any(self.files.glob("*")):
            row(f"left out: {self.files} is empty", "")
            return
        self.run_ours({"its score above": self.run_peer(folder), **self.known_scores}, folder)

    def run_peer(self, folder: Path) -> float:
        python = str(ENVIRONMENT / "bin" / "python")
        if not ENVIRONMENT.exists():
            subprocess.run([sys.executable, "-m", "venv", ENVIRONMENT], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", "--requirement", HERE / "peers.txt"], check=True)
        script = [str(HERE / f"run_{self.peer}.py"), str(self.files), str(PEER_SECONDS)]
        cost = timed([*KEEPING_MEMORY, python, *script], folder)
        result = json.loads((folder / "result.json").read_text())
        steps, all_steps = result["steps"], result["all_steps"]
        row(f"{self.peer}, {steps:,} of its {all_steps:,} steps", f"{result['score']:.4f} in {cost.seconds:.0f} s")
        if steps < all_steps:
            step = result["training_seconds"] / steps
            hours = (cost.seconds + step * (all_steps - steps)) / 3600
            row(f"  all its steps at {step:.2f} s each, extrapolated", f"{hours:.1f} h")
        return result["score"]

    def run_ours(self, goals: dict[str, float], folder: Path) -> None:
        """Go through the budgets until every goal is reached."""
        for steps in self.budgets:
            words = [f"experiment={self.experiment}", f"data.path={self.files}", f"trainer.max_steps={steps}"]
            scores, seconds = train_briefly(words, folder)
            ours = self.score(scores.query("split == 'test' and forecast == 'model'"))
            row(f"experiment={self.experiment}, {steps:,} steps", f"{ours:.4f} in {seconds:.0f} s")
            for name in [name for name, goal in goals.items() if self.is_as_good(ours, goal)]:
                row(f"  time to {name}, {goals.pop(name):.3f}", f"{seconds:.0f} s")
            if not goals:
                return
        for name, goal in goals.items():
            row(f"  time to {name}, {goal:.3f}", "not reached")


def median_nse(scores: pd.DataFrame) -> float:
    return scores.query("site == 'median' and metric == 'nse'")["value"].item()


def mse(scores: pd.DataFrame) -> float:
    return scores.query("site.isna() and lead.isna() and metric == 'nmse'")["value"].mean()


# No score is published for these 19 basins and years. This one was measured with 64 cells, 365 days and 10 epochs.
SMALLER_LSTM = {"the score of its smaller LSTM": 0.585}
PATCHTST = {"its published score": 0.375}
neuralhydrology = Race(
    "neuralhydrology", DATA / "camels_us", "camels_lstm", (25, 200, 400, 1400), median_nse, operator.ge, SMALLER_LSTM
)
neuralforecast = Race("neuralforecast", DATA / "ett", "etth1", (100, 800, 1200), mse, operator.le, PATCHTST)
