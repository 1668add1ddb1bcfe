import pytest

from hybridcast.core.reading_rules import ReadingRules
from hybridcast.io.sites import series


@pytest.fixture
def read(tmp_path):
    """Return a function that writes text or bytes to a file, and reads that as `data=series` does."""

    def read(text, names=("flow",), name="gauge [1].csv", legacy=False, **options):
        (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        with ReadingRules(legacy).in_use():
            return series.read([str(tmp_path / name)], names, **options)

    return read
