import logging
import multiprocessing
import os
import shutil
import signal

import numpy as np
import pytest

from hybridcast.core.cache import Cache
from hybridcast.core.data_settings import DataSettings
from hybridcast.core.errors import UserError
from hybridcast.data import decoding
from hybridcast.data.cache import cached_store
from hybridcast.data.sources import Source
from hybridcast.data.store import VALUES
from tests import running, synthetic

# A forked job sees the test's patches, and needn't import torch again.
jobs = multiprocessing.get_context("fork")
PATIENCE = 60


@pytest.fixture
def file(tmp_path):
    return running.saved(synthetic.maps(steps=20), tmp_path / "maps.nc")


def store(file, **keys):
    keys = {"history": 1, "horizon": 1, "cache": str(file.parent / "cache")} | keys
    data = DataSettings(source="grid", path=str(file), **keys)
    return cached_store(Source(data), data)


def entries(file):
    return sorted(path.name for path in (file.parent / "cache" / "archives").iterdir() if path.is_dir())


def assert_holds(store, dataset):
    np.testing.assert_array_equal(store.values, dataset.sortby("latitude").to_dataarray().transpose("time", ...))


def test_a_second_run_reads_no_file_even_with_another_window(file, monkeypatch):
    first = store(file)
    monkeypatch.setattr(Source, "read", lambda *_: pytest.fail("The files were read again."))
    assert store(file, history=3, horizon=2, split={"test": 2001}).folder == first.folder


@pytest.mark.parametrize("keys", [{"targets": ["msl"]}, {"step": "12h"}, {"region": {"latitude": [0, 90]}}])
def test_another_selection_is_another_entry(file, keys):
    assert store(file, **keys).values.size < store(file).values.size


def test_a_changed_file_is_read_again_though_its_size_and_date_are_the_same(file):
    before, other = file.stat(), synthetic.maps(steps=20, seed=1)
    store(file)
    running.saved(other, file)
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert file.stat().st_size == before.st_size
    assert_holds(store(file), other)


def test_of_two_jobs_one_builds_while_the_other_waits(file, monkeypatch):
    builds, blocks = jobs.Value("i", 0), decoding.Decoder.blocks
    waiting = jobs.Event()

    def slow(decoder):
        builds.value += 1
        assert waiting.wait(PATIENCE)
        yield from blocks(decoder)

    monkeypatch.setattr(decoding.Decoder, "blocks", slow)
    monkeypatch.setattr("hybridcast.core.cache.log.info", lambda message: waiting.set())
    racers = [jobs.Process(target=lambda: assert_holds(store(file), synthetic.maps(steps=20))) for _ in range(2)]
    for racer in racers:
        racer.start()
    for racer in racers:
        racer.join(2 * PATIENCE)
    assert [racer.exitcode for racer in racers] == [0, 0]
    assert builds.value == len(entries(file)) == 1


def test_a_killed_build_passes_for_nothing_and_is_cleared_away(file, monkeypatch):
    def dying(decoder):
        yield np.zeros((10, 2, 5, 8), np.float32)
        os.kill(os.getpid(), signal.SIGKILL)

    with monkeypatch.context() as patch:
        patch.setattr(decoding.Decoder, "blocks", dying)
        job = jobs.Process(target=store, args=[file])
        job.start()
        job.join(PATIENCE)
    assert job.exitcode == -signal.SIGKILL
    assert [name.rpartition(".")[2] for name in entries(file)] == ["partial"]
    rebuilt = store(file)
    assert_holds(rebuilt, synthetic.maps(steps=20))
    assert entries(file) == [rebuilt.folder.name]


def test_an_entry_that_was_cut_short_is_named(file):
    folder = store(file).folder
    os.truncate(folder / VALUES, 100)
    with pytest.raises(UserError, match=f"{folder.name} is no longer whole"):
        store(file)
    shutil.rmtree(folder.parent.parent)
    assert_holds(store(file), synthetic.maps(steps=20))


def test_the_key_chooses_the_folder_before_the_environment(file, monkeypatch):
    monkeypatch.setenv("HYBRIDCAST_CACHE", str(file.parent / "usual"))
    assert store(file).folder.is_relative_to(file.parent / "cache")
    assert not (file.parent / "usual").exists()
    assert store(file, cache=None).folder.is_relative_to(file.parent / "usual")


def test_a_folder_that_cannot_be_made_is_refused(file):
    with pytest.raises(UserError, match=r"can't be written.*data.cache=FOLDER"):
        store(file, cache=str(file / "cache"))


def test_a_draft_with_a_dot_in_its_key_outlives_the_making_of_another_entry(tmp_path):
    cache = Cache(tmp_path)

    def write(draft):
        cache.entry("demo", "other.nc", lambda other: other.touch())
        draft.write_text("whole")

    assert cache.entry("demo", "maps.nc", write).read_text() == "whole"


def with_hourly_rain():
    maps = synthetic.maps(60, "1D")
    return maps.assign(tp=(maps.msl * 1e-8).drop_attrs(deep=False).assign_attrs(units="m"))


@pytest.mark.parametrize(
    ("dataset", "source", "notice"),
    [
        (with_hourly_rain(), "grid", "tp is the total of one hour"),
        (synthetic.sites(60, ids=["a", "A", "b"]), "series", "differ only in letter case"),
    ],
)
def test_inspect_and_each_run_give_a_notice_of_decoding_once(here, caplog, dataset, source, notice):
    path = running.saved(dataset, here / "data.nc")
    data = DataSettings(source=source, path=str(path), history=1, horizon=1)
    for runs in (1, 2):
        cached_store(Source(data), data)
        assert caplog.text.count(notice) == runs
    assert running.succeed(f"inspect data={source} data.path={path}").err.count(notice) == 1


@pytest.mark.parametrize(("level", "printed"), [(logging.WARNING, 1), (logging.ERROR, 0)])
def test_a_script_without_log_handlers_gets_the_notices_unless_it_is_quiet(file, monkeypatch, capsys, level, printed):
    package = logging.getLogger("hybridcast")
    monkeypatch.setattr(package, "handlers", [])
    monkeypatch.setattr(package, "propagate", False)
    running.saved(with_hourly_rain(), file)
    before = package.level
    try:
        for each, expected in ((level, printed), (logging.WARNING, 1)):
            package.setLevel(each)
            store(file)
            assert capsys.readouterr().err.count("tp is the total of one hour") == expected
    finally:
        package.setLevel(before)
