import pytest

from tests import jobs


@pytest.fixture
def project(here):
    return jobs.furnish(here)
