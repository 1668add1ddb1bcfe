"""The time that a default network takes to be as good as `trees`. Each side is one whole command on the CPU."""

from pathlib import Path

from scripts.bench.commands import DATA, row
from scripts.bench.peers import train_briefly
from scripts.rivals import TASKS, errors

MODELS = {"basins_forecast": "seq2seq", "basins_simulation": "lstm", "river": "seq2seq"}
BUDGETS = (50, 200, 800)


def validate(name: str, words: list[str], folder: Path) -> tuple[float, float, float]:
    """Train a model on a task, and return its RMSE on validation and on the test split, and its seconds."""
    scores, seconds = train_briefly([*words, *TASKS[name].words()], folder)
    validation, test = (errors(scores, split)["model"] for split in ("val", "test"))
    row(f"  {' '.join(words)}", f"{validation:.3f}, {test:.3f} in {seconds:.0f} s")
    return validation, test, seconds


def race(name: str, folder: Path) -> None:
    """Lengthen the run until it is as good on validation. Its test score is only reported."""
    goal, their_test, their_seconds = validate(name, ["model=trees"], folder)
    for steps in BUDGETS:
        validation, test, seconds = validate(name, [f"model={MODELS[name]}", f"trainer.max_steps={steps}"], folder)
        if validation <= goal:
            row("  time to the score of trees, over the time of trees", f"{seconds / their_seconds:.2f}×")
            row("  test RMSE by then, over that of trees", f"{test / their_test:.3f}×")
            return
    row("  time to the score of trees", "not reached")


def trees(folder: Path) -> None:
    for name in MODELS:
        if (DATA / TASKS[name].path).exists():
            row(f"{name}: RMSE on validation and on test", "")
            race(name, folder)
        else:
            row(f"left out: {name}, for want of {DATA / TASKS[name].path}", "")
