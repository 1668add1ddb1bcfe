import os

import pytest

from hybridcast.core.errors import UserError
from hybridcast.io.paths import find_files, fingerprint

SUFFIXES = (".nc", ".zarr")


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text("x")
    return [str(root / name) for name in names]


def test_a_folder_is_searched_in_depth_and_in_any_letter_case(tmp_path):
    wanted = touch(tmp_path, "B.NC", "deep/a.nc")
    touch(tmp_path, "._B.nc", ".hidden/c.nc", "notes.txt", "store/.zgroup", "store/inner.nc")
    assert find_files([str(tmp_path), wanted[0]], SUFFIXES) == [*wanted, str(tmp_path / "store")]


def test_brackets_in_a_real_name_are_not_a_pattern(tmp_path):
    named, _, inside = touch(tmp_path, "a[1].nc", "a1.nc", "runs [old]/b.nc")
    assert find_files([named], SUFFIXES) == [named]
    assert find_files([str(tmp_path / "runs [old]" / "*.nc")], SUFFIXES) == [inside]


def test_a_glob_skips_other_kinds_of_file_unless_it_matches_nothing_else(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    data, _, plain = touch(tmp_path, "a.nc", "a.nc.md5", "download_1")
    assert find_files(["~/a*"], SUFFIXES) == [data]
    assert find_files(["~/download_?"], SUFFIXES) == [plain]


def test_a_link_back_up_the_tree_ends(tmp_path):
    files = touch(tmp_path, "a.nc")
    (tmp_path / "loop").symlink_to(tmp_path)
    assert find_files([str(tmp_path)], SUFFIXES) == files


@pytest.mark.parametrize(
    ("entry", "message"),
    [("era6/a.nc", "Did you mean era5"), ("era5", "holds no files"), ("era5/*.nc", "nothing matches")],
)
def test_a_path_with_no_files_is_named_in_one_line(tmp_path, entry, message):
    touch(tmp_path, "era5/notes.txt")
    with pytest.raises(UserError, match=f"^data.path.*{message}.*$"):
        find_files([str(tmp_path / entry)], SUFFIXES)


def test_the_fingerprint_follows_every_file_of_a_store(tmp_path):
    files = touch(tmp_path, "a.zarr/.zgroup", "a.zarr/t/.zattrs", "a.zarr/t/0.0")
    seen = {fingerprint([str(tmp_path)])}
    touch(tmp_path, ".DS_Store")
    assert fingerprint([str(tmp_path / "a.zarr")]) == fingerprint([str(tmp_path)]) in seen
    for file in files:
        os.utime(file, ns=(1, 1))
        seen.add(fingerprint([str(tmp_path)]))
    assert len(seen) == 4
