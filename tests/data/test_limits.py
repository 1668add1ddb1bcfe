"""Input past a limit is refused before its values are read, and the key in the message lets it through."""

import re
import zipfile

import pytest

from hybridcast.core.cache import Cache
from hybridcast.io.maps.pieces import Piece
from tests import running, synthetic


def refused_then_allowed(here, monkeypatch, path, limit, remedy):
    line = f"{running.MAPS} data.cache={here / 'cache'}"
    with monkeypatch.context() as patch:
        patch.delattr(Piece, "read")
        message = running.refusal(f"train {running.TINY} {line} {limit} data.path={path}")
    assert remedy.partition("=")[0] in message
    assert not list(here.glob("cache/*/*/"))
    running.train(here / "run", path, f"{line} {remedy}", steps=1)
    return message


@pytest.fixture
def file(here):
    return running.saved(synthetic.maps(steps=40), here / "maps.nc")


def test_a_zips_unpacked_size(file, here, monkeypatch):
    with zipfile.ZipFile(here / "maps.zip", "w", zipfile.ZIP_DEFLATED) as store:
        store.write(file, file.name)
    message = refused_then_allowed(here, monkeypatch, "maps.zip", "data.max_unpacked_gb=1e-5", "data.max_unpacked_gb=1")
    assert re.search(r"maps.zip unpacks to [\d.]+ kB.*data.max_unpacked_gb=1 ", message)


@pytest.mark.parametrize("remedy", ["model.max_tokens=40", "data.tile=[5,4]"])
def test_the_tokens_of_a_map(file, here, monkeypatch, remedy):
    limit = "model.max_tokens=39"
    message = refused_then_allowed(here, monkeypatch, file, limit, remedy + f" {limit}" * ("tile" in remedy))
    assert "40 tokens" in message


def test_the_cache_against_free_disk(file, here, monkeypatch):
    monkeypatch.setattr(Cache, "free", 10**9 + 12_000)
    message = refused_then_allowed(here, monkeypatch, file, "", "data.keep_free_gb=0.5")
    assert "needs 12.8 kB" in message
    assert "data.cache=FOLDER" in message


def test_the_caches_own_limit_drops_an_earlier_runs_entry(file, here):
    line = f"{running.MAPS} data.cache={here / 'cache'} data.max_cache_gb=1e-6"
    running.train(here / "first", file, f"{line} data.targets=[msl]", steps=1)
    (first,) = here.glob("cache/archives/*/")
    running.train(here / "second", file, line, steps=1)
    (second,) = here.glob("cache/archives/*/")
    assert second != first
