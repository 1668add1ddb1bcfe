import pytest

from hybridcast.tasks.rivals import trees


@pytest.fixture(scope="module", autouse=True)
def few_rounds():
    """A few trees show all that these tests look for."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(trees, "TRIAL", trees.Pace(0.3, 8, 4, 63))
        patch.setattr(trees, "FINAL", trees.Pace(0.2, 30, 10, 255))
        yield
