"""Running train again, in a folder that holds something already."""

import dataclasses
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import mlcls_tf
from mlcls_tf import export
from mlcls_tf.jobs import training
from mlcls_tf.jobs.config import ExportConfig, TrainConfig
from mlcls_tf.jobs.run_folder import RunFolder
from mlcls_tf.jobs.training import train
from mlcls_tf.model.folder import StoredModel
from tfrecords_tools.base import files
from tfrecords_tools.base.errors import UserError
from tfrecords_tools.reading import Records

pytestmark = pytest.mark.usefixtures("no_monitor")


class Reached(BaseException):
    """The job got as far as a test needs."""


def train_until(config, name):
    """Returns the arguments with which the job calls its function `name`."""

    def stop(*arguments, **_):
        raise Reached(*arguments)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(Reached) as reached:
        patch.setattr(training, name, stop)
        train(config)
    return reached.value.args


def contents(folder):
    found = Path(folder).rglob("[!.]*")
    return {path.relative_to(folder): path.read_bytes() for path in found if path.is_file()}


@pytest.fixture
def finished(tiny_run, tmp_path):
    """A copy of the finished run."""
    shutil.copytree(tiny_run.model_dir, tmp_path / "copy")
    return dataclasses.replace(tiny_run, model_dir=str(tmp_path / "copy"))


def test_the_same_flags_change_nothing_and_more_epochs_go_on(finished, read_scores, capsys):
    folder = Path(finished.model_dir)
    shutil.copytree(folder / "eval/test", folder / "eval/earlier")
    before, scores = contents(folder / "checkpoints"), read_scores(folder)[1]
    train(finished)
    assert "has finished before" in capsys.readouterr().out
    assert contents(folder / "checkpoints") == before and (folder / "eval/earlier").is_dir()
    np.testing.assert_allclose(read_scores(folder)[1], scores, atol=1e-6)

    train(dataclasses.replace(finished, epochs=3, eval_split="val"))
    assert "Resuming training the network at step 10 of 15." in capsys.readouterr().out
    assert [each.name for each in (folder / "eval").iterdir()] == ["val"]


def test_a_finished_run_takes_a_second_size_without_training(finished, read_scores):
    folder = Path(finished.model_dir)
    before, scores = contents(folder / "checkpoints"), read_scores(folder)[1]
    train(dataclasses.replace(finished, second_size=48))
    assert contents(folder / "checkpoints") == before
    assert not np.array_equal(read_scores(folder)[1], scores)
    sizes = [(each.image_size, each.mirrored) for each in StoredModel.open(folder).encoders]
    assert sizes == [(32, False), (48, True)]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"cls_lambda": 2.0}, "--cls_lambda was 3.0, and is now 2.0.*--overwrite.*--init_from"),
        ({"epochs": 1}, "--epochs was 2, and is now 1"),
        ({"train_split": "val"}, "data has changed.*72 images then, 24 now"),
        ({"overwrite": True, "eval_split": "tset", "seed": 1}, "no split 'tset'"),
    ],
)
def test_a_refused_command_touches_nothing(finished, change, message):
    before = contents(finished.model_dir)
    with pytest.raises(UserError, match=message):
        train(dataclasses.replace(finished, **change))
    assert contents(finished.model_dir) == before


def test_more_images_are_not_reported_as_another_head_epochs(tmp_path):
    old = {"flags": {"head_epochs": 60}, "images": 96, "data": "a", "trunk": ""}
    new = old | {"flags": {"head_epochs": 50}}
    run = RunFolder(tmp_path)
    run.identity_file.write_text(json.dumps(old))
    assert run.differences(new) == ["--head_epochs was 60, and is now 50"]
    (only,) = run.differences(new | {"images": 136, "data": "b"})
    assert only.startswith("the data has changed")


def test_overwrite_withdraws_the_results_and_keeps_the_model_until_there_is_another(
    finished, capsys
):
    folder = Path(finished.model_dir)
    model = contents(folder / "model")
    (folder / "notes.txt").write_text("mine")
    train_until(dataclasses.replace(finished, seed=1, overwrite=True), "learn")
    names = {each.name for each in folder.glob("[!.]*")}
    assert names == {"model", "notes.txt", "previous", "resolved.flags", "run.json", "splits.csv"}
    assert contents(folder / "model") == model
    StoredModel.open(folder)
    assert "has not finished" in capsys.readouterr().err


def test_an_export_keeps_its_operating_point(finished):
    folder = Path(finished.model_dir)
    export.main(ExportConfig(model_dir=finished.model_dir, threshold=0.8))
    (folder / "model.onnx").write_text("exported")
    before = contents(folder / "saved_model")
    train(finished)
    assert contents(folder / "saved_model") == before and (folder / "model.onnx").exists()
    assert not (folder / "previous").exists()

    train(dataclasses.replace(finished, epochs=3))
    metadata = json.loads((folder / "saved_model/assets.extra/mlcls_tf.json").read_text())
    assert set(metadata["thresholds"]) == {0.8} and contents(folder / "saved_model") != before


def test_overwrite_keeps_the_last_finished_model_with_its_scores(finished):
    folder = Path(finished.model_dir)
    first = {name: contents(folder / name) for name in ("model", "eval", "saved_model")}
    # A run that never finished must not take the finished one's place.
    train_until(dataclasses.replace(finished, seed=1, overwrite=True), "learn")
    train(dataclasses.replace(finished, seed=2, overwrite=True))
    assert {name: contents(folder / "previous" / name) for name in first} == first
    assert mlcls_tf.load(folder / "previous").metrics["images"] == 24

    second = contents(folder / "eval")
    train_until(dataclasses.replace(finished, seed=3, overwrite=True), "learn")
    assert (
        contents(folder / "previous/eval") == second and not (folder / "previous/previous").exists()
    )


def test_a_users_folder_named_previous_is_kept(finished):
    files.write_text(Path(finished.model_dir) / "previous/notes.txt", "mine")
    before = contents(finished.model_dir)
    with pytest.raises(UserError, match="Rename it"):
        train(dataclasses.replace(finished, seed=1, overwrite=True))
    assert contents(finished.model_dir) == before


def test_other_pretrained_weights_are_another_run(tiny_records, tiny_preset, tmp_path):
    import keras_hub

    preset = shutil.copytree(tiny_preset, tmp_path / "preset")
    folders = {"records_dir": str(tiny_records), "model_dir": str(tmp_path / "model")}
    config = TrainConfig(**folders, trunk=str(preset), image_size=32, head_epochs=1)
    train_until(config, "choose_output")
    backbone = keras_hub.models.Backbone.from_preset(str(preset))
    backbone.layernorm.beta.assign(backbone.layernorm.beta + 1)
    backbone.save_to_preset(str(preset))
    with pytest.raises(UserError, match="pretrained weights of the trunk have changed"):
        train(config)


@pytest.mark.parametrize("names", [["thesis.tex"], ["run.json", "logs/a", "checkpoints/b"]])
def test_a_users_folder_is_never_taken(warm_config, names):
    folder = Path(warm_config.model_dir)
    for name in names:
        files.write_text(folder / name, '{"tool": "another"}')
    before = contents(folder)
    with pytest.raises(UserError, match="not a training run's"):
        train(dataclasses.replace(warm_config, overwrite=True))
    assert contents(folder) == before


def test_a_second_process_is_refused_before_it_imports_tensorflow(finished, start_train):
    with files.locked(Path(finished.model_dir)):
        status, output = start_train(finished, PYTHONPROFILEIMPORTTIME="1").result()
        with pytest.raises(UserError, match="in use by another process"):
            train(finished)
    assert status == 1 and "in use by another process" in output
    assert " tensorflow.python" not in output


def test_a_warm_start_matches_classes_by_name_and_fits_on_new_images(
    warm_config, tiny_records, tmp_path
):
    # The validation split holds 8 images that the parent trained on, and 12 that it did not.
    old, new = (Records(tiny_records).examples(split) for split in ("train", "test"))
    chosen = {"train": [(old, range(10))], "val": [(old, range(10, 18)), (new, range(12))]}
    source = tmp_path / "source"
    source.mkdir()
    for split, parts in chosen.items():
        lines = ["image,labels"]
        for examples, rows in parts:
            for row in rows:
                (source / f"{examples.ids[row]}.jpg").write_bytes(examples.image(row))
                lines.append(f"{examples.ids[row]}.jpg,{['star', 'arrow;cross'][row % 2]}")
        (source / f"{split}.csv").write_text("\n".join(lines))
    config = dataclasses.replace(
        warm_config, format="csv", source=str(source), records_dir=None, head_epochs=0
    )
    train(config)

    parent, child = (StoredModel.open(Path(each)) for each in (config.init_from, config.model_dir))
    assert child.classes == ("arrow", "cross", "star")
    before, after = (each.load().head.class_weights[0].numpy() for each in (parent, child))
    columns = [parent.classes.index(name) for name in ("cross", "star")]
    np.testing.assert_array_equal(after[..., 1:], before[..., columns])
    assert before[..., columns].any() and not after[..., 0].any()
    assert child.fitted == set(new.digests[:12])
    assert child.seen.digests == parent.seen.digests == set(old.digests)


def test_a_warm_start_outlives_its_parent_and_overwrite_reads_it_anew(warm_config, finished):
    config = dataclasses.replace(warm_config, init_from=finished.model_dir)
    description = Path(finished.model_dir) / "model/model.json"
    kept = Path(config.model_dir) / "checkpoints/initial/model/model.json"
    train_until(config, "choose_output")
    values = json.loads(description.read_text())

    description.unlink()
    train_until(config, "learn")
    description.write_text(json.dumps(values | {"cache_dir": "changed"}))
    train_until(dataclasses.replace(config, overwrite=True), "learn")
    assert "changed" not in kept.read_text()
    arguments = dataclasses.replace(config, overwrite=True, seed=1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(training.RunFolder, "has_work", lambda _: True)  # As after a kill.
        train_until(arguments, "learn")
    assert "changed" in kept.read_text()


def test_a_warm_start_needs_the_parents_size(warm_config):
    with pytest.raises(UserError, match="--image_size=32, and this run has 48"):
        train(dataclasses.replace(warm_config, image_size=48))
