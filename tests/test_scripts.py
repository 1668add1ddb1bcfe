"""No check runs the benchmarks, so this one at least finds the names that they import and the package has lost."""

import importlib
from pathlib import Path

import pytest

BENCH = Path(__file__).parents[1] / "scripts" / "bench"
# The others are programs, which start as they are imported.
PARTS = [file.stem for file in sorted(BENCH.glob("*.py")) if not file.stem.startswith(("_", "run_"))]


@pytest.mark.parametrize("part", PARTS)
def test_a_part_of_the_benchmark_can_be_imported(part):
    assert importlib.import_module(f"scripts.bench.{part}").__doc__
