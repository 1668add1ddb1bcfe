"""Reading what `inspect` prints, as a user does."""

import re
import shlex

import numpy as np

from tests import running


def figures(report, name):
    """A variable's min, mean, max and percentage missing."""
    (row,) = [line for line in report.splitlines() if line.startswith(f"{name}  ")]
    return [float(number) for number in re.search(r"(\S+) +(\S+) +(\S+) +[<>]?([\d.]+)%", row).groups()]


def train_as_printed(report, folder):
    """Run the report's last line with a tiny network for two steps. It must find the windows that were promised."""
    program, *words = shlex.split(report.splitlines()[-1])
    assert program == "hybridcast"
    outcome = running.succeed("", *words, *running.TINY.split(), "trainer.max_steps=2", f"hydra.run.dir={folder}")
    promised, found = (re.findall(r"(train|val|test):? .* ([\d,]+) window", text) for text in (report, outcome.err))
    assert len(promised) == 3
    assert promised == found
    assert np.isfinite(running.read_scores(folder)["test", "model", :, "", 0, "rmse"]).all()
