"""AdamW and SGD, with loss scaling for float16, and the schedule of their learning rate.

They take the same steps as Keras's optimizers, which are not used for three reasons. Keras's loss
scaling looks for overflow on the first replica only. It has no public way to give one variable
another rate. And it updates a variable in a dozen passes, where TensorFlow has a kernel for one.
"""

import dataclasses
import math
from collections.abc import Sequence

import keras
import tensorflow as tf

_MOMENTUM = 0.9  # SGD's, and Adam's first beta.
_BETA_2, _EPSILON = 0.999, 1e-7
_BOOST = 10.0
_FIRST_SCALE, _GROWTH_STEPS = 2.0**15, 2000


@dataclasses.dataclass(frozen=True)
class Optimization:
    """The settings of a stage's optimizer.

    Attributes:
        name: `adamw`, with decoupled decay, or `sgd`, with momentum 0.9 and Caffe's coupled decay.
        learning_rate: The schedule's peak.
        weight_decay: Applies to kernels only, not to biases or normalisation.
        boosted: Variables that get ten times the rate, as DeepLab gives its new layer.
        scale_loss: Guard float16 gradients against underflow.
    """

    name: str
    learning_rate: float
    weight_decay: float = 0.0
    boosted: Sequence[keras.Variable] = ()
    scale_loss: bool = False

    def build(self, variables: Sequence[keras.Variable]) -> "Optimizer":
        """The optimizer of `variables`. Call it in the strategy's scope."""
        return Optimizer(self, variables)

    def penalty(self, variables: Sequence[keras.Variable]) -> tf.Tensor | float:
        """SGD's weight decay, as a term of the loss. AdamW decays the weights directly."""
        if self.name != "sgd" or not self.weight_decay:
            return 0.0
        return self.weight_decay * sum(tf.nn.l2_loss(each) for each in variables if _decays(each))

    def rate_at(self, step: int, steps: int) -> float:
        """A linear warm-up over the first twentieth of the steps, under a half cosine."""
        warm_up = min((step + 1) / max(steps / 20, 1), 1)
        return self.learning_rate * warm_up * (1 + math.cos(math.pi * step / steps)) / 2


class Optimizer:
    """Updates some variables from the sum of the replicas' gradients.

    Attributes:
        variables: Its own state. Checkpoints store it by position, so the order must not change.
    """

    def __init__(self, settings: Optimization, variables: Sequence[keras.Variable]) -> None:
        self._settings = settings
        self._boosted = set(map(id, settings.boosted))
        self._steps, self._rate = _state(0, "int64"), _state(settings.learning_rate)
        count = {"adamw": 2, "sgd": 1}[settings.name]
        self._moments = {
            id(each): [_state(tf.zeros(each.shape)) for _ in range(count)] for each in variables
        }
        self.variables = [self._steps, self._rate, *tf.nest.flatten([*self._moments.values()])]
        if settings.scale_loss:
            self._finite_steps, self._scale = _state(0, "int64"), _state(_FIRST_SCALE)
            unused = [_state(0, "int64"), _state(0.0)]  # Stored checkpoints begin with these two.
            self.variables[:0] = [*unused, self._finite_steps, self._scale]

    @property
    def learning_rate(self) -> keras.Variable:
        """The rate of the next step. Set it outside `strategy.run`."""
        return self._rate

    @learning_rate.setter
    def learning_rate(self, rate: tf.Tensor | float) -> None:
        self._rate.assign(rate)

    def scale_loss(self, loss: tf.Tensor) -> tf.Tensor:
        """The loss to take gradients of. `apply` undoes the scaling."""
        return loss * self._scale.value if self._settings.scale_loss else loss

    def apply(self, gradients: Sequence[tf.Tensor], variables: Sequence[keras.Variable]) -> None:
        """Takes one step. Every replica must call it, with its own share of the gradients.

        With loss scaling, an overflow on any replica makes all of them skip the step and halve the
        scale. The scale doubles after 2,000 steps without one.
        """
        gradients = tf.distribute.get_replica_context().all_reduce("SUM", list(gradients))
        if not self._settings.scale_loss:
            self._update(gradients, variables)
            return
        # An infinity or NaN from any replica is in the sum, so all the replicas decide alike.
        finite = tf.reduce_all([tf.reduce_all(tf.math.is_finite(each)) for each in gradients])
        scale = self._scale.value.read_value()
        tf.cond(
            finite,
            lambda: self._update([each / scale for each in gradients], variables),
            lambda: None,
        )
        streak = tf.where(finite, self._finite_steps.value + 1, tf.constant(0, tf.int64))
        growth = tf.where(streak == _GROWTH_STEPS, 2.0, 1.0)
        self._scale.assign(scale * tf.where(finite, growth, 0.5))
        self._finite_steps.assign(streak % _GROWTH_STEPS)

    def _update(self, gradients: Sequence[tf.Tensor], variables: Sequence[keras.Variable]) -> None:
        """Changes this replica's own copies. Given the same gradients, the copies stay equal."""
        rate, step = self._rate.value.read_value(), self._steps.value + 1
        self._steps.assign(step)
        powers = [beta ** tf.cast(step, tf.float32) for beta in (_MOMENTUM, _BETA_2)]
        for gradient, variable in zip(gradients, variables, strict=True):
            weights, *moments = (
                each.value.handle for each in (variable, *self._moments[id(variable)])
            )
            own_rate = rate * _BOOST if id(variable) in self._boosted else rate
            shared = {"var": weights, "lr": own_rate, "grad": gradient}
            if self._settings.name == "sgd":
                tf.raw_ops.ResourceApplyKerasMomentum(
                    accum=moments[0], momentum=_MOMENTUM, **shared
                )
                continue
            if self._settings.weight_decay and _decays(variable):
                decay = variable.value * (self._settings.weight_decay * rate)
                tf.raw_ops.AssignSubVariableOp(resource=weights, value=decay)
            tf.raw_ops.ResourceApplyAdam(
                m=moments[0],
                v=moments[1],
                beta1_power=powers[0],
                beta2_power=powers[1],
                beta1=_MOMENTUM,
                beta2=_BETA_2,
                epsilon=_EPSILON,
                **shared,
            )


def _state(value: tf.Tensor | float, dtype: str = "float32") -> keras.Variable:
    return keras.Variable(value, dtype=dtype, trainable=False, aggregation="none")


def _decays(variable: keras.Variable) -> bool:
    return variable.name.endswith("kernel")
