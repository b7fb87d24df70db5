import csv
import io
import json
import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import mlcls_tf
from mlcls_tf.model.folder import StoredModel
from mlcls_tf.runtime import arrays
from tests.mlcls_tf.serving.photos import CLASSES, NAMES, PIXELS, lines
from tfrecords_tools.base.errors import UserError
from tfrecords_tools.sources.keywords import keywords_of
from tfrecords_tools.sources.xml_files import read_xml


@pytest.fixture(scope="module")
def scores(tiny_model):
    """From the Keras model's logits, and the calibration that the fixture stored."""
    logits = StoredModel.open(tiny_model()).load()(np.float32(PIXELS))
    calibrated = logits["logits"].numpy() * np.linspace(0.8, 1.2, 5) + np.linspace(1, 2, 5)
    return 1 / (1 + np.exp(-calibrated))


def test_csv_in_a_file_and_on_standard_output(run, scores, capsys):
    assert run("--output=tags.csv", "photos") == 0
    assert run("photos", NAMES[0]) == 0
    text = Path("tags.csv").read_text(encoding="utf-8")
    assert capsys.readouterr().out == text
    header, *rows = csv.reader(io.StringIO(text))
    assert header == ["image", "labels", "<b>", "'=1+1", "a/b", "image (class)", "café"]
    assert [row[0] for row in rows] == NAMES
    np.testing.assert_allclose(np.float64([row[2:] for row in rows]), scores, atol=1e-5)
    for row, wanted in zip(rows, scores >= [0.01, 0.3, 0.5, 0.6, 0.999], strict=True):
        assert set(row[1].lstrip("'").split(";")) == set(np.compress(wanted, CLASSES))


@pytest.mark.parametrize("flag", ["--top_k=2", "--threshold=0.5", "--min_precision=0.6"])
def test_jsonl_at_each_operating_point(run, scores, flag):
    assert run("--output=tags.jsonl", flag, "photos") == 0
    for line, name, row in zip(lines("tags.jsonl"), NAMES, scores, strict=True):
        # The validation logits -2 and -4 lie on either side of the cut for a precision of 0.6.
        sides = np.outer([-2, -4], np.linspace(0.8, 1.2, 5)) + np.linspace(1, 2, 5)
        cuts = {
            "--top_k=2": np.sort(row)[-2],
            "--threshold=0.5": 0.5,
            "--min_precision=0.6": np.mean(1 / (1 + np.exp(-sides)), axis=0),
        }
        assert line["image"] == name
        assert line["labels"] == [CLASSES[i] for i in np.argsort(-row) if (row >= cuts[flag])[i]]
        assert line["scores"] == pytest.approx(dict(zip(CLASSES, row, strict=True)), abs=1e-5)


@pytest.mark.parametrize(
    "flags", [["--top_k=6"], ["--threshold=50"], ["--top_k=1", "--threshold=1"]]
)
def test_impossible_operating_points_are_refused(run, flags):
    with pytest.raises(UserError, match=flags[0].split("=")[0]):
        run(*flags, "photos")


def test_bad_and_skipped_files_are_named_and_the_rest_tagged(run, scores, capsys):
    Path("photos/a/empty.jpg").touch()
    Path("photos/b/cut.png").write_bytes(Path(NAMES[0]).read_bytes()[:200])
    Path("photos/notes.txt").touch()
    assert run("--output=tags.jsonl", "missing.jpg", "photos") == 1
    errors = capsys.readouterr().err
    for words in ("empty.jpg: the file is empty", "cut.png", "missing.jpg", "notes.txt", "3 of 6"):
        assert words in errors
    found = lines("tags.jsonl")
    assert [line["image"] for line in found] == NAMES
    np.testing.assert_allclose([list(line["scores"].values()) for line in found], scores, atol=1e-5)

    with pytest.raises(UserError, match="No image could be read"):
        run("--output=tags.jsonl", "missing.jpg")
    assert lines("tags.jsonl") == found


def test_heatmaps_keep_namesakes_and_classes_apart(run):
    assert run("--heatmaps=photos/maps", "--threshold=0", "photos") == 0
    pictures = list(Path("photos/maps").rglob("*.jpg"))
    assert len({path.read_bytes() for path in pictures}) == 15
    assert {path.parent for path in pictures} == {Path("photos/maps")}
    assert not any(set("<>=") & set(path.name) for path in pictures)

    assert run("--heatmaps=photos/maps", "--top_k=2", "--output=tags.jsonl", "photos") == 0
    assert len(list(Path("photos/maps").glob("*.jpg"))) == 6
    assert len(lines("tags.jsonl")) == 3
    with pytest.raises(UserError, match="holds other files"):
        run("--heatmaps=photos/a", "photos")


@pytest.mark.parametrize("name", ["labels.csv", "labels.jsonl"])
def test_only_an_earlier_output_is_replaced_unasked(run, name):
    Path(name).write_text("image,labels\nx.jpg,cat\n")
    with pytest.raises(UserError, match="--overwrite"):
        run(f"--output={name}", "photos")
    assert "cat" in Path(name).read_text()
    assert run(f"--output={name}", "--overwrite", "photos") == 0
    assert run(f"--output={name}", NAMES[0]) == 0
    assert NAMES[1] not in Path(name).read_text(encoding="utf-8")


def test_corrected_labels_are_never_replaced(run):
    assert run("--output=tags.csv", "photos") == 0
    corrected = Path("tags.csv").read_bytes().replace(b"x.png,", b"x.png,dog;", 1)
    Path("tags.csv").write_bytes(corrected)
    with pytest.raises(UserError, match="has changed since it was written"):
        run("--output=tags.csv", "photos")
    assert Path("tags.csv").read_bytes() == corrected


def test_an_unreadable_folder_is_named_and_the_rest_tagged(run, monkeypatch, capsys):
    def scandir(path, real=os.scandir):  # Permissions would not stop a test that runs as root.
        if Path(path) == Path("photos/a"):
            raise PermissionError(13, "Permission denied", str(path))
        return real(path)

    monkeypatch.setattr(os, "scandir", scandir)
    assert run("--output=tags.jsonl", "photos") == 1
    assert "Not searched: photos/a: Permission denied." in capsys.readouterr().err
    assert [line["image"] for line in lines("tags.jsonl")] == NAMES[1:]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
def test_a_name_that_is_not_utf8(run, monkeypatch):
    name = os.fsdecode(b"caf\xe9.png")
    shutil.copy(NAMES[0], name)
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True))
    for flags in ([], ["--output=tags.csv", "--heatmaps=maps"], ["--output=tags.jsonl"]):
        assert run(*flags, name) == 0
    assert sys.stdout.buffer.getvalue() == Path("tags.csv").read_bytes()
    assert Path("tags.csv").read_text(encoding="utf-8").splitlines()[1].startswith(r"caf\xe9.png,")
    assert lines("tags.jsonl")[0]["image"] == name


def test_no_progress_bar_is_drawn_into_rows_on_a_terminal(run, monkeypatch, capsys):
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    for flags, has_bar in [([], False), (["--output=tags.csv"], True)]:
        run(*flags, "photos")
        assert ("%|" in capsys.readouterr().err) == has_bar


def test_the_scratch_files_of_a_killed_run_are_cleared(run):
    flags = "--output=tags.csv", "--heatmaps=maps", "photos"
    assert run(*flags) == 0
    overlay = next(Path("maps").glob("*.jpg"))
    Path(".partial-99999999-tags.csv").touch()
    overlay.rename(overlay.with_name(f".partial-99999999-{overlay.name}"))
    assert run(*flags) == 0
    assert not list(Path().rglob(".partial*"))


def test_mistakes_in_the_arguments(run):
    with pytest.raises(UserError, match=r"ends in \.csv or \.jsonl"):
        run(f"--output={NAMES[0]}", "--overwrite", "photos")
    with pytest.raises(UserError, match="Name some images"):
        run()
    Path("nothing").mkdir()
    with pytest.raises(UserError, match="no images in nothing"):
        run("nothing")


def test_a_mistake_gives_one_line(tmp_path):
    command = [sys.executable, "-m", "mlcls_tf.predict", f"--model_dir={tmp_path}", "x.jpg"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[3])
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.startswith(f"Error: {tmp_path} holds no trained model.")
    assert done.stderr.count("\n") == 1


def test_python_takes_paths_bytes_pictures_and_arrays(tiny_model, scores, tmp_path):
    tagger, path = mlcls_tf.load(str(tiny_model()), top_k=1), tmp_path / "x.png"
    Image.fromarray(PIXELS[0]).save(path)
    for photo in (path, str(path), path.read_bytes(), Image.fromarray(PIXELS[0]), PIXELS[0]):
        found = tagger.predict(photo)
        np.testing.assert_allclose(list(found.scores.values()), scores[0], atol=1e-5)
        assert found.labels == [CLASSES[scores[0].argmax()]]
        assert found.maps["a/b"].shape == (4, 4)
        assert {k: v.size for k, v in found.overlays().items()} == {found.labels[0]: (32, 32)}
    for wrong in (PIXELS[0] / 255, PIXELS, PIXELS[0, :0]):
        with pytest.raises(mlcls_tf.UserError, match="uint8"):
            tagger.predict(wrong)
    with pytest.raises(mlcls_tf.UserError, match="use predict"):
        list(tagger.predict_many(str(path)))


def test_many_images_keep_their_order_around_failures(tagger_at, scores):
    broken = {0, 9, *range(16, 24), 102}
    photos = (b"" if index in broken else PIXELS[index % 3] for index in range(103))
    results = list(tagger_at().predict_many(photos))
    assert {i for i, found in enumerate(results) if isinstance(found, UserError)} == broken
    for index in set(range(103)) - broken:
        assert list(results[index].scores.values()) == pytest.approx(scores[index % 3], abs=1e-5)


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_damaged_model_folders_are_refused(tiny_model, tmp_path):
    folder = shutil.copytree(tiny_model(), tmp_path / "copy")
    weights, description = folder / "model" / "weights.safetensors", folder / "model" / "model.json"
    weights.write_bytes(weights.read_bytes()[:-5000])
    with pytest.raises(UserError, match=r"weights\.safetensors is damaged"):
        mlcls_tf.load(folder)

    weights.write_bytes(pickle.dumps(Trap(tmp_path / "ran")))
    with pytest.raises(UserError, match=r"weights\.safetensors is damaged"):
        mlcls_tf.load(folder)
    assert not (tmp_path / "ran").exists()

    arrays.save_weights(weights, {"other": np.zeros(3)})
    with pytest.raises(UserError, match="not those of"):
        mlcls_tf.load(folder)

    description.write_text(json.dumps(json.loads(description.read_text()) | {"format_version": 99}))
    with pytest.raises(UserError, match=r"version 99.*Upgrade"):
        mlcls_tf.load(folder)


def test_other_tools_get_the_labels_of_the_table(run, capsys):
    Path("photos/z.xmp").write_text("<cut")
    assert run("--to=xmp", "--output=tags.jsonl", "photos") == 1
    said = capsys.readouterr()
    assert "Not tagged: photos/z.xmp" in said.err and "Skipped" not in said.err
    labels = lines("tags.jsonl")[0]["labels"]
    assert labels and list(keywords_of(Path(NAMES[0]), Path(f"{NAMES[0]}.xmp"))) == labels

    assert run("--to=labelstudio", "photos") == run("--to=cvat", "--output=c.xml", "photos") == 0
    (result,) = json.loads(Path("tasks.json").read_text())[0]["predictions"][0]["result"]
    assert result["value"]["choices"] == labels
    assert read_xml(Path("c.xml")).xpath("image[@name='a/x.png']/tag/@label") == labels
    assert not capsys.readouterr().out
