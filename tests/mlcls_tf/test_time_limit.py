"""`train --time_limit` from end to end. Its limits are so long or short that no time matters."""

import csv
import json

import numpy as np
import pytest
from PIL import Image

import mlcls_tf
from mlcls_tf.jobs import training
from mlcls_tf.jobs.bench import Bench
from mlcls_tf.model.folder import StoredModel
from mlcls_tf.runtime import arrays
from mlcls_tf.search import costs, moves
from mlcls_tf.search.trials import Samples
from tfrecords_tools.base.errors import UserError


@pytest.fixture
def flags(tiny_preset, tmp_path, monkeypatch, no_monitor):
    """Those of 100 training and 10 test photos, with no validation split."""
    monkeypatch.setattr("mlcls_tf.serving.saved_model.write", lambda *_: None)
    rng, rows = np.random.default_rng(0), [("image", "labels", "split")]
    for row in range(110):
        pixels, shown = rng.integers(90, 160, (32, 32, 3), np.uint8), rng.random(2) < 0.5
        pixels[:8, :, np.flatnonzero(shown)] = 255
        Image.fromarray(pixels).save(tmp_path / f"{row}.png")
        tags = ";".join(np.array(["red", "green"])[shown])
        rows.append((f"{row}.png", tags, "train" if row < 100 else "test"))
    with (tmp_path / "labels.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    places = {"source": tmp_path / "labels.csv", "model_dir": tmp_path / "model"}
    recipe = {"image_size": 32, "head_epochs": 2, "folds": 2, "missing_labels": "absent"}
    return places | recipe | {"trunk": tiny_preset, "precision": "float32"}


def test_a_search_resumes_and_its_flagfile_gives_the_same_model(
    flags, tmp_path, monkeypatch, capsys
):
    wanted = ("larger images", "the class token", "more weight on rare tags")
    monkeypatch.setattr(moves, "MOVES", [each for each in moves.MOVES if each.name in wanted])
    scores = iter([[0.5] * 9, [0.9] * 9])
    monkeypatch.setattr(Samples, "scores", lambda *_: next(scores))
    model_dir, flags = flags["model_dir"], flags | {"time_limit": 10**6, "positive_weight": 0.0}

    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(training, "learn", lambda *_, **__: 1 / 0)
        patch.setattr(Bench, "probe", without_test(Bench.probe))
        mlcls_tf.fit(**flags)
    monkeypatch.setattr(Bench, "trial", None)
    capsys.readouterr()
    mlcls_tf.fit(**flags)
    printed = capsys.readouterr().out
    assert "90.0  the class token: +40.0" in printed and "Chosen: --context=True" in printed
    trials = json.loads((model_dir / "summary.json").read_bytes())["trials"]
    assert [each["name"] for each in trials[1:]] == ["the best so far", "the class token"]

    validation = json.loads((model_dir / "eval/val/metrics.json").read_bytes())
    assert validation["images"] == 70 and "less 30" in validation["subject"]
    mlcls_tf.fit(flagfile=model_dir / "resolved.flags", model_dir=tmp_path / "again")
    assert "Chosen" not in capsys.readouterr().out
    first, second = (StoredModel.open(each) for each in (model_dir, tmp_path / "again"))
    assert first.head.context and first.decision().to_json() == second.decision().to_json()
    np.testing.assert_equal(
        *(arrays.load_weights(e.model_dir / "model/weights.safetensors") for e in (first, second))
    )
    with pytest.raises(UserError, match="--overwrite"):
        mlcls_tf.fit(**flags | {"time_limit": 10**5})


def without_test(probe):
    """Checks that the images which trials can reach are those of the training split."""

    def guarded(bench, flags):
        examples = bench.samples.plan(bench.most_images).examples
        assert sorted(examples.ids) == sorted(f"{row}.png" for row in range(100))
        return probe(bench, flags)

    return guarded


def test_too_short_a_limit_leaves_nothing_behind(flags, monkeypatch):
    monkeypatch.setattr(Bench, "probe", lambda *_: costs.Timing(tracing=100))
    with pytest.raises(UserError, match=r"least that would do is --time_limit=\d{3}"):
        mlcls_tf.fit(**flags, time_limit=60)
    assert not flags["model_dir"].exists()


def test_tuning_that_runs_late_gives_way_to_the_frozen_trunk(flags, monkeypatch, capsys):
    del flags["folds"]
    timing = costs.Timing(features=1e-3)
    monkeypatch.setattr(moves, "MOVES", [m for m in moves.MOVES if m.name == "tuning every block"])
    monkeypatch.setattr(Bench, "probe", lambda *_: timing)
    monkeypatch.setattr(Bench, "trial", lambda _, f, *a, **k: (timing, [f.get("epochs", 0)] * 9))
    learn = training.learn

    def late(features, plan, recipe, *arguments, deadline, **more):
        if deadline:
            assert recipe.epochs == 20
            raise TimeoutError
        return learn(features, plan, recipe, *arguments, **more)

    monkeypatch.setattr(training, "learn", late)
    mlcls_tf.fit(**flags, time_limit=10**6, eval_split="val")
    assert "the trunk stays frozen" in capsys.readouterr().out
    assert StoredModel.open(flags["model_dir"]).frozen_trunk
    assert "--epochs=0\n" in (flags["model_dir"] / "resolved.flags").read_text()
