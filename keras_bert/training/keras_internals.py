"""Every use of a private Keras method. `tests/training/test_keras_internals.py` fails when one of them moves."""

from typing import Any

import keras
import tensorflow as tf


class PrebuiltModel(keras.Model):
    """A model that has all its variables before `fit`."""

    # Keras would guess one from the shape that `build` was given, and fail to export any model that holds this one.
    _default_save_signature = None

    def _maybe_symbolic_build(self, *args: Any, **kwargs: Any) -> None:
        """Skipped: it averages a batch over the replicas, which crashes on several workers."""


class SummedGradientOptimizer(keras.optimizers.Optimizer):
    """An optimizer that can act on the gradients after they are summed over replicas. Stock ones clip before."""

    def after_sum(self, gradients: list[tf.Tensor]) -> list[tf.Tensor]:
        raise NotImplementedError

    def decays(self, variable: tf.Variable) -> bool:
        """Whether the variable is subject to weight decay, which the subclass applies in `update_step`."""
        return bool(self._use_weight_decay(variable))

    def steps_taken(self) -> int:
        """The step that a schedule is given."""
        return int(self._iterations.numpy())

    def index_of(self, variable: tf.Variable) -> int:
        return int(self._get_variable_index(variable))

    def _all_reduce_sum_gradients(
        self, grads_and_vars: list[tuple[tf.Tensor, tf.Variable]]
    ) -> list[tuple[tf.Tensor, tf.Variable]]:
        dense = [(tf.convert_to_tensor(gradient), variable) for gradient, variable in grads_and_vars]
        gradients, variables = zip(*super()._all_reduce_sum_gradients(dense), strict=True)
        return list(zip(self.after_sum(list(gradients)), variables, strict=True))

    def _apply_weight_decay(self, variables: list[tf.Variable]) -> None:
        pass


def monitor_mode(metric: keras.Metric) -> str | None:
    """Whether a callback should want the metric at its "max" or "min". Keras asks only metrics that it compiled."""
    return {"up": "max", "down": "min"}.get(getattr(metric, "_direction", None) or "")


def build_metric(metric: keras.Metric, width: int) -> None:
    """Some metrics make their variables at their first update, which inside a loop on several replicas fails."""
    shape = (None, width)
    if getattr(metric, "_built", True):
        return
    if isinstance(metric, keras.metrics.FBetaScore | keras.metrics.R2Score):
        metric._build(shape, shape)
    elif isinstance(metric, keras.metrics.AUC) and metric.multi_label:
        metric._build(shape)


class HigherIsBetter:
    """A mixin for our own metrics."""

    _direction = "up"


def is_validation_pass(evaluate_kwargs: dict[str, Any]) -> bool:
    """Whether `fit` is calling `evaluate` on the validation data that it has already prepared."""
    return bool(evaluate_kwargs.get("_use_cached_eval_dataset"))
