"""A job that is stopped anywhere ends as one that was left alone."""

import dataclasses
import json
import signal
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from mlcls_tf.encoders import cache as feature_cache
from mlcls_tf.jobs.training import train
from mlcls_tf.runtime import arrays
from mlcls_tf.training.checkpoints import Checkpoints
from mlcls_tf.training.optimizers import Optimization

pytestmark = pytest.mark.usefixtures("no_monitor")


class Killed(BaseException):
    """Stands for SIGKILL."""


def kill_in(config, owner, name, when):
    """Trains until `owner.name` is called with arguments for which `when` holds."""
    original = getattr(owner, name)

    def dying(*arguments):
        if when(*arguments):
            raise Killed
        return original(*arguments)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(Killed):
        patch.setattr(owner, name, dying)
        train(config)


def kill_at_step(config, stage, step):
    kill_in(
        config,
        Checkpoints,
        "save",
        lambda self, _, position: (self.folder.name, position.step) == (stage, step),
    )


def signal_after_steps(config, number, steps):
    """Trains with no checkpoint due, and returns the exit status that the signal leads to."""
    original, calls = Optimization.rate_at, []

    def rate_at(*arguments):
        calls.append(None)
        if len(calls) == steps:
            signal.raise_signal(number)
        return original(*arguments)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as stop:
        patch.setattr(Optimization, "rate_at", rate_at)
        train(dataclasses.replace(config, checkpoint_seconds=10_000))
    return stop.value.code


def elsewhere(config, folder):
    return dataclasses.replace(config, model_dir=str(folder / "m"), cache_dir=str(folder / "c"))


def test_all_stages_resume(warm_config, tmp_path, start_train, read_scores, capsys):
    config = dataclasses.replace(
        warm_config, head_epochs=2, epochs=2, annotator_epochs=2, annotator_width=8, fusion="always"
    )
    assert config.dropout and config.flips and config.min_crop < 1
    alone, model_dir = elsewhere(config, tmp_path / "alone"), Path(config.model_dir)
    train(alone)
    # With --overwrite throughout, which must not turn a resumption into a new start.
    config = dataclasses.replace(config, overwrite=True)

    cache = Path(config.cache_dir)
    kill_in(config, feature_cache, "_write", lambda *_: len(list(cache.rglob("*.0"))) == 20)
    process = start_train(config)
    process.run_until(model_dir, "checkpoints/head/*-00000000[2-9].npz")
    process.kill()
    assert process.result()[0] == -signal.SIGKILL
    kill_at_step(config, "network", 8)
    (model_dir / "checkpoints/network/.partial-1-cut.npz").write_bytes(b"PK")
    capsys.readouterr()
    kill_at_step(config, "annotator", 4)
    assert "Resuming training the network at step 7 of 10." in capsys.readouterr().out
    kill_in(config, tf.saved_model, "save", lambda *_: True)
    assert "Resuming training the annotator at step 3 of 10." in capsys.readouterr().out
    assert not (model_dir / "summary.json").exists()
    (model_dir / ".partial-1-saved_model/variables").mkdir(parents=True)
    train(config)

    assert "Resuming" not in capsys.readouterr().out
    expected, found = read_scores(alone.model_dir), read_scores(model_dir)
    assert found[0] == expected[0]
    np.testing.assert_allclose(found[1], expected[1], atol=1e-3)
    # Calibration flattens a weak model's scores, so the weights are the sharper test.
    ours, theirs = (
        arrays.load_weights(Path(each) / "model/weights.safetensors")
        for each in (model_dir, alone.model_dir)
    )
    for name in theirs:
        np.testing.assert_allclose(ours[name], theirs[name], atol=1e-4, err_msg=name)
    assert (model_dir / "saved_model/saved_model.pb").is_file()
    assert not list(tmp_path.rglob(".partial-*"))


def test_folds_resume_and_signals_save_first(
    warm_config, tiny_preset, tmp_path, read_scores, capsys
):
    config = dataclasses.replace(
        warm_config, init_from=None, trunk=str(tiny_preset), train_split="train+val", folds=2
    )
    alone = elsewhere(config, tmp_path / "alone")
    metrics = train(dataclasses.replace(alone, eval_split="val"))
    assert metrics["images"] == 72 and metrics["cross_fitted"] and "2 heads" in metrics["note"]

    assert signal_after_steps(config, signal.SIGTERM, 6) == 143  # A fold has four steps.
    assert "Stopped while training the head, fold 2 of 2" in capsys.readouterr().err
    assert signal_after_steps(config, signal.SIGINT, 5) == 130
    assert "Resuming training the head, fold 2 of 2 at step 2 of 4." in capsys.readouterr().out
    train(dataclasses.replace(config, eval_split="val"))

    assert "Resuming training the head at step 3 of 8." in capsys.readouterr().out
    expected, found = read_scores(alone.model_dir, "val"), read_scores(config.model_dir, "val")
    assert len(set(found[0])) == 72
    np.testing.assert_allclose(found[1], expected[1], atol=1e-3)
    summary = json.loads((Path(config.model_dir) / "summary.json").read_text())
    assert (summary["train_images"], summary["features_computed"]) == (72, 0)
