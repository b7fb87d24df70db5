"""`mlcls_tf.fit`, and what a Tagger gives beside its tags."""

import numpy as np
import pytest

import mlcls_tf
from tfrecords_tools.reading import Records


def test_fit_takes_rows_and_returns_a_tagger_with_its_metrics(
    tiny_records, tiny_preset, tmp_path, monkeypatch, no_monitor
):
    records = Records(tiny_records)
    examples, names = records.examples("train"), np.array(records.classes)
    photos = [examples.image(row) for row in range(len(examples))]
    rows = [
        (photo, names[states == 1].tolist())
        for photo, states in zip(photos, examples.states, strict=True)
    ]
    monkeypatch.chdir(tmp_path)
    before = np.random.get_state()[1].tolist()
    tagger = mlcls_tf.fit(rows, trunk=tiny_preset, image_size=32, head_epochs=2, folds=2)
    assert np.random.get_state()[1].tolist() == before
    assert tagger.metrics["images"] == 48 and (tmp_path / "runs/model/saved_model").is_dir()

    found = tagger.predict(photos[0])
    assert set(found.labels) == {
        k for k, cut in tagger.thresholds.items() if found.scores[k] >= cut
    }
    assert mlcls_tf.load("runs/model", top_k=1).thresholds is None
    embeddings = tagger.embed(photos[:3])
    assert embeddings.shape == (3, 16) and np.ptp(embeddings, axis=0).any()
    np.testing.assert_allclose(embeddings[0], found.embedding, atol=1e-4)
    with pytest.raises(mlcls_tf.UserError, match="empty"):
        tagger.embed([photos[0], b""])


@pytest.mark.parametrize(
    ("flags", "message"),
    [({"epoch": 3}, "epochs"), ({"batch_size": 0}, "must be from 1"), ({}, "no such file")],
)
def test_fit_has_the_errors_of_the_command(tmp_path, flags, message):
    with pytest.raises(mlcls_tf.UserError, match=message):
        mlcls_tf.fit(tmp_path / "absent", model_dir=tmp_path / "model", **flags)
    assert not list(tmp_path.iterdir())
