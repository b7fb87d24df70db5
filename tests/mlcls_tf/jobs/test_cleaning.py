import shutil
import subprocess
import sys

import pytest
from PIL import Image

from mlcls_tf import clean
from mlcls_tf.jobs import cache_contents
from tfrecords_tools.base import cache, files
from tfrecords_tools.base.errors import UserError
from tfrecords_tools.conversion.job import ensure_records
from tfrecords_tools.sources.options import SourceOptions

FEATURES = "features/trunk-0123456789abcdef"
DOWNLOAD = "downloads/VOCtest_06-Nov-2007.tar.part"


def put(path, size=1):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        file.truncate(size)
    return path


@pytest.fixture
def root(tmp_path, monkeypatch):
    """A cache with features and a download."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    root = files.user_cache()
    assert root.is_relative_to(tmp_path)
    for index in range(10):
        put(root / FEATURES / f"{index:02x}" / "digest.0", 300_000)
    put(root / DOWNLOAD, 2_000_000)
    return root


@pytest.fixture
def records(root, tmp_path):
    """Records in the cache, as a job that has ended leaves them."""
    for name, colour in (("cat", "red"), ("dog", "blue")):
        Image.new("RGB", (4, 4), colour).save(put(tmp_path / "photos" / name / "a.png"))
    made = ensure_records(SourceOptions("folders", str(tmp_path / "photos"), str(tmp_path / "r")))
    return shutil.copytree(made, root / "records" / "photos-01234567")


def free(names):
    clean.main(clean.CleanOptions(names))


def test_listing_gives_sizes_and_frees_nothing(root, records, tmp_path, capsys):
    free(None)
    out = capsys.readouterr().out
    for words in (f"3.0 MB  {FEATURES}", f"2.0 MB  {DOWNLOAD}", f"(from {tmp_path / 'photos'})"):
        assert words in out
    assert records.exists() and (root / FEATURES).exists() and (root / DOWNLOAD).exists()


def test_freeing_by_kind_by_name_and_all(root, records):
    with pytest.raises(UserError, match=r"nothing named '\.\.'"):
        free("features,..")
    paths = root / FEATURES, root / DOWNLOAD, records
    for count, names in enumerate(["features", DOWNLOAD, "all"], 1):
        free(names)
        assert [path.exists() for path in paths] == [False] * count + [True] * (3 - count)
    assert not cache_contents.items()


def test_a_users_files_are_kept(root, records, tmp_path):
    outside = put(tmp_path / "outside" / "other-0123456789abcdef" / "a.jpg")
    (root / "features" / "link-0123456789abcdef").symlink_to(outside.parent)
    (root / FEATURES / "link").symlink_to(outside.parent)
    names = ["notes.txt", "my_model/model.json", "downloads/mine.tar", "records/mine/summary.json"]
    mine = [outside, put(records / "labels.csv"), *(put(root / name) for name in names)]
    free("all,notes.txt,my_model")
    assert all(path.exists() for path in mine)
    assert not (root / FEATURES).exists()


def test_records_whose_source_is_gone_are_freed_only_by_name(records, tmp_path):
    shutil.rmtree(tmp_path / "photos")
    free("all,records")
    assert records.exists()
    free(f"records/{records.name}")
    assert not records.exists()


def test_what_a_job_uses_is_kept_until_it_dies(root, records):
    other = put(root / "texts" / "a.npy")
    script = f"""
from pathlib import Path
from tfrecords_tools.base import cache
from tfrecords_tools.reading import Records
Records({str(records)!r})
cache.claim(Path({str(root / "features")!r}))
cache.claim(Path({str(other.parent)!r}))
print(flush=True)
input()
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as job:
        assert job.stdout.readline()
        free("all")
        assert records.exists() and (root / FEATURES).exists() and other.exists()
        assert not (root / DOWNLOAD).exists()
        job.kill()
    free("all")
    assert not cache_contents.items()


def test_a_claim_made_after_the_listing_still_counts(root, monkeypatch):
    listed = cache_contents.items()
    monkeypatch.setattr(cache_contents, "items", lambda: listed)
    cache.claim(root / FEATURES)
    free("all")
    assert (root / FEATURES).exists()


def test_a_large_cache_is_mentioned(root):
    assert cache_contents.size_notice() is None
    for folder in (root / FEATURES).iterdir():
        put(folder / "sparse.0", 1_200_000_000)
    assert "about 12.0 GB" in cache_contents.size_notice()
