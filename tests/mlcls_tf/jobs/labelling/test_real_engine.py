"""From photos to a model with the real learner and the real training, on tiny trunks."""

import json

import pytest

from mlcls_tf.active.learner import Learner
from mlcls_tf.jobs.config import TrainConfig
from mlcls_tf.jobs.labelling.finish_steps import results_of, steps_of, would_replace
from mlcls_tf.jobs.run_folder import RunFolder
from mlcls_tf.jobs.training import train
from tests.mlcls_tf.jobs.labelling.support import saved, until
from tests.mlcls_tf.test_names import SHOWN, write_photos
from tfrecords_tools.base import cli
from tfrecords_tools.base.errors import UserError


@pytest.mark.usefixtures("tiny_defaults", "no_monitor")
def test_from_proposals_to_a_model_scored_on_the_test_split(serve, model, tmp_path, monkeypatch):
    monkeypatch.setattr("mlcls_tf.serving.saved_model.write", lambda *_: None)
    colours, cache, folder = SHOWN * 6, tmp_path / "cache", tmp_path / "squares"
    write_photos(folder, colours)
    (folder / "broken.png").write_text("no picture")
    rows = [f"{at}.png,train,?" for at in range(20)] + ["broken.png,train,?"]
    rows += [f"{at}.png,test,{';'.join(colours[at])}" for at in range(20, 30)]
    (folder / "tags.csv").write_text("\n".join(["image,split,labels", *rows]))
    session, client = serve(
        folder / "tags.csv",
        None,
        make_learner=lambda photos, classes: Learner(photos, classes, cache),
        blank_labels="absent",
    )
    until(lambda: session.coach.advice.proposals.encoded.sum() == 20)

    offer = client.call("photos", keep=[], count=12)
    tags = offer["tags"]
    for card in offer["cards"]:
        truth = [tag in colours[int(card["name"].removesuffix(".png"))] for tag in tags]
        assert card["proposed"] == truth
        changes = [
            [card["key"], tag, 2, int(is_on)] for tag, is_on in zip(tags, truth, strict=True)
        ]
        client.call("answer", changes=changes)
    until(lambda: client.call("status")["is_current"])
    (red,) = client.call("maps", row=1, tags=["red"])["maps"]
    assert red[1][1] > 50 > red[-2][-2]  # The red square is at the top left.
    assert len(saved(model)) == 22

    flags = steps_of(session.store, session.coach.encoded, cache)[0].flags
    before = (model / "labels.csv").read_bytes()
    config, _ = cli.parse(TrainConfig, [*flags, "--head_epochs=2", "--folds=2"])
    metrics = train(config)
    summary = json.loads((model / "summary.json").read_text())
    assert (metrics["role"], metrics["images"], summary["train_images"]) == ("test", 10, 12)
    assert len((model / "labelling" / "unlabelled.csv").read_text().splitlines()) == 1 + 8
    assert (model / "labels.csv").read_bytes() == before
    assert results_of(session.store)["map"][0] == metrics["headline"]["map"]
    assert not would_replace(session.store.folder)


def test_training_accepts_labels_in_its_folder_but_not_files_in_its_way(serve, model):
    serve()
    (model / "labels.xlsx").touch()
    RunFolder(model).check_is_ours(TrainConfig())
    (model / "logs").mkdir()
    with pytest.raises(UserError, match="Rename it"):
        RunFolder(model).check_is_ours(TrainConfig())


def test_a_failed_training_leaves_the_labels(serve, model, monkeypatch):
    _, client = serve()
    names = [f"{colour}{at}.png" for at, colour in enumerate(["red", "green", "blue"] * 2)]
    changes = [[f"train/{name}", "red", 2, int("red" in name)] for name in names]
    client.call("answer", changes=changes)
    before = {path: path.read_bytes() for path in model.rglob("*.*") if path.name != ".lock"}
    being_saved = model / ".partial-1-labels.csv"
    being_saved.touch()
    monkeypatch.setattr("mlcls_tf.jobs.training.learn", lambda *_, **__: 1 / 0)
    source = str(model / "labels.csv")
    config = TrainConfig(source=source, model_dir=str(model), trunk="light_cnn", overwrite=True)
    with pytest.raises(ZeroDivisionError):
        train(config)
    assert all(path.read_bytes() == content for path, content in before.items())
    assert being_saved.exists() and not (model / "run.json").exists()
