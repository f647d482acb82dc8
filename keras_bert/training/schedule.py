"""The original's learning-rate schedule."""

import math
from typing import Any

import keras
import tensorflow as tf

from keras_bert.errors import InputError


@keras.saving.register_keras_serializable(package="keras_bert")
class WarmupLinearDecay(keras.optimizers.schedules.LearningRateSchedule):
    """lr·t/W for the first W updates, then lr·(1 - t/T). As in the original, the rate steps down at W.

    Args:
        learning_rate: The peak.
        num_train_steps: T. Without it the rate stays at its peak until `plan` is called.
        num_warmup_steps: W. By default it is `warmup_proportion` of T.
        planned: The first of the updates that `plan` was last given, and their number.
        fixed_rate: What `fix` was last given.
        decay_proportion: Below 1, the rate stays at its peak and falls only in this last share of the updates.
        warmup_proportion: See above.
    """

    def __init__(
        self,
        learning_rate: float,
        num_train_steps: int | None = None,
        num_warmup_steps: int | None = None,
        planned: tuple[int, int] | None = None,
        fixed_rate: float | None = None,
        decay_proportion: float = 1.0,
        warmup_proportion: float = 0.1,
    ) -> None:
        if not 0 < decay_proportion <= 1:
            raise InputError(f"decay_proportion must be above 0 and at most 1, but is {decay_proportion}.")
        self.decay_proportion, self.warmup_proportion = decay_proportion, warmup_proportion
        self.learning_rate = learning_rate
        self.num_train_steps = num_train_steps
        self.num_warmup_steps = num_warmup_steps
        self.planned = planned
        self.fixed_rate = fixed_rate
        # A variable, so that a change reaches a step that is already traced.
        self._state = tf.Variable(self._numbers(), trainable=False, name="schedule")

    def _numbers(self) -> list[float]:
        first, total = self.planned or (0, self.num_train_steps)
        warmup = int((total or 0) * self.warmup_proportion) if self.num_warmup_steps is None else self.num_warmup_steps
        fixed = math.nan if self.fixed_rate is None else self.fixed_rate
        return [float(first), float(total or math.inf), float(warmup), fixed, float(self.learning_rate)]

    @property
    def has_length(self) -> bool:
        return self.num_train_steps is not None or self.planned is not None or self.fixed_rate is not None

    def plan(self, updates: range | None) -> None:
        """Lays the warm-up and the decay over these updates, or with None drops any earlier plan."""
        self.planned = None if updates is None else (updates.start, len(updates))
        self._state.assign(self._numbers())

    def set_peak(self, rate: float) -> None:
        self.learning_rate = rate
        self._state.assign(self._numbers())

    def fix(self, rate: float) -> None:
        """Holds the rate here from now on."""
        self.fixed_rate = rate
        self._state.assign(self._numbers())

    def __call__(self, step: int | tf.Tensor) -> tf.Tensor:
        first, total, warmup, fixed, peak = tf.unstack(tf.convert_to_tensor(self._state))
        step = tf.maximum(tf.cast(step, tf.float32) - first, 0.0)
        rising = step / tf.maximum(warmup, 1.0)
        falling = tf.clip_by_value((1 - step / total) / self.decay_proportion, 0.0, 1.0)
        return tf.where(tf.math.is_nan(fixed), peak * tf.where(step < warmup, rising, falling), fixed)

    def get_config(self) -> dict[str, Any]:
        names = "learning_rate", "num_train_steps", "num_warmup_steps", "planned", "fixed_rate", "decay_proportion"
        return {name: getattr(self, name) for name in (*names, "warmup_proportion")}
