import errno
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

from tfrecords_tools import convert
from tfrecords_tools.base import cli, files
from tfrecords_tools.base.errors import UserError
from tfrecords_tools.conversion import writing
from tfrecords_tools.conversion.job import ensure_records
from tfrecords_tools.reading import Records
from tfrecords_tools.records import manifest
from tfrecords_tools.sources.options import SourceOptions


def add(folder, stem, label="cat", shade=None):
    folder.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (8, 8), (shade or ord(stem[0]),) * 3).save(folder / f"{stem}.png")
    (folder / f"{stem}.xml").write_text(
        "<annotation><size><width>8</width><height>8</height></size>"
        f"<object><name>{label}</name><bndbox><xmin>1</xmin><ymin>1</ymin><xmax>4</xmax>"
        "<ymax>4</ymax></bndbox></object></annotation>"
    )


@pytest.fixture
def source(tmp_path):
    add(tmp_path / "photos", "a")
    add(tmp_path / "photos", "b", "dog")
    return tmp_path / "photos"


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "records"


def run(source, folder, format="voc"):
    return ensure_records(SourceOptions(format, source and str(source), folder and str(folder)))


def ids(folder):
    return Records(folder).examples("train").ids


def snapshot(folder):
    return {path.name: path.stat().st_mtime_ns for path in folder.glob("[!.]*")}


def test_the_default_folder_is_in_the_cache_and_named_after_the_source(source, tmp_path, capsys):
    folder = run(source, None)
    assert folder.parent == files.user_cache() / "records"
    assert folder.name.startswith("photos-")
    printed = capsys.readouterr().out
    assert (
        f"Records: {folder}\n  classes: 2 (cat, dog)\n  in all: 2 images, 2 labels, 2 boxes"
        in printed
    )
    add(tmp_path / "elsewhere" / "photos", "c")
    assert run(tmp_path / "elsewhere" / "photos", None) != folder


def test_records_that_are_there_are_used(source, folder, monkeypatch):
    before = snapshot(run(source, folder))
    monkeypatch.chdir(source.parent)
    run("photos/", folder)
    run(source, folder, format=None)
    shutil.rmtree(source)
    ensure_records(SourceOptions("voc", records_dir=str(folder), download="voc2007"))
    assert snapshot(folder) == before


def test_a_changed_source_is_converted_again(source, folder):
    old = Records(run(source, folder)).examples("train")
    (folder / "notes.txt").write_text("mine")
    add(source, "c")
    assert ids(run(source, folder)) == ["a", "b", "c"]
    add(source, "b", "fox")
    assert Records(run(source, folder)).classes == ("cat", "fox")
    (source / "a.xml").unlink()
    assert ids(run(source, folder)) == ["b", "c"]
    assert (folder / "notes.txt").read_text() == "mine"
    assert old.image(0) == (source / "a.png").read_bytes()


def test_a_lost_shard_is_made_again(source, folder):
    next(run(source, folder).glob("records-*")).unlink()
    assert ids(run(source, folder)) == ["a", "b"]


def test_records_of_another_source_are_refused(source, folder, tmp_path):
    before = snapshot(run(source, folder))
    add(tmp_path / "other", "c")
    with pytest.raises(UserError, match=f"another source, {source}"):
        run(tmp_path / "other", folder)
    assert snapshot(folder) == before


def test_a_users_folder_or_file_is_left_alone(source):
    (source / "metadata.json").write_text("{}")
    before = sorted(source.iterdir())
    for target in (source, source / "a.png"):
        with pytest.raises(UserError, match="new or empty folder"):
            run(source, target)
    assert sorted(source.iterdir()) == before


def test_a_second_process_is_refused(source, folder):
    with files.locked(folder), pytest.raises(UserError, match="in use by another process"):
        run(source, folder)


def test_all_problems_come_in_one_error_and_the_old_records_stay(source, folder):
    run(source, folder)
    for stem in "cde":
        add(source, stem)
    (source / "c.xml").write_text("<annotation><object>")
    (source / "d.png").write_bytes(b"")
    (source / "e.png").write_bytes((source / "a.png").read_bytes()[:50])
    with pytest.raises(UserError, match=r"(?s)3 problems.*c\.xml.*d\.png.*empty.*e\.png"):
        run(source, folder)
    assert ids(folder) == ["a", "b"]
    assert not list(folder.glob(".partial*"))


def test_a_missing_image_is_named_once(source, folder):
    (source / "tags.csv").write_text("image,labels\na.png,cat\ngone.png,dog\n")
    with pytest.raises(UserError, match=r"(?s)1 problem:.*gone\.png"):
        run(source / "tags.csv", folder, format="csv")


def test_a_full_disk_is_named(source, folder, monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(writing._SplitWriter, "write", fail)
    with pytest.raises(UserError, match="disk is full"):
        run(source, folder)
    assert not manifest.is_finished(folder)


def test_a_killed_conversion_is_unfinished_and_the_same_command_then_works(source, folder):
    code = (
        "import os; from tfrecords_tools import convert; from tfrecords_tools.base import cli;"
        "from tfrecords_tools.records import manifest;"
        "manifest.save = lambda *_: os._exit(9); cli.run(convert.SourceOptions, convert.main)"
    )
    flags = ["--format=voc", f"--source={source}", f"--records_dir={folder}"]
    assert subprocess.run([sys.executable, "-c", code, *flags]).returncode == 9
    assert not manifest.is_finished(folder)
    with pytest.raises(SystemExit) as stop:
        cli.run(SourceOptions, convert.main, argv=flags)
    assert not stop.value.code
    assert ids(folder) == ["a", "b"]
    assert not list(folder.glob(".partial*"))


@pytest.mark.parametrize("moves", range(2, 10))
def test_stopping_while_the_new_records_move_in_never_mixes_old_and_new(source, folder, moves):
    run(source, folder)
    add(source, "c")
    replace, left = Path.replace, iter(range(moves))

    def interrupted(path, target):
        if next(left, None) is None:
            raise KeyboardInterrupt
        return replace(path, target)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", interrupted)
        run(source, folder)
    assert not (folder / "dataset_info.json").exists()
    assert ids(run(source, folder)) == ["a", "b", "c"]


def test_the_summary_names_an_image_that_is_in_two_splits(tmp_path, folder):
    add(tmp_path / "export" / "train", "a", shade=7)
    add(tmp_path / "export" / "valid", "b", "Cat ", shade=7)
    summary = json.loads((run(tmp_path / "export", folder) / "summary.json").read_text())
    assert summary["images_per_class"] == {"cat": 2}
    assert summary["repairs"] == {
        "class spelling merged": {"count": 1, "where": ["'Cat' into 'cat'"]},
        "same image in two splits, which inflates scores": {
            "count": 1,
            "where": ["train/a = val/b"],
        },
    }


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar"])
def test_an_archive_gives_the_same_records_as_its_folder(source, folder, tmp_path, kind):
    (source / "stray.png").write_bytes(b"")
    archive = shutil.make_archive(tmp_path / "export", kind, tmp_path, "photos")
    packed = run(archive, tmp_path / "packed")
    plain = Records(run(source, folder)).examples("train")
    assert Records(packed).examples("train").fingerprint() == plain.fingerprint()
    assert f"{archive}/photos/stray.png" in (packed / "summary.json").read_text()
    assert not list(packed.glob(".partial*"))
    before = snapshot(packed)
    assert snapshot(run(archive, packed)) == before


def test_a_folder_of_archives_is_one_source(tmp_path, folder):
    for split, stem in (("trainval", "a"), ("test", "b")):
        root = tmp_path / split / "VOCdevkit" / "VOC2007"
        add(root / "JPEGImages", stem)
        (root / "ImageSets" / "Main").mkdir(parents=True)
        (root / "ImageSets" / "Main" / f"{split}.txt").write_text(stem)
        shutil.make_archive(tmp_path / "tars" / split, "tar", tmp_path / split)
    assert Records(run(tmp_path / "tars", folder)).splits == {"train": 1, "test": 1}


def test_a_problem_in_an_archive_is_named_by_the_archive(source, folder, tmp_path):
    (source / "a.png").write_bytes(b"")
    archive = shutil.make_archive(tmp_path / "export", "zip", source)
    with pytest.raises(UserError, match=r"export\.zip/a\.png: the file is empty"):
        run(archive, folder)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "pass --source"),
        ({"records_dir": "nowhere"}, "nowhere holds no records"),
        ({"source": "."}, "no images in this folder"),
        ({"format": "voc", "source": "nowhere"}, "nowhere: there is no such file or folder"),
        ({"format": "demo", "source": "."}, "makes its own pictures"),
        ({"format": "coco", "download": "voc2007"}, "has --format=voc, not coco"),
    ],
)
def test_flags_that_name_no_source(options, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match=message):
        ensure_records(SourceOptions(**options))
    assert not list(tmp_path.iterdir())
