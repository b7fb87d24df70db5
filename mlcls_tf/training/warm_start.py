"""Starts a model from another run's weights."""

from collections.abc import Callable, Sequence

from mlcls_tf.heads.head import Head
from mlcls_tf.model.model import Model
from tfrecords_tools.sources.vocabulary import class_key

WarmStart = Callable[[Head], None]


def copy_head(parent: Model, classes: Sequence[str], head: Head) -> None:
    """Copies the neck, and the maps of the parent's classes. The annotator starts anew."""
    old = {class_key(name): index for index, name in enumerate(parent.classes)}
    kept = {at: old[key] for at, key in enumerate(map(class_key, classes)) if key in old}
    stored, per_class = parent.head.named_weights(), set(map(id, head.class_weights))
    for name, weight in head.named_weights().items():
        if id(weight) in per_class:
            value = weight.numpy()
            value[..., list(kept)] = stored[name].numpy()[..., list(kept.values())]
            weight.assign(value)
        elif name.startswith("head/"):
            weight.assign(stored[name].numpy())
