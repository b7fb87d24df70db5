"""`fit` by itself, with no run folder."""

import dataclasses
import time

import numpy as np
import pytest

from mlcls_tf.data import augmentation, targets
from mlcls_tf.data.splits import Plan
from mlcls_tf.encoders import weights
from mlcls_tf.encoders.features import Features
from mlcls_tf.model.scorer import Scorer
from mlcls_tf.runtime.progress import Progress
from mlcls_tf.training.fit import fit
from mlcls_tf.training.recipe import Recipe
from tests.mlcls_tf.tiny_models import SPECS, build
from tfrecords_tools.reading import Records

ROWS = np.arange(48)
RECIPE = Recipe(head_epochs=3, batch_size=16)


@pytest.fixture(scope="module")
def features(tiny_records, tmp_path_factory):
    encoders = build([SPECS["dinov2"]]).encoders
    examples = Records(tiny_records).examples("train")
    return Features(encoders, examples, tmp_path_factory.mktemp("features"))


def test_a_folds_scores_ignore_its_own_labels_and_nothing_is_shown(
    features, tmp_path, monkeypatch, capfd
):
    monkeypatch.chdir(tmp_path)
    plan = Plan(features.examples, ROWS, ROWS, (ROWS[::2], ROWS[1::2]))
    fitted = fit(features, plan, RECIPE)
    assert capfd.readouterr() == ("", "") and not list(tmp_path.iterdir())

    states = features.examples.states.copy()
    states[::2] = 1 - states[::2]
    changed = dataclasses.replace(plan, examples=dataclasses.replace(plan.examples, states=states))
    ours, theirs = fitted.held_out["cnn"], fit(features, changed, RECIPE).held_out["cnn"]
    np.testing.assert_array_equal(ours[::2], theirs[::2])
    assert np.abs(ours[1::2] - theirs[1::2]).max() > 0.1 and features.computed == 48

    weights.assign(fitted.head.named_weights(), fitted.fold_weights[1])
    again = Scorer(fitted.head, features).logits(ROWS[1::2])["cnn"]
    np.testing.assert_allclose(again, ours[1::2], atol=1e-5)


def test_each_fold_learns_from_its_own_soft_targets(features):
    no, yes = (np.full(features.examples.states.shape, each, np.float32) for each in (0, 1))
    folds = ROWS[::2], ROWS[1::2]
    plan = Plan(features.examples, ROWS, ROWS, folds, chances=no, fold_chances=(no, yes))
    first, second, final = fit(features, plan, RECIPE).each_heads_logits(features, ROWS, Progress())
    assert max(first.max(), final.max()) < 0 < second.min()
    assert not no.any()


def test_boxes_train_the_maps_in_the_head_stage(features):
    """With lambda at 0 only L_act is left, so without it the maps must stay at their zeros."""
    examples, plan = features.examples, Plan(features.examples, ROWS, ROWS[:0])
    masks = targets.compute(examples, ROWS, augmentation.whole_crops(0 * ROWS), 4)[1]

    def activation(act_loss):
        recipe = Recipe(head_epochs=40, batch_size=48, cls_lambda=0, act_loss=act_loss, dropout=0)
        head = fit(features, plan, recipe).head
        tokens = features.caches[0].read(np.column_stack([ROWS, 0 * ROWS]))
        return head.top(np.float32(tokens))["activation"].numpy()

    assert not activation("none").any()
    assert np.corrcoef(activation("rms").ravel(), masks.ravel())[0, 1] > 0.3


def test_training_stops_at_the_deadline(features):
    with pytest.raises(TimeoutError):
        fit(features, Plan(features.examples, ROWS, ROWS[:0]), RECIPE, time.monotonic())
