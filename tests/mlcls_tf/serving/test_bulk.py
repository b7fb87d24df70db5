"""`predict` on many photos: reruns, kills, lists, shards and Parquet."""

import array
import csv
import hashlib
import io
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from PIL import Image

from mlcls_tf.data import preprocessing
from mlcls_tf.jobs import cache_contents
from mlcls_tf.jobs.photo_arguments import PhotoList
from mlcls_tf.serving import ledger, parquet
from mlcls_tf.serving.tagger import Tagger
from tests.mlcls_tf.serving.photos import CLASSES, NAMES, PIXELS, lines
from tfrecords_tools.base.errors import UserError
from tfrecords_tools.images import decoding
from tfrecords_tools.sources import listing

JOB = ("--output=tags.jsonl", "photos")
# Runs `predict` without TensorFlow. Its tagger scores a file by its size, and kills the process at
# the photo that KILL_AT names.
WITHOUT_TENSORFLOW = """
import os, signal, sys, types
from mlcls_tf import predict
from mlcls_tf.runtime import quiet
from mlcls_tf.serving import ledger

class Tagger:
    classes = ["cat"]
    def __init__(self, *_):
        print("loaded", flush=True)
    def predict_many(self, photos):
        for photo in photos:
            if photo == os.environ["KILL_AT"]:
                os.kill(os.getpid(), signal.SIGKILL)
            print(photo, flush=True)
            yield types.SimpleNamespace(labels=[], scores={"cat": os.path.getsize(photo) / 1e6})

sys.modules["tensorflow"] = None
sys.modules["mlcls_tf.serving.tagger"] = types.SimpleNamespace(Tagger=Tagger)
ledger.COMMIT_SECONDS = 0
predict.run()
"""


@pytest.fixture
def tagged(run, monkeypatch):
    """Runs `predict`, and gives the photos that went to the network."""
    seen, real = [], Tagger.predict_many

    def spy(self, photos):
        return real(self, (seen.append(each) or each for each in photos))

    def once(*argv, status=0):
        seen.clear()
        assert run(*argv) == status
        return list(seen)

    monkeypatch.setattr(Tagger, "predict_many", spy)
    return once


def stored_rows():
    database = sqlite3.connect(".tags.jsonl.resume")
    (count,) = database.execute("SELECT count(*) FROM rows").fetchone()
    database.close()
    return count


def test_a_second_run_tags_only_what_is_new_or_changed(tagged):
    assert tagged(*JOB) == NAMES
    first = Path("tags.jsonl").read_bytes()
    assert tagged(*JOB) == []
    assert Path("tags.jsonl").read_bytes() == first

    x, _, z = (line["scores"] for line in lines("tags.jsonl"))
    shutil.copy(NAMES[2], "photos/a/new.png")
    shutil.copy(NAMES[0], NAMES[1])
    Path(NAMES[0]).unlink()
    assert tagged(*JOB) == ["photos/a/new.png", NAMES[1]]
    found = {line["image"]: line["scores"] for line in lines("tags.jsonl")}
    assert list(found) == ["photos/a/new.png", *NAMES[1:]]
    assert list(found.values()) == [pytest.approx(each, abs=1e-5) for each in (z, x, z)]
    assert stored_rows() == 3


def test_a_path_is_the_same_photo_whether_relative_or_absolute(tagged):
    tagged(*JOB)
    assert tagged("--output=tags.jsonl", str(Path("photos").absolute()), "photos") == []
    assert [line["image"] for line in lines("tags.jsonl")] == list(map(os.path.abspath, NAMES))


def test_rows_stay_saved_when_other_photos_are_named(tagged, capsys):
    tagged(*JOB)
    tagged("--output=tags.jsonl", NAMES[0])
    assert "2 images of earlier runs were not named" in capsys.readouterr().err
    assert tagged(*JOB) == []


def test_an_unplugged_drive_is_named_and_loses_no_row(tagged, capsys):
    Path("archive").mkdir()
    Path("archive/drive").symlink_to(Path("photos").absolute())
    shutil.copy(NAMES[2], "archive/own.png")
    job = "--output=tags.jsonl", "archive"
    assert len(tagged(*job)) == 4
    Path("photos").rename("away")
    tagged(*job, status=1)
    assert "Not searched: archive/drive: this link leads nowhere" in capsys.readouterr().err
    Path("away").rename("photos")
    assert tagged(*job) == []


def test_another_photo_of_the_same_size_and_date_is_noticed(tagged):
    for at, name in enumerate(["a.bmp", "b.bmp"]):
        Image.fromarray(PIXELS[at]).save(name)
        os.utime(name, (0, 0))
    Path("link.bmp").symlink_to("a.bmp")
    job = "--output=tags.csv", "a.bmp", "link.bmp"
    tagged(*job)
    Path("link.bmp").unlink()
    Path("link.bmp").symlink_to("b.bmp")
    assert tagged(*job) == ["link.bmp"]
    Path("a.bmp").write_bytes(Path("b.bmp").read_bytes())
    os.utime("a.bmp", (0, 0))
    assert tagged(*job) == ["a.bmp"]


def test_rows_belong_to_one_model_and_operating_point(tagged, tiny_model):
    tagged(*JOB)
    shutil.copytree(tiny_model(), "copy")
    assert tagged("--model_dir=copy", *JOB) == []
    with pytest.raises(UserError, match="--top_k=6"):
        tagged("--top_k=6", *JOB)
    assert tagged(*JOB) == []
    assert tagged("--top_k=2", *JOB) == NAMES
    assert [len(line["labels"]) for line in lines("tags.jsonl")] == [2, 2, 2]
    weights = Path("copy/model/weights.safetensors")
    weights.write_bytes(weights.read_bytes()[:-1] + b"?")
    assert tagged("--top_k=2", "--model_dir=copy", *JOB) == NAMES


def test_a_change_to_preprocessing_raises_the_version_of_the_ledger_too():
    assert (preprocessing.VERSION, ledger.VERSION) == (1, 2)


def test_a_damaged_photo_is_remembered_and_an_unreadable_one_tried_again(tagged, capsys):
    def read_image(path, real=decoding.read_image):
        if path == Path(NAMES[1]):
            raise UserError("the file cannot be read (Input/output error)")
        return real(path)

    Path("photos/cut.png").write_bytes(Path(NAMES[0]).read_bytes()[:200])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(decoding, "read_image", read_image)
        tagged(*JOB, status=1)
    assert tagged(*JOB, status=1) == [NAMES[1]]
    capsys.readouterr()
    assert tagged(*JOB, "gone.jpg", status=1) == []
    said = capsys.readouterr().err
    assert "photos/cut.png: the image is damaged" in said and "gone.jpg: there is no" in said


def test_a_killed_run_resumes_and_a_finished_one_loads_nothing(run, tiny_model):
    def start(kill_at=""):
        root = str(Path(__file__).parents[3])
        done = subprocess.run(
            [sys.executable, "-c", WITHOUT_TENSORFLOW, f"--model_dir={tiny_model()}", *JOB],
            env=os.environ | {"KILL_AT": kill_at, "PYTHONPATH": root},
            capture_output=True,
            text=True,
        )
        return done.returncode, done.stdout.split()

    assert start(NAMES[2]) == (-signal.SIGKILL, ["loaded", *NAMES[:2]])
    assert not Path("tags.jsonl").exists()
    assert start() == (0, ["loaded", NAMES[2]])
    assert start() == (0, [])
    found = [(line["image"], line["scores"]["cat"]) for line in lines("tags.jsonl")]
    assert found == [(name, Path(name).stat().st_size / 1e6) for name in NAMES]
    assert not list(Path().glob(".partial*"))


def test_refusals_come_before_the_work_and_leave_nothing(run, monkeypatch):
    run(*JOB)
    Path("tags.jsonl").write_text("edited")
    monkeypatch.setattr(Tagger, "predict_many", None)
    before = set(Path().iterdir())
    for flag, message in {
        "--output=tags.jsonl": "has changed since",
        "--output=tags.txt": "parquet",
        "--shard=2/2": "from 0 to N - 1",
        "--shard=1": "I/N",
        "--shard=": "I/N",
        "--files_from=none.txt": "--files_from=none.txt: No such file",
        f"--files_from={NAMES[0]}": "one path on each line",
    }.items():
        with pytest.raises(UserError, match=message):
            run("--output=new.csv", flag, "photos")
    assert set(Path().iterdir()) == before
    with ledger.opened(Path(".new.csv.resume"), ""), pytest.raises(UserError, match="Another proc"):
        run("--output=new.csv", "photos")


@pytest.mark.parametrize("damage", [lambda data: b"?" * 999, lambda data: data[:5000]])
def test_a_damaged_ledger_is_started_again(tagged, damage):
    tagged(*JOB)
    path = Path(".tags.jsonl.resume")
    path.write_bytes(damage(path.read_bytes()))
    assert tagged(*JOB) == NAMES
    assert tagged(*JOB) == []


def test_overlays_are_drawn_for_the_photos_that_lack_them(tagged):
    job = "--top_k=2", *JOB
    tagged(*job)
    assert tagged("--heatmaps=maps", *job) == NAMES
    assert tagged("--heatmaps=maps", *job) == []
    next(Path("maps").glob("z-*.jpg")).unlink()
    assert tagged("--heatmaps=maps", *job) == [NAMES[2]]
    assert len(list(Path("maps").glob("*.jpg"))) == 6
    assert tagged(*job) == []


@pytest.mark.parametrize(
    ("to", "file"),
    [("labelstudio", "tasks.json"), ("cvat", "annotations.xml"), ("xmp", f"{NAMES[0]}.xmp")],
)
def test_other_tools_get_kept_rows_as_they_get_new_ones(tagged, to, file):
    assert tagged(f"--to={to}", "photos") == NAMES
    first = Path(file).read_bytes()
    Path(file).unlink()
    assert tagged(f"--to={to}", "photos") == []
    assert Path(file).read_bytes() == first
    if to == "xmp":
        ours = [item for item in cache_contents.items() if item.name.startswith("tags/")]
        assert {item.obstacle for item in ours} == {cache_contents.IN_USE}


def test_a_list_in_a_file_or_on_standard_input(run, monkeypatch):
    shutil.copy(NAMES[0], "~ é.png")
    text = f"\ufeff{NAMES[2]}\r\n\n~ é.png\nphotos".encode()
    Path("list.txt").write_bytes(text)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text)))
    for source in ("list.txt", "-"):
        assert run(f"--files_from={source}", "--output=tags.jsonl") == 0
        assert [line["image"] for line in lines("tags.jsonl")] == [NAMES[2], "~ é.png", *NAMES[:2]]


def test_shards_divide_the_photos_by_their_names_alone(tmp_path):
    names = [f"{at % 3}/{at}.jpg" for at in range(60)]
    for folder, count in (("here", 40), ("grown/elsewhere", 60)):
        for name in names[:count]:
            (tmp_path / folder / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / folder / name).touch()
        twice = [str(tmp_path / folder), str(tmp_path / folder / names[0])]
        for index in range(4):
            # A new release must not move photos between shards either.
            digests = {n: hashlib.sha256(n.replace("/", "\0").encode()).digest() for n in names}
            wanted = sorted(name for name in names[:count] if digests[name][7] % 4 == index)
            assert list(PhotoList(twice, shard=(index, 4))) == [
                tmp_path / folder / name for name in wanted
            ]


def test_shards_may_be_empty_but_may_not_share_an_output(run):
    for index in range(5):
        assert run(f"--shard={index}/5", f"--output=tags/{index}.parquet", "photos") == 0
    assert sorted(pq.read_table("tags")["image"].to_pylist()) == NAMES
    full = next(at for at in range(5) if pq.read_table(f"tags/{at}.parquet").num_rows)
    with pytest.raises(UserError, match=f"holds the rows of --shard={full}/5"):
        run(f"--shard={(full + 1) % 5}/5", f"--output=tags/{full}.parquet", "photos")


def test_the_three_tables_hold_the_same_numbers(run, monkeypatch):
    monkeypatch.setattr(parquet, "GROUP_ROWS", 2)
    for suffix in ("csv", "jsonl", "parquet"):
        assert run(f"--output=tags.{suffix}", "photos") == 0
    table = pq.read_table("tags.parquet")
    assert table.column_names == ["image", "labels", *CLASSES[:3], "image (class)", "café"]
    cells = list(csv.reader(io.StringIO(Path("tags.csv").read_text(encoding="utf-8"))))[1:]
    for row, line, text in zip(table.to_pylist(), lines("tags.jsonl"), cells, strict=True):
        assert list(row.values()) == [line["image"], line["labels"], *line["scores"].values()]
        assert list(map(float, text[2:])) == list(line["scores"].values())
        assert set(map(len, text[2:])) == {len("0.123456")}


def test_a_listing_is_not_held_in_memory(tmp_path, monkeypatch):
    def is_image(path):
        blocks.append(sys.getallocatedblocks())
        return True

    for at in range(2000):
        (tmp_path / f"{at:04}.jpg").touch()
    monkeypatch.setattr(listing, "is_image", is_image)
    blocks = array.array("q", [sys.getallocatedblocks()])
    photos = PhotoList([str(tmp_path)])
    for at, photo in enumerate(photos):
        assert photo.name == f"{at:04}.jpg" and is_image(photo)
    assert len(photos) == 2000 and max(blocks) - blocks[0] < 1000
