import dataclasses
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import average_precision_score

from mlcls_tf import compare
from mlcls_tf.data import near_copies
from mlcls_tf.data.seen import Seen
from mlcls_tf.jobs import comparison
from mlcls_tf.jobs.config import CompareConfig
from mlcls_tf.jobs.training import train
from mlcls_tf.metrics.decision import Decision
from mlcls_tf.model.folder import StoredModel
from mlcls_tf.serving.comparison import dead_leaves
from tfrecords_tools.base.errors import UserError
from tfrecords_tools.conversion.job import records_of_rows
from tfrecords_tools.reading import Records
from tfrecords_tools.sources.options import SourceOptions

V1, V2 = (Path(__file__).parents[1] / name for name in ("format_v1", "format_v2"))


def run(old, new, output, **flags):
    compare.main(CompareConfig(output=str(output), **flags), [str(old), str(new)])
    return json.loads((output / "comparison.json").read_text())


@pytest.fixture(scope="module")
def records(tmp_path_factory):
    """Twelve photos. The last is a near copy of the first, and the even ones show a cat."""
    folder = tmp_path_factory.mktemp("photos")
    pictures = [Image.fromarray(each) for each in dead_leaves(11, 128)]
    rows = []
    for at, picture in enumerate([*pictures, pictures[0].resize((112, 112))]):
        picture.save(folder / f"{at:02}.png")
        rows.append((folder / f"{at:02}.png", ["dog" if at % 2 else "cat", "owl"]))
    return Records(records_of_rows(rows, SourceOptions(records_dir=str(folder / "records"))))


@pytest.fixture
def contest(records, tmp_path):
    """Compares made-up models, whose logit for photo P and their class K is 100 K + P."""
    examples = records.examples("train")

    def model(classes=("cat", "dog"), trained=(), held_out=(), has_signatures=True):
        decisions = {"cnn": Decision.plain(len(classes))}
        stored = dataclasses.replace(
            StoredModel.open(V1), classes=classes, decisions=decisions, output="cnn"
        )
        seen = examples.subset(trained)
        seen = Seen().plus(seen, near_copies.signatures(seen, tmp_path)) if trained else Seen()
        vars(stored)["history"] = {
            **(seen if has_signatures else Seen(seen.digests)).to_arrays(),
            "fitted": np.array(examples.subset(held_out).digests, "S"),
            "cnn": score(stored, examples, np.array(held_out, int)) + 0.5,
            "states": np.zeros((len(held_out), len(classes)), np.int8),
        }
        return stored

    def score(stored, _, rows):
        return rows[:, None] + 100.0 * np.arange(len(stored.classes))

    def between(old, new, computes=True):
        data = records, examples, tmp_path, score if computes else None
        return comparison.contest(model(**old), model(**new), *data)

    return between


@pytest.mark.parametrize("has_signatures", [True, False])
def test_trained_photos_and_their_near_copies_are_left_out(contest, has_signatures):
    found = contest({"trained": [0, 1], "has_signatures": has_signatures}, {"trained": [2]})
    assert found.old.logits[:, 0].tolist() == list(range(3, 11))


def test_a_growing_set_is_compared_on_out_of_fold_scores(contest):
    old = {"trained": [1, 2, 3], "held_out": [3, 1, 2]}
    new = {"trained": range(1, 6), "held_out": range(1, 6)}
    assert contest(old, new, computes=False).old.logits[:, 0].tolist() == [1.5, 2.5, 3.5]
    found = contest(old, new)
    assert found.old.logits[:7, 0].tolist() == [0, 1.5, 2.5, 3.5, 4, 5, 6]
    assert found.new.logits[:7, 0].tolist() == [0, 1.5, 2.5, 3.5, 4.5, 5.5, 6]
    assert found.families[0] == found.families[11] and len(set(found.families)) == 11
    # The labels are the source's, although the models stored others.
    assert found.states[:3].tolist() == [[1, 0], [0, 1], [1, 0]]


def test_folds_that_may_have_parted_near_copies_do_not_count_for_them(contest):
    old = {"trained": range(12), "held_out": range(12), "has_signatures": False}
    assert contest(old, {}).new.logits[:, 0].tolist() == list(range(1, 11))


def test_classes_are_matched_by_name(contest):
    found = contest({"classes": ("fox", "Dog ", "CAT", "owl")}, {"classes": ("cat", "fox", "dog")})
    assert found.classes == ["cat", "dog"]
    assert found.old.logits[0].tolist() == [200, 100] and found.new.logits[0].tolist() == [0, 200]
    with pytest.raises(UserError, match="No class is in both"):
        contest({"classes": ("cat",)}, {"classes": ("dog",)})


def test_without_a_fair_photo_there_are_too_few(contest):
    found = contest({"trained": range(12)}, {})
    assert comparison.paired_report.verdict_line(found.judge()).startswith("Too few photos")


def test_models_of_earlier_formats(tmp_path):
    found = run(V1, V2 / "keras_hub", tmp_path, records_dir=str(V1 / "records"))
    assert (found["images"], found["verdict"]) == (6 + 4, "too_few")
    (tmp_path / "flips.csv").write_text("My notes")
    with pytest.raises(UserError, match="has changed"):
        run(V1, V1, tmp_path)
    with pytest.raises(UserError, match="Pass --source"):
        run(V1, V1, tmp_path / "other")
    with pytest.raises(UserError, match="two model folders"):
        compare.main(CompareConfig(), [str(V1)])


@pytest.mark.usefixtures("no_monitor")
def test_a_retraining_ends_with_the_verdict(tiny_run, tmp_path, capsys, monkeypatch):
    folder = shutil.copytree(tiny_run.model_dir, tmp_path / "model")
    config = dataclasses.replace(tiny_run, model_dir=str(folder), epochs=3)
    with monkeypatch.context() as patch:
        patch.setattr(comparison, "Scorer", None)  # The stored scores must do.
        train(config)
        line = capsys.readouterr().out.splitlines()[-1]
        stored = run(folder / "previous", folder, tmp_path / "stored")
    assert line.startswith(capsys.readouterr().out.splitlines()[-1])
    assert "on 48 photos held out from both" in line

    new, records = StoredModel.open(folder), Records(config.records_dir)
    logits = [new.history["cnn"], np.load(folder / "eval/test/logits.npz")["logits"]]
    expected = average_precision_score(records.examples("val+test").states, np.vstack(logits))
    assert stored["overall"]["ap"]["new"] == pytest.approx(expected)

    shutil.rmtree(folder / "previous/eval")
    computed = run(folder / "previous", folder, tmp_path / "computed")
    assert computed["overall"]["ap"] == pytest.approx(stored["overall"]["ap"], abs=0.01)

    (folder / "previous/model/history.npz").write_bytes(b"cut")
    assert train(config)["images"] == 24
    assert "Not compared with the previous model" in capsys.readouterr().out.splitlines()[-1]
