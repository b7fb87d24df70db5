"""What each of the three stages trains, on which inputs, to which loss."""

from collections.abc import Callable

import keras
import numpy as np
import tensorflow as tf

from mlcls_tf.data import augmentation, cached, cells, pixels, targets
from mlcls_tf.data.inference import Loader, Tensors
from mlcls_tf.data.splits import Plan
from mlcls_tf.data.strata import Strata
from mlcls_tf.encoders.encoder import Encoder
from mlcls_tf.encoders.features import Features
from mlcls_tf.heads.annotator import Annotator
from mlcls_tf.heads.head import Head
from mlcls_tf.training import losses
from mlcls_tf.training.loop import Objective
from mlcls_tf.training.recipe import Recipe
from tfrecords_tools.records.states import ABSENT, UNKNOWN


def head(model: Head, features: Features, plan: Plan, recipe: Recipe) -> Objective:
    """The neck and the maps, on one encoder's cached features."""
    grid = _mask_grid(model, plan, recipe)
    may_sample = model.grid > cells.SIDE and not recipe.map_size
    may_sample &= features.encoders[0].spec.facts.gives_tokens
    # The paper's forms of L_act are defined on every cell.
    by_boxes = may_sample and grid and recipe.act_loss == "peak"
    by_boxes = by_boxes and _boxed_share(plan) >= cells.LEAST_BOXED
    strata = Strata(model.grid, recipe.seed) if may_sample and not grid else None

    def load(keys: tf.Tensor) -> Tensors:
        rows, mirrored = keys[:, 0], keys[:, 1] % (1 + recipe.cached_flips)
        (inputs,) = features.of(features.load(tf.stack([rows, mirrored], axis=1)))
        crops = tf.numpy_function(augmentation.whole_crops, [mirrored], tf.float32)
        batch = {"inputs": inputs, **targets.load(plan.examples, rows, crops, grid)}
        if by_boxes:
            return cells.sampled(batch, keys, cells.SIDE, recipe.seed)
        return strata.sampled(batch, keys, mirrored) if strata else batch

    return _classifying(model.top, model, load, plan, recipe)


def whole(model: Head, encoder: Encoder, plan: Plan, recipe: Recipe) -> Objective:
    """The trunk, less its frozen blocks, with the neck and the maps, on random crops."""
    size, grid = encoder.spec.image_size, _mask_grid(model, plan, recipe)
    crops = recipe.min_crop, recipe.flips, recipe.seed, recipe.turns
    load = pixels.augmented(plan.examples, size, grid, *crops, encoder.unresized().spec.least_side)
    return _classifying(classifier(encoder, model), model, load, plan, recipe)


def classifier(encoder: Encoder, model: Head) -> keras.Model:
    """The paper's network: images to `activation` [N, H, W, C] and `classification` [N, C]."""
    outputs = model.top(encoder.trunk.output)
    named = {name: outputs[name] for name in ("activation", "classification")}
    return keras.Model(encoder.trunk.input, named, name="classifier")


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


def _mask_grid(model: Head, plan: Plan, recipe: Recipe) -> int | None:
    """The masks' side, or None where there is no L_act, as in a dataset without boxes."""
    has_boxes = any(len(plan.examples.boxes[row]) for row in plan.train)
    return model.grid if has_boxes and recipe.act_loss != "none" else None


def _boxed_share(plan: Plan) -> float:
    """The share of the training rows' tags that have boxes, where soft targets count as tags."""
    boxed = sum(len(np.unique(plan.examples.boxes[row][:, 0])) for row in plan.train)
    return boxed / max(losses.class_counts(plan, plan.train)[0].sum(), 1)


def _classifying(
    model: keras.Model, head: Head, load: Loader, plan: Plan, recipe: Recipe
) -> Objective:
    soft = {} if plan.chances is None else {"chances": plan.chances}
    chances = cached.from_arrays(**soft)
    terms = _classifier_losses(model, head, plan, recipe)
    return Objective(model, model.trainable_weights, lambda keys: load(keys) | chances(keys), terms)


def _classifier_losses(
    model: keras.Model, head: Head, plan: Plan, recipe: Recipe
) -> Callable[[Tensors], Tensors]:
    """Eq. 5: L_act + lambda * L_cls."""
    weights = losses.rarity_weights(*losses.class_counts(plan, plan.train), recipe.positive_weight)
    to_evidence, pool = map(head.top.get_layer, ("evidence", "classification"))

    def terms(batch: Tensors) -> Tensors:
        activation = model(tf.cast(batch["inputs"], tf.float32), training=True)["activation"]
        evidence, shares = to_evidence(activation), batch.get("weights", 1.0)
        if "weights" in batch:
            evidence += tf.math.log(shares)
        states, chances = batch["states"], batch.get("chances")
        cls = losses.class_loss(recipe.class_loss, pool(evidence), states, weights, chances)
        if "masks" not in batch:
            return {"classification": cls, "total": recipe.cls_lambda * cls}
        if chances is not None:  # The map of a class that may well be present need not be empty.
            states = tf.where((states == ABSENT) & (chances > 0.1), UNKNOWN, states)
        masks, form = batch["masks"], "norm" if recipe.act_loss == "norm" else "rms"
        act = losses.activation_loss(activation, masks, batch["boxed"], states, form, shares)
        if recipe.act_loss == "peak":
            act += losses.peak_loss(evidence, masks, states, pool)
        return {"activation": act, "classification": cls, "total": act + recipe.cls_lambda * cls}

    return terms
