"""Batched beam search for a set of labels."""

from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

_NEVER = -1e9


class Beams(NamedTuple):
    """W label sequences for each of N images."""

    log_probability: tf.Tensor  # [N, W]
    chosen: tf.Tensor  # [N, W, C]: 1 for the labels in the sequence.
    peaks: tf.Tensor  # [N, W, C]: each label's highest probability at any step.


def beam_search(
    predict: Callable[[tf.Tensor, tf.Tensor], tf.Tensor],
    embeddings: tf.Tensor,
    classes: int,
    max_labels: int,
    width: int = 2,
    unroll: bool = False,
) -> tuple[tf.Tensor, tf.Tensor]:
    """Finds the likeliest sequence of at most `max_labels` distinct labels, then "stop".

    The length rule: a sequence scores the sum of its log-probabilities, that of "stop" included,
    with no normalisation. Finished sequences do not take up the beam; the best is kept beside it.

    Args:
        predict: From embeddings [M, D] and prefixes int32 [M, T] to logits [M, C + 1]. The token C
            opens every prefix, and is "stop" in the logits.
        embeddings: [N, D].
        classes: C.
        max_labels: The longest answer.
        width: How many unfinished sequences are kept.
        unroll: Trace every step, where otherwise a loop ends as soon as no beam can win.

    Returns:
        The best sequence's labels, bool [N, C], and the maximum over its steps of the softmax,
        [N, C], without "stop" and not renormalised.
    """
    images = tf.shape(embeddings)[0]
    repeated = tf.reshape(tf.tile(embeddings, [1, width]), [-1, embeddings.shape[1]])

    def pick(values: tf.Tensor, beams: tf.Tensor) -> tf.Tensor:
        """From values [N, K, ...], those that `beams` [N, W] names."""
        flat = tf.reshape(values, tf.concat([[-1], tf.shape(values)[2:]], axis=0))
        picked = tf.gather(flat, beams + values.shape[1] * tf.range(images)[:, None])
        return tf.ensure_shape(picked, [None, beams.shape[1], *values.shape[2:]])

    def extend(prefixes: tf.Tensor, live: Beams, best: Beams) -> tuple[tf.Tensor, Beams, Beams]:
        logits = predict(repeated, tf.reshape(prefixes, [-1, tf.shape(prefixes)[2]]))
        step = tf.reshape(tf.nn.log_softmax(logits), [-1, width, classes + 1])
        totals = live.log_probability[..., None] + step
        peaks = tf.maximum(live.peaks, tf.exp(step[..., :classes]))

        stopped = Beams(totals[..., classes], live.chosen, peaks)
        finished = Beams(*(tf.concat(pair, axis=1) for pair in zip(best, stopped, strict=True)))
        winner = tf.argmax(finished.log_probability, axis=1, output_type=tf.int32)[:, None]
        best = Beams(*(pick(values, winner) for values in finished))

        candidates = totals[..., :classes] + _NEVER * live.chosen
        totals, index = tf.math.top_k(tf.reshape(candidates, [-1, width * classes]), width)
        parents, labels = index // classes, index % classes
        chosen = tf.maximum(pick(live.chosen, parents), tf.one_hot(labels, classes))
        prefixes = tf.concat([pick(prefixes, parents), labels[..., None]], axis=2)
        return prefixes, Beams(totals, chosen, pick(peaks, parents)), best

    def undecided(prefixes: tf.Tensor, live: Beams, best: Beams) -> tf.Tensor:
        can_win = tf.reduce_any(live.log_probability > best.log_probability)
        return can_win & (tf.shape(prefixes)[2] <= max_labels + 1)

    def start(log_probabilities: list[float]) -> Beams:
        nothing = tf.zeros([images, len(log_probabilities), classes])
        return Beams(tf.tile([log_probabilities], [images, 1]), nothing, nothing)

    live, best = start([0.0] + [_NEVER] * (width - 1)), start([_NEVER])
    state = (tf.fill([images, width, 1], classes), live, best)
    if unroll:
        for _ in range(max_labels + 1):
            state = extend(*state)
    else:
        shapes = tf.nest.map_structure(lambda x: tf.TensorShape([None, *x.shape[1:]]), state[1:])
        shapes = (tf.TensorShape([None, width, None]), *shapes)
        state = tf.while_loop(undecided, extend, state, shape_invariants=shapes)
    return state[2].chosen[:, 0] > 0, state[2].peaks[:, 0]
