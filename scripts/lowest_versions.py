"""Print pip constraints that hold each dependency at the lowest version that pyproject.toml allows.

`make test-lowest` installs with them. The tools of the `dev` extra are left free.
"""

import re
import tomllib
from pathlib import Path

PYPROJECT = Path(__file__).parents[1] / "pyproject.toml"


def user_requirements() -> list[str]:
    """List what a user may install: the dependencies, and every extra but `dev`."""
    project = tomllib.loads(PYPROJECT.read_text(encoding="utf-8"))["project"]
    requirements = list(project["dependencies"])
    for name, extra in project["optional-dependencies"].items():
        if name != "dev":
            requirements += extra
    return requirements


def lowest_pin(requirement: str) -> str:
    """Turn `numpy>=2,<3` into `numpy==2`."""
    found = re.match(r"([\w.-]+)(?:\[.*\])?>=([\w.]+)", requirement)
    if not found:
        raise ValueError(f"{requirement} needs a lower bound in pyproject.toml, written first: NAME>=VERSION.")
    return f"{found[1]}=={found[2]}"


if __name__ == "__main__":
    for requirement in user_requirements():
        print(lowest_pin(requirement))
