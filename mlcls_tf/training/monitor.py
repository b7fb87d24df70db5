"""Shows in TensorBoard how a stage is doing."""

import numpy as np

from mlcls_tf.data import augmentation, targets
from mlcls_tf.data.splits import Plan
from mlcls_tf.metrics.measures import mean_ap
from mlcls_tf.model.scorer import Scorer
from mlcls_tf.training.summaries import Log
from tfrecords_tools.images.decoding import open_upright
from tfrecords_tools.records.states import PRESENT

_LOOKS, _IMAGES, _PICTURES = 5, 200, 6


def monitor(
    scorer: Scorer,
    plan: Plan,
    held_out: np.ndarray,
    with_pictures: bool,
    classes: tuple[str, ...],
    log: Log,
    epochs: int,
    epoch: int,
    step: int,
) -> None:
    """Five times in a stage, logs the mAP of a sample of the `held_out` rows, and some maps."""
    if epoch * _LOOKS // epochs == (epoch - 1) * _LOOKS // epochs:
        return
    examples = plan.examples
    sample = np.random.default_rng(0).permutation(held_out)[:_IMAGES]
    if ((states := examples.states[sample]) == PRESENT).any():
        log.scalars(step, {"validation/map": mean_ap(scorer.logits(sample)["cnn"], states)})
    if not with_pictures:
        return

    sample = np.random.default_rng(0).permutation(plan.validation)
    shown = sample[(examples.states[sample] == PRESENT).any(axis=1)][:_PICTURES]
    rows = []
    for row, maps in zip(shown, scorer.maps(shown) if len(shown) else [], strict=True):
        label = int(np.argmax(examples.states[row] == PRESENT))
        crop = augmentation.whole_crops(np.zeros(1))
        target = targets.compute(examples, [row], crop, len(maps))[1][0, :, :, label]
        picture = open_upright(examples.image(row), 256)
        rows.append((classes[label], picture, target.clip(0, 1), maps[..., label]))
    log.pictures(step, rows)
