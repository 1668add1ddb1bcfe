"""The cache keeps to its limit by dropping what was least recently used, and never what a job is using."""

import multiprocessing
import os
import signal

import pytest

from hybridcast.core.cache import Cache
from hybridcast.core.errors import UserError
from hybridcast.core.eviction import USED
from hybridcast.core.leases import leasing

ROOM_FOR_THREE = 3.5e-6


def take(cache, key):
    return cache.entry("things", key, lambda draft: draft.write_bytes(bytes(1000)))


def run_jobs(cache, keys):
    """Take each key in a job of its own. The files' clock is coarse, so earlier uses are moved back a second."""
    for key in keys:
        for mark in cache.folder.glob(f"*/*{USED}"):
            os.utime(mark, (0, mark.stat().st_mtime - 1))
        with leasing():
            take(cache, key)


def kept(cache):
    return "".join(sorted(path.name for path in (cache.folder / "things").glob("?")))


def test_the_least_recently_used_entry_goes_first(tmp_path):
    cache = Cache(tmp_path, max_gb=ROOM_FOR_THREE)
    run_jobs(cache, "abcad")
    assert kept(cache) == "acd"
    assert not list(tmp_path.glob("*/*.partial"))


def test_use_leaves_an_entrys_own_time_alone(tmp_path):
    with leasing():
        path = take(Cache(tmp_path), "a")
        os.utime(path, (5, 5))
        assert take(Cache(tmp_path), "a").stat().st_mtime == 5


def test_a_job_keeps_all_that_it_uses_even_past_the_limit(tmp_path):
    cache = Cache(tmp_path, max_gb=ROOM_FOR_THREE)
    with leasing():
        for key in "abcde":
            take(cache, key)
        assert kept(cache) == "abcde"
    run_jobs(cache, "f")
    assert len(kept(cache)) == 3


def test_another_process_keeps_its_entry_until_it_is_killed(tmp_path):
    cache, processes = Cache(tmp_path, max_gb=ROOM_FOR_THREE), multiprocessing.get_context("fork")
    taken = processes.Event()
    other = processes.Process(target=lambda: (take(cache, "a"), taken.set(), signal.pause()))
    other.start()
    try:
        assert taken.wait(60)
        run_jobs(cache, "bcde")
        assert kept(cache) == "ade"
    finally:
        other.kill()
        other.join()
    run_jobs(cache, "f")
    assert kept(cache) == "def"
    assert not list(tmp_path.glob("leases/*.txt"))


def test_the_folder_remembers_its_limit(tmp_path):
    run_jobs(Cache(tmp_path, max_gb=ROOM_FOR_THREE), "a")
    run_jobs(Cache(tmp_path), "bcde")
    assert kept(Cache(tmp_path)) == "cde"


def test_a_users_own_files_in_the_folder_stay(tmp_path):
    (tmp_path / "things").mkdir()
    (tmp_path / "things" / "z").write_bytes(bytes(9000))
    run_jobs(Cache(tmp_path, max_gb=0), "ab")
    assert kept(Cache(tmp_path)) == "bz"


def test_a_full_disk_costs_entries_only_if_that_makes_enough_room(tmp_path, monkeypatch):
    cache = Cache(tmp_path, keep_free_gb=0)
    run_jobs(cache, "abc")
    monkeypatch.setattr(Cache, "free", 500)
    with pytest.raises(UserError, match="needs 4 kB"):
        cache.require(4000, "This")
    assert kept(cache) == "abc"
    cache.require(2000, "This")
    assert kept(cache) == "c"
