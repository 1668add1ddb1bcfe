import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests import jobs

SCRIPT = Path(__file__).parents[2] / "scripts" / "local_slurm.sh"


@pytest.fixture(scope="session", autouse=True)
def cluster():
    """One node on loopback. The folder's name is short, because a socket's path must be."""
    with tempfile.TemporaryDirectory(prefix="slurm") as folder, pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("SLURM_", "SBATCH_"))]:
            patch.delenv(name)
        subprocess.run([SCRIPT, "start", folder], check=True)
        patch.setenv("SLURM_CONF", f"{folder}/slurm.conf")
        patch.setenv("OMP_NUM_THREADS", "1")
        patch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
        try:
            yield
        finally:
            subprocess.run([SCRIPT, "stop", folder], check=True)


@pytest.fixture(autouse=True)
def project(here, cluster):
    yield jobs.furnish(here)
    subprocess.run(["scancel", "--partition=local"], check=True)
    for log in [*here.glob("*/slurm/*.out"), *here.glob("*.out"), *here.glob("log.txt")]:
        print(f"==> {log}\n{log.read_text()}")
