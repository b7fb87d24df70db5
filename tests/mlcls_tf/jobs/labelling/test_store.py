"""labels.csv: what goes in, and that nothing is ever lost from it."""

import shutil
import tempfile
from pathlib import Path

import hypothesis
import numpy as np
import pytest
from hypothesis import strategies

from mlcls_tf.jobs import cleaning
from mlcls_tf.jobs.labelling.finish_steps import steps_of
from mlcls_tf.jobs.labelling.sheet import UNSURE, UNTAGGED
from mlcls_tf.jobs.labelling.store import Change
from tests.mlcls_tf.jobs.labelling.support import saved, session_of, write_photos
from tfrecords_tools.base import files
from tfrecords_tools.base.errors import UserError
from tfrecords_tools.conversion.job import ensure_records
from tfrecords_tools.reading import Records
from tfrecords_tools.records.states import ABSENT, PRESENT, UNKNOWN
from tfrecords_tools.sources.options import SourceOptions

TAGS = "red,green"


def say(store, name, **marks):
    return store.answer([Change(f"train/{name}", tag, UNKNOWN, now) for tag, now in marks.items()])


def as_training_reads(model):
    records = Records(ensure_records(SourceOptions(source=str(model / "labels.csv"))))
    found = {}
    for split in records.splits:
        examples = records.examples(split)
        for name, states in zip(examples.ids, examples.states.tolist(), strict=True):
            found[split, Path(name).name] = dict(zip(records.classes, states, strict=True))
    return found


def snapshot(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_only_answers_are_stored_and_training_reads_them(photos, model):
    before = snapshot(photos)
    with session_of(photos, model, classes=TAGS) as session:
        assert (model / "labels.csv").read_text() == "image,split,red,green\n"
        say(session.store, "red0.png", red=PRESENT, green=ABSENT)
        say(session.store, "red3.png", red=UNSURE)
        assert (model / "labels.csv").read_text().splitlines()[1:] == [
            "../photos/red0.png,train,1,0",
            "../photos/red3.png,train,unknown,?",
        ]
    assert as_training_reads(model) == {
        ("train", "red0.png"): {"red": PRESENT, "green": ABSENT},
        ("train", "red3.png"): {"red": UNKNOWN, "green": UNKNOWN},
    }
    assert snapshot(photos) == before


def test_a_second_tab_cannot_overwrite_an_answer_that_it_has_not_seen(photos, model):
    with session_of(photos, model, classes=TAGS) as session:
        assert not say(session.store, "red0.png", red=PRESENT)
        assert not say(session.store, "red0.png", red=PRESENT)
        refused = say(session.store, "red0.png", red=ABSENT, green=ABSENT)
        assert [change.tag for change in refused] == ["red"]
        assert saved(model)["red0.png"] == {"split": "train", "red": "1", "green": "0"}


def test_a_second_process_is_refused_but_training_is_not(photos, model):
    with session_of(photos, model, classes=TAGS):
        with pytest.raises(UserError, match="Another label command"), session_of(photos, model):
            pass
        with files.locked(model):
            pass


def test_an_answer_that_cannot_be_written_is_not_kept(photos, model, monkeypatch):
    with session_of(photos, model, classes=TAGS) as session:
        say(session.store, "red0.png", red=PRESENT)
        with monkeypatch.context() as patch, pytest.raises(UserError, match="disk is full"):
            patch.setattr("os.fsync", no_space)
            say(session.store, "red3.png", red=PRESENT)
        say(session.store, "red6.png", red=PRESENT)
    assert list(saved(model)) == ["red0.png", "red6.png"]


def no_space(_):
    raise OSError(28, "No space left on device")


def test_a_spreadsheets_edits_are_kept(photos, model):
    with session_of(photos, model, classes=TAGS):
        pass
    (model / "labels.csv").write_bytes(
        "\ufeffimage;split;note;red;vert;new\r\n"
        "../photos/red3.png;train;très flou;TRUE;;\r\n"
        "..\\photos\\green1.png;Test;;0;1.0;\r\n"
        "../gone/old.png;;;1;0;\r\n;;;;;\r\n".encode()
    )
    with session_of(photos, model, classes=TAGS) as session:
        say(session.store, "red0.png", red=PRESENT)
        marks = session.store.marks(session.store.sheet)
        assert (marks[session.store.photos.ids.index("green1.png")] == UNSURE).all()
    assert {name: list(row.values()) for name, row in saved(model).items()} == {
        "green1.png": ["test", "0", "1", "?", ""],
        "red0.png": ["train", "1", "?", "?", ""],
        "red3.png": ["train", "1", "?", "?", "très flou"],
        "old.png": ["train", "1", "0", "?", ""],
    }
    assert list(saved(model)["old.png"]) == ["split", "red", "vert", "new", "note"]


def test_a_stale_copy_saved_while_the_page_is_open_loses_neither_side(photos, model):
    with session_of(photos, model, classes=TAGS) as session:
        say(session.store, "red0.png", red=PRESENT)
        (model / "labels.csv").write_text("image,red,green\n../photos/green1.png,0,1\n")
        say(session.store, "red3.png", red=PRESENT)
    assert list(saved(model)) == ["green1.png", "red0.png", "red3.png"]


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("a.png,1,0\nb.png,maybe,0\n", "line 3: 'maybe' under 'red'"),
        ("a.png,1,0\na.png,0,0\n", "line 3: 'a.png' has another row"),
        ("a.png,1,0\n,0,0\n", "line 3: it needs an image"),
    ],
)
def test_an_unclear_edit_is_named_and_left_alone(photos, model, rows, cause):
    model.mkdir()
    (model / "labels.csv").write_text("image,red,green\n" + rows)
    with pytest.raises(UserError, match=cause), session_of(photos, model, classes=TAGS):
        pass
    assert (model / "labels.csv").read_text() == "image,red,green\n" + rows


def test_a_labelled_source_brings_its_labels_and_keeps_its_test_split_apart(photos, model):
    table = photos / "tags.csv"
    table.write_text(
        "image,split,group,labels\nred0.png,train,1,red\ngreen1.png,val,0,red\n"
        "red3.png,test,,red\ngreen4.png,test,,green\nblue2.png,val,,?\n"
    )
    with session_of(table, model, classes=None) as session:
        assert session.store.photos.ids == ["red0.png", "green1.png", "blue2.png"]
        assert session.store.answer([Change("test/red3.png", "red", PRESENT, ABSENT)])
        session.store.answer([Change("val/green1.png", "red", PRESENT, ABSENT)])
    with session_of(table, model):  # The correction outlasts the source's label.
        assert as_training_reads(model) == {
            ("train", "red0.png"): {"green": ABSENT, "red": PRESENT},
            ("val", "green1.png"): {"green": ABSENT, "red": ABSENT},
            ("test", "red3.png"): {"green": ABSENT, "red": PRESENT},
            ("test", "green4.png"): {"green": PRESENT, "red": ABSENT},
        }


def test_a_tag_that_the_source_did_not_give_is_nobodys_answer(photos, model):
    table = photos / "tags.csv"
    table.write_text("image,labels\nred0.png,red\ngreen1.png,green\nred3.png,red\n")
    with session_of(table, model) as session:
        assert not session.store.answer([Change("train/red0.png", "green", UNTAGGED, ABSENT)])
    table.write_text("image,labels\nred0.png,red;green\ngreen1.png,green\nred3.png,red;green\n")
    with session_of(table, model):
        assert (model / "labels.csv").read_text().splitlines() == [
            "image,split,green,red",
            "../photos/red0.png,train,0,1",
            "../photos/green1.png,train,1,untagged",
            "../photos/red3.png,train,1,1",
        ]
    records = Records(ensure_records(SourceOptions(source=str(model / "labels.csv"))))
    examples = records.examples("train")
    assert examples.states.tolist() == [[0, 1], [1, 0], [1, 1]] and not records.explicit_absence
    assert np.argwhere(records.ruled_out(examples)).tolist() == [[0, 0]]


def test_renamed_and_merged_tags_stay_so_when_the_same_command_runs_again(photos, model):
    with session_of(photos, model, classes="red,crimson,green") as session:
        store = session.store
        say(store, "red0.png", red=ABSENT, crimson=PRESENT, green=ABSENT)
        say(store, "green1.png", crimson=ABSENT, green=PRESENT)
        before = (model / "labels.csv").read_bytes()
        with pytest.raises(UserError, match="Merge the two"):
            store.rename_tag("crimson", "RED")
        assert store.rename_tag("crimson", "RED", merge=True) == "red"
        store.rename_tag("green", "lime")
        store.add_tag(" dark  blue ")
        say(store, "green4.png", green=PRESENT)  # From a tab that has not heard of the new name.
        assert (model / "labelling" / "before-merge-1.csv").read_bytes() == before
    with session_of(photos, model, classes="red,crimson,green,pink"):
        assert (model / "labels.csv").read_text().splitlines() == [
            "image,split,red,lime,dark blue,pink",
            "../photos/green1.png,train,0,1,?,?",
            "../photos/green4.png,train,?,1,?,?",
            "../photos/red0.png,train,1,0,?,?",
        ]


def test_labels_follow_photos_that_are_moved_and_need_no_classes_again(photos, model, tmp_path):
    with session_of(photos, model, classes=TAGS) as session:
        say(session.store, "red0.png", red=PRESENT)
    with session_of(photos.rename(tmp_path / "moved"), model):
        assert (model / "labels.csv").read_text().splitlines()[1:] == [
            "../moved/red0.png,train,1,?"
        ]


def test_finish_goes_on_without_a_deleted_photo_but_not_without_most(photos, model):
    def source_of_finish():
        step = steps_of(session.store, session.coach.encoded, model / "cache")[0]
        return step.flags[0].removeprefix("--source="), step.warning

    with session_of(photos, model, classes=TAGS) as session:
        for name in ("red0.png", "red3.png", "red6.png"):
            say(session.store, name, red=PRESENT)
        (photos / "green1.png").unlink()
        assert source_of_finish() == (str(model / "labels.csv"), "")
        (photos / "red3.png").unlink()
        source, warning = source_of_finish()
        assert "1 labelled photo could not be found: ../photos/red3.png." in warning
        examples = Records(ensure_records(SourceOptions(source=source))).examples("train")
        assert examples.ids == ["../photos/red0.png", "../photos/red6.png"]
        (photos / "red6.png").unlink()
        with pytest.raises(UserError, match="most of them"):
            source_of_finish()
    assert list(saved(model)) == ["red0.png", "red3.png", "red6.png"]


def test_an_archives_photos_get_files_that_training_can_read(photos, model, tmp_path):
    archive = shutil.make_archive(tmp_path / "export", "zip", tmp_path, "photos")
    for name in ("red0.png", "red3.png"):
        with session_of(archive, model, classes=TAGS) as session:
            say(session.store, name, red=PRESENT)
    assert set(as_training_reads(model)) == {("train", "red0.png"), ("train", "red3.png")}


def test_clean_leaves_the_labels_even_inside_the_cache(photos, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    models = [files.user_cache() / kind / "model" for kind in ("..", "records", "features")]
    for model in models:
        with session_of(photos, model, classes=TAGS) as session:
            say(session.store, "red0.png", red=PRESENT)
    before = list(map(snapshot, models))
    made = ensure_records(SourceOptions(None, str(models[0] / "labels.csv"), str(tmp_path / "r")))
    records = shutil.copytree(made, files.user_cache() / "records" / "labels.csv-01234567")
    cleaning.free(["all"])
    assert not records.exists() and list(map(snapshot, models)) == before


def test_a_model_folder_inside_the_source_is_not_read_as_part_of_it(photos):
    for _ in range(2):
        with session_of(photos, photos / "model", classes=TAGS) as session:
            say(session.store, "red0.png", red=PRESENT)
    assert (
        Records(ensure_records(SourceOptions(source=str(photos), classes=TAGS))).format == "photos"
    )


def test_the_users_own_files_are_never_the_store(photos, model):
    model.mkdir()
    (model / "labels.csv").write_text("image,red\n../photos/red0.png,1\n")
    for source, folder, cause in [
        (photos, photos, "into the source"),
        (model / "labels.csv", model, "into the source"),
        (model / "labels.csv", photos, "not labels or a model"),
    ]:
        with pytest.raises(UserError, match=cause), session_of(source, folder, classes=TAGS):
            pass
    assert [path.name for path in model.iterdir()] == ["labels.csv"]


NAMES = ["image", "split", "group", "labels", "id", "=1+1", "a,b", 'say "hi"', "a;b", "猫", "a.jpg"]
ANSWERS = strategies.tuples(
    strategies.sampled_from(["red0.png", "green1.png"]),
    strategies.integers(0, 9),
    strategies.sampled_from([ABSENT, PRESENT, UNKNOWN, UNSURE, UNTAGGED]),
)


@hypothesis.given(
    strategies.lists(strategies.sampled_from(NAMES) | strategies.text(max_size=5), max_size=4),
    strategies.lists(ANSWERS, max_size=8),
)
def test_whatever_is_accepted_reads_back(names, answers):
    with tempfile.TemporaryDirectory() as folder:
        photos, model = write_photos(Path(folder, "photos"), 2), Path(folder, "model")
        with session_of(photos, model, classes="red") as session:
            tags = ["red"]
            for name in names:
                try:
                    tags.append(session.store.add_tag(name))
                except UserError:
                    assert name not in ("=1+1", "a,b", "猫") or name in tags
            expected = np.full((2, len(tags)), UNKNOWN)
            for name, number, mark in answers:
                cell = int(name == "red0.png"), number % len(tags)
                session.store.answer([Change(f"train/{name}", tags[cell[1]], expected[cell], mark)])
                expected[cell] = mark
        with session_of(photos, model) as session:
            assert session.store.sheet.classes == tuple(tags)
            assert session.store.sheet.marks.tolist() == expected.tolist()
