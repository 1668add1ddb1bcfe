"""Count how often Q10's 90% interval holds the truth, over simulated data sets that differ in their seed.

python -m scripts.interval_coverage [COUNT [key=value ...]]
"""

import sys
import tempfile
from contextlib import redirect_stderr, redirect_stdout
from io import StringIO
from pathlib import Path

import pandas as pd
import yaml

from hybridcast import cli


def estimate(seed: int, settings: list[str]) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(StringIO()), redirect_stderr(StringIO()) as notices:
        words = ["experiment=q10_recovery", "rivals=[]", "report=false", f"data.seed={seed}", f"seed={seed}"]
        chosen = {word.partition("=")[0]: word for word in [*words, *settings, f"hydra.run.dir={folder}"]}
        if cli.run(["train", *chosen.values()]):
            raise SystemExit(notices.getvalue())
        truth = yaml.safe_load(Path(folder, "config.yaml").read_text(encoding="utf-8"))["data"]["q10"]
        row = pd.read_csv(Path(folder, "parameters.csv"), index_col="name").loc["q10"]
    return {"truth": truth, **row[["value", "interval_lower", "interval_upper", "standard_error"]]}


def main(count: str = "20", *settings: str) -> None:
    runs = pd.DataFrame([estimate(seed, list(settings)) for seed in range(1, int(count) + 1)])
    holds = runs["truth"].between(runs["interval_lower"], runs["interval_upper"])
    width, error = runs["interval_upper"] - runs["interval_lower"], runs["value"] - runs["truth"]
    print(runs.assign(holds=holds).to_string(float_format="%.4f"))
    print(f"The interval holds the truth {holds.sum()} times of {len(runs)}. Its mean width is {width.mean():.4f}.")
    print(f"The estimates' RMSE is {error.pow(2).mean() ** 0.5:.4f}, and their mean error {error.mean():.4f}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
