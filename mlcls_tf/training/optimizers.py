"""Optimizers and their schedule."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf


@dataclasses.dataclass(frozen=True)
class Optimization:
    """How a stage descends.

    Attributes:
        name: `adamw`, with decoupled decay, or `sgd`, with momentum 0.9 and Caffe's coupled decay.
        learning_rate: The schedule's peak.
        weight_decay: Of kernels only.
        boosted: Variables that get ten times the rate, as DeepLab gives its new layer.
        scale_loss: Guard float16 gradients against underflow.
    """

    name: str
    learning_rate: float
    weight_decay: float = 0.0
    boosted: Sequence[keras.Variable] = ()
    scale_loss: bool = False

    def build(self, variables: Sequence[keras.Variable]) -> keras.optimizers.Optimizer:
        """A built optimizer for `variables`. Call it in the strategy's scope."""
        base: Any = {"adamw": keras.optimizers.AdamW, "sgd": keras.optimizers.SGD}[self.name]
        boosted = set(map(id, self.boosted))
        gains = [10 if id(variable) in boosted else 1 for variable in variables]

        class Boosting(base):
            def update_step(self, gradient: tf.Tensor, variable: Any, rate: tf.Tensor) -> None:
                gain = gains[self._get_variable_index(variable)]
                super().update_step(gradient, variable, rate * gain)

        settings = {"momentum": 0.9} if self.name == "sgd" else {"weight_decay": self.weight_decay}
        optimizer = Boosting(self.learning_rate, name=self.name, **settings)
        optimizer.exclude_from_weight_decay([each for each in variables if not _decays(each)])
        if self.scale_loss:
            optimizer = keras.optimizers.LossScaleOptimizer(optimizer)
        optimizer.build(list(variables))
        return optimizer

    def penalty(self, variables: Sequence[keras.Variable]) -> tf.Tensor | float:
        """The coupled decay, as a term of the loss."""
        if self.name != "sgd" or not self.weight_decay:
            return 0.0
        return self.weight_decay * sum(tf.nn.l2_loss(each) for each in variables if _decays(each))

    def rate_at(self, step: int, steps: int) -> float:
        """A linear warm-up over the first twentieth of the steps, under a half cosine."""
        warm_up = min((step + 1) / max(steps / 20, 1), 1)
        return self.learning_rate * warm_up * (1 + math.cos(math.pi * step / steps)) / 2


def _decays(variable: keras.Variable) -> bool:
    return variable.name.endswith("kernel")
