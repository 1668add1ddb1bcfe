import shutil

import pytest

from tests.release.cases import RELEASE


@pytest.fixture
def project(here):
    """A working folder with the release's simulated files in data/, where its runs look for them."""
    shutil.copytree(RELEASE / "data", here / "data")
    return here
