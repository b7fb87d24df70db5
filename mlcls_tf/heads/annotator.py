"""The second paper's annotator: a bidirectional LSTM that names an image's labels in turn."""

import keras
import tensorflow as tf


class Annotator(keras.layers.Layer):
    """Predicts the next label, or "stop", from an image's embedding and the labels so far.

    With C classes, the token C is "start" as an input and "stop" as an output. Both directions
    read the prefix only: a pass over the whole target sequence would see the answer.
    """

    def __init__(self, classes: int, depth: int, width: int, dropout: float, unroll: bool) -> None:
        super().__init__(name="annotator")
        self.classes = classes
        self.norm = keras.layers.LayerNormalization(name="norm")
        self.image = keras.layers.Dense(width, name="image")
        self.label = keras.layers.Embedding(classes + 1, width, "truncated_normal", name="label")
        self.image_dropout = keras.layers.Dropout(dropout, name="image_dropout")
        self.state_dropout = keras.layers.Dropout(dropout, name="state_dropout")
        # cuDNN's op would end up in exports, and no CPU can load it.
        lstm = keras.layers.LSTM(width, use_cudnn=False, unroll=unroll, name="lstm")
        self.lstm = keras.layers.Bidirectional(lstm, name="both_ways")
        self.next = keras.layers.Dense(classes + 1, name="next")
        self.norm.build((None, depth))
        self.image.build((None, depth))
        self.label.build((None, None))
        self.lstm.build((None, None, 2 * width))
        self.next.build((None, 2 * width))
        self.built = True

    def call(
        self,
        embeddings: tf.Tensor,
        prefixes: tf.Tensor,
        lengths: tf.Tensor | None = None,
        training: bool = False,
    ) -> tf.Tensor:
        """Logits [N, C + 1] of what follows the first `lengths` [N] tokens of `prefixes` [N, T]."""
        labels = self.label(prefixes)
        image = self.image(self.image_dropout(self.norm(embeddings), training=training))
        steps = tf.concat([labels, image[:, None] + tf.zeros_like(labels)], axis=-1)
        mask = None if lengths is None else tf.sequence_mask(lengths, tf.shape(prefixes)[1])
        return self.next(self.state_dropout(self.lstm(steps, mask=mask), training=training))

    def step_logits(
        self, embeddings: tf.Tensor, labels: tf.Tensor, training: bool = False
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Teacher forcing on `labels` [N, T], each row in order and ending in at least one "stop".

        Returns:
            The (row, position) pairs [M, 2] of every label and of each row's first "stop", and the
            logits [M, C + 1] for each, given only what comes before it.
        """
        counts = tf.reduce_sum(tf.cast(labels != self.classes, tf.int32), axis=1)
        steps = tf.cast(tf.where(tf.sequence_mask(counts + 1)), tf.int32)
        rows, positions = tf.unstack(steps, 2, axis=1)
        longest = tf.maximum(tf.reduce_max(counts), 0)
        inputs = tf.pad(labels[:, :longest], [[0, 0], [1, 0]], constant_values=self.classes)
        logits = self(
            tf.gather(embeddings, rows), tf.gather(inputs, rows), positions + 1, training=training
        )
        return steps, logits
