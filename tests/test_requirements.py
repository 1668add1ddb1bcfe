"""The versions that pyproject.toml allows. `make test-lowest` runs all the tests with the lowest of them."""

import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.version import Version

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
ALLOWED = {each.name: each.specifier for each in map(Requirement, PROJECT["dependencies"])}


def test_lightning_is_held_to_the_tested_minor_version():
    """Resuming writes to the private state of its loops, which any minor version may change."""
    pins = (ROOT / "constraints.txt").read_text(encoding="utf-8").splitlines()
    (tested,) = [Version(pin.partition("==")[2]) for pin in pins if pin.startswith("lightning==")]
    assert tested in ALLOWED["lightning"]
    assert f"{tested.major}.{tested.minor - 1}.99" not in ALLOWED["lightning"]
    assert f"{tested.major}.{tested.minor + 1}" not in ALLOWED["lightning"]


@pytest.mark.parametrize("pin", ["pydantic==2.10.5", "cftime==1.6.3", "pint==0.24.3", "cf-xarray==0.10.3"])
def test_a_version_that_is_too_old_is_not_allowed(pin):
    name, _, version = pin.partition("==")
    assert version not in ALLOWED[name]
