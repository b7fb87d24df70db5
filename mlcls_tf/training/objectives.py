"""What each of the three stages trains, on which inputs, to which loss."""

from collections.abc import Callable

import keras
import numpy as np
import tensorflow as tf

from mlcls_tf.data import cached, pixels
from mlcls_tf.data.inference import Tensors
from mlcls_tf.data.splits import Plan
from mlcls_tf.encoders.feature_cache import FeatureCache
from mlcls_tf.heads.annotator import Annotator
from mlcls_tf.jobs.config import TrainConfig
from mlcls_tf.model.network import Network
from mlcls_tf.training import losses
from mlcls_tf.training.loop import Objective
from tfrecords_tools.base.errors import UserError


def head(config: TrainConfig, network: Network, plan: Plan, cache: FeatureCache) -> Objective:
    """The neck and head, on cached features."""
    views = 1 + config.cached_flips
    features = cache.loader(plan.examples, views)
    load = cached.with_targets(features, plan.examples, _mask_grid(config, network, plan), views)
    top = network.top
    return Objective(top, top.trainable_weights, load, _classifier_losses(config, top, plan))


def whole(config: TrainConfig, network: Network, plan: Plan) -> Objective:
    """The classifier less its frozen blocks, on augmented pixels."""
    grid, model = _mask_grid(config, network, plan), network.classifier
    size = network.architecture.image_size
    load = pixels.augmented(plan.examples, size, grid, config.min_crop, config.flips, config.seed)
    return Objective(model, model.trainable_weights, load, _classifier_losses(config, model, plan))


def freeze_blocks(network: Network, count: int) -> None:
    """Keeps the trunk's first blocks out of the `whole` stage."""
    blocks = network.family.blocks(network.trunk) if count else []
    if count > len(blocks):
        raise UserError(f"--frozen_blocks={count}, but this trunk has only {len(blocks)} blocks.")
    for block in blocks[:count]:
        for layer in block:
            layer.trainable = False


def annotator(model: Annotator, embeddings: np.ndarray, sequences: np.ndarray) -> Objective:
    """The LSTM, by cross-entropy summed over an image's labels and its "stop"."""

    def terms(batch: Tensors) -> Tensors:
        steps, logits = model.step_logits(batch["embeddings"], batch["labels"], training=True)
        entropies = tf.nn.sparse_softmax_cross_entropy_with_logits(
            tf.gather_nd(batch["labels"], steps), logits
        )
        images = tf.shape(batch["labels"])[0]
        return {"total": tf.math.unsorted_segment_sum(entropies, steps[:, 0], images)}

    load = cached.from_arrays(embeddings=embeddings, labels=sequences)
    return Objective(model, model.trainable_weights, load, terms)


def _mask_grid(config: TrainConfig, network: Network, plan: Plan) -> int | None:
    """The masks' side, or None where there is no L_act: a dataset without boxes has none."""
    has_boxes = any(len(plan.examples.boxes[row]) for row in plan.train)
    return network.grid if has_boxes and config.act_loss != "none" else None


def _classifier_losses(
    config: TrainConfig, model: keras.Model, plan: Plan
) -> Callable[[Tensors], Tensors]:
    """Eq. 5."""
    weights = losses.rarity_weights(plan.examples.states[plan.train], config.positive_weight)

    def terms(batch: Tensors) -> Tensors:
        outputs, states = (
            model(tf.cast(batch["inputs"], tf.float32), training=True),
            batch["states"],
        )
        cls = losses.class_loss(config.class_loss, outputs["classification"], states, weights)
        if "masks" not in batch:
            return {"classification": cls, "total": config.cls_lambda * cls}
        act = losses.activation_loss(
            outputs["activation"], batch["masks"], batch["boxed"], states, config.act_loss
        )
        return {"activation": act, "classification": cls, "total": act + config.cls_lambda * cls}

    return terms
