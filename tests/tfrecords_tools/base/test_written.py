import os
import shutil
from pathlib import Path

import pytest

from tfrecords_tools.base import files, written
from tfrecords_tools.base.errors import UserError


def write(path, text, **settings):
    with written.replacing(path, **settings) as scratch:
        scratch.write_text(text)


def test_an_untouched_output_is_replaced_even_in_a_copied_folder(tmp_path):
    write(tmp_path / "a" / "tags.csv", "first")
    copy = shutil.copytree(tmp_path / "a", tmp_path / "b", copy_function=shutil.copyfile)
    write(copy / "tags.csv", "second")
    assert (copy / "tags.csv").read_text() == "second"


def test_an_edit_that_keeps_the_size_and_time_is_noticed(tmp_path):
    path = tmp_path / "tags.csv"
    write(path, "cat")
    times = path.stat().st_atime_ns, path.stat().st_mtime_ns
    path.write_text("dog")
    os.utime(path, ns=times)
    with pytest.raises(UserError, match="has changed"):
        write(path, "cat")
    assert path.read_text() == "dog"

    write(path, "cow", overwrite=True)
    path.write_text("dog")  # Restored from a backup, it is still the user's.
    with pytest.raises(UserError, match="has changed"):
        write(path, "cat")


@pytest.mark.parametrize("overwrite", [False, True])
def test_an_edit_during_the_run_loses_neither_file(tmp_path, overwrite):
    path = tmp_path / "tags.csv"
    write(path, "first")
    with (
        pytest.raises(UserError, match=r"tags-2\.csv"),
        written.replacing(path, overwrite=overwrite) as scratch,
    ):
        scratch.write_text("second")
        path.write_text("corrected")
    assert (path.read_text(), (tmp_path / "tags-2.csv").read_text()) == ("corrected", "second")


def test_a_stop_just_before_the_rename_leaves_a_replaceable_output(tmp_path, monkeypatch):
    path = tmp_path / "tags.csv"
    write(path, "first")

    def replace(source, target, real=Path.replace):
        if target == path:
            raise KeyboardInterrupt
        return real(source, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", replace)
        write(path, "second")
    assert path.read_text() == "first"
    write(path, "third")
    assert path.read_text() == "third"


def test_only_a_dead_writers_scratch_file_is_cleared(tmp_path):
    dead, alive = (tmp_path / f".partial-{pid}-a.csv" for pid in (99_999_999, os.getppid()))
    dead.touch()
    alive.touch()
    files.write_text(tmp_path / "a.csv", "text")
    assert (dead.exists(), alive.exists()) == (False, True)
