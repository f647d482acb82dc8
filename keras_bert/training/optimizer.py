"""The original's optimizer, LAMB and Muon."""

import logging
import re
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from keras_bert.errors import InputError
from keras_bert.internals import SummedGradientOptimizer
from keras_bert.training.keras_optimizers import check_precision, inner_optimizer
from keras_bert.training.muon import orthogonal_update
from keras_bert.training.schedule import WarmupLinearDecay

logger = logging.getLogger(__name__)

_BLOCK_MATRIX = re.compile(r"(^|/)(qkv|attention_output|expand|contract)/kernel$")


class _Constants(NamedTuple):
    """The numbers that all variables share in one update. The moments are divided by their corrections."""

    rate: tf.Tensor
    decay_factor: tf.Tensor
    mean_correction: tf.Tensor
    square_correction: tf.Tensor
    of_kernel: dict[str, tf.Tensor]


@keras.saving.register_keras_serializable(package="keras_bert")
class BertAdam(SummedGradientOptimizer):
    """Adam as the original has it: no bias correction, and decoupled decay on all but LayerNorm and biases.

    Gradients are summed over replicas and then clipped to a global norm of `max_grad_norm`.
    """

    def __init__(
        self,
        learning_rate: float | keras.optimizers.schedules.LearningRateSchedule,
        weight_decay: float = 0.01,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-6,
        max_grad_norm: float | None = 1.0,
        bias_correction: bool = False,
        name: str = "optimizer",
        **kwargs: Any,
    ) -> None:
        if any(kwargs.get(name) for name in ("clipnorm", "global_clipnorm", "clipvalue")):
            raise InputError("Clip with max_grad_norm. Keras's own settings clip each replica before the sum.")
        super().__init__(learning_rate=learning_rate, weight_decay=weight_decay, name=name, **kwargs)
        self.beta_1, self.beta_2, self.epsilon = beta_1, beta_2, epsilon
        self.schedule = learning_rate if isinstance(learning_rate, WarmupLinearDecay) else None
        self._has_warned = False
        self.set_unit([], 1.0)
        self.max_grad_norm = max_grad_norm
        self.bias_correction = bias_correction
        self.exclude_from_weight_decay(var_names=["bias", "gamma", "beta"])

    @property
    def learning_rate(self) -> tf.Tensor:
        return super().learning_rate

    @learning_rate.setter
    def learning_rate(self, rate: float | keras.optimizers.schedules.LearningRateSchedule) -> None:
        """A rate that is set, as `ReduceLROnPlateau` sets it, holds from then on in place of the schedule."""
        if self.schedule is None or callable(rate):
            SummedGradientOptimizer.learning_rate.fset(self, rate)
            self.schedule = rate if isinstance(rate, WarmupLinearDecay) else None
        elif float(rate) == 0 == float(self.learning_rate) and self.schedule.fixed_rate is None:
            raise InputError(
                "The learning rate would be held at 0, where the warm-up starts. To derive each rate from the one "
                "before, call create_optimizer with num_warmup_steps=0."
            )
        else:
            self.schedule.fix(float(rate))

    def build(self, variables: list[keras.Variable]) -> None:
        if not self.built:
            check_precision(variables)
            super().build(variables)
            self.means, self.squares = self.add_optimizer_variables(variables, ["m", "v"])

    def warn_once_of_no_length(self) -> None:
        if self.schedule is not None and not self.schedule.has_length and not self._has_warned:
            self._has_warned = True
            logger.warning(
                "The number of updates is not known, so the learning rate stays at its peak. "
                "Give fit steps_per_epoch, or create_optimizer num_train_steps."
            )

    def set_unit(self, variables: list[keras.Variable], unit: float) -> None:
        """These variables are updated as if they were divided by `unit`, as a head that answers in dollars must be."""
        self._unit, self._paths_with_unit = unit, frozenset(variable.path for variable in variables)

    def _unit_of(self, variable: tf.Variable) -> float | None:
        return self._unit if self.path_of(variable) in self._paths_with_unit else None

    def after_sum(self, gradients: list[tf.Tensor], variables: list[tf.Variable]) -> list[tf.Tensor]:
        self.warn_once_of_no_length()
        units = map(self._unit_of, variables)
        gradients = [gradient * unit if unit else gradient for gradient, unit in zip(gradients, units, strict=True)]
        return list(tf.clip_by_global_norm(gradients, self.max_grad_norm)[0]) if self.max_grad_norm else gradients

    def step_constants(self, learning_rate: tf.Tensor) -> _Constants:
        rate, step = tf.cast(learning_rate, tf.float32), tf.cast(self.iterations, tf.float32) + 1
        mean_correction = 1 - self.beta_1**step if self.bias_correction else tf.constant(1.0)
        square_correction = 1 - self.beta_2**step if self.bias_correction else tf.constant(1.0)
        of_kernel = {
            "lr": rate * tf.sqrt(square_correction) / mean_correction,
            "epsilon": self.epsilon * tf.sqrt(square_correction),
            "beta1": tf.constant(self.beta_1, tf.float32),
            "beta2": tf.constant(self.beta_2, tf.float32),
            **dict.fromkeys(("beta1_power", "beta2_power"), tf.constant(0.0)),  # No bias correction of its own.
        }
        return _Constants(rate, 1 - rate * (self.weight_decay or 0.0), mean_correction, square_correction, of_kernel)

    def update_step(self, gradient: tf.Tensor, variable: tf.Variable, constants: _Constants) -> None:
        """w -= lr·(m / (√v + ε) + decay·w), where one fused kernel does all but the decay."""
        index, scalars = self.index_of(variable), constants.of_kernel
        if self.weight_decay and self.decays(variable):
            variable.assign(variable * tf.cast(constants.decay_factor, variable.dtype), read_value=False)
        if unit := self._unit_of(variable):
            scalars = scalars | {"lr": scalars["lr"] * unit}
        if variable.dtype != tf.float32:
            scalars = {name: tf.cast(value, variable.dtype) for name, value in scalars.items()}
        tf.raw_ops.ResourceApplyAdam(
            var=variable.handle, m=self.means[index].handle, v=self.squares[index].handle, grad=gradient, **scalars
        )

    def get_config(self) -> dict[str, Any]:
        own = ("beta_1", "beta_2", "epsilon", "max_grad_norm", "bias_correction")
        return {**super().get_config(), **{name: getattr(self, name) for name in own}}


@keras.saving.register_keras_serializable(package="keras_bert")
class BertLamb(BertAdam):
    """LAMB (You et al., 2020), for large batches: each decayed tensor's update is scaled to the tensor's own norm."""

    def update_step(self, gradient: tf.Tensor, variable: tf.Variable, constants: _Constants) -> None:
        index = self.index_of(variable)
        mean = self.beta_1 * self.means[index].value + (1 - self.beta_1) * gradient
        square = self.beta_2 * self.squares[index].value + (1 - self.beta_2) * tf.square(gradient)
        update = (mean / constants.mean_correction) / (tf.sqrt(square / constants.square_correction) + self.epsilon)
        if self.decays(variable):
            update += (self.weight_decay or 0.0) * variable
            size, update_size = tf.norm(variable), tf.norm(update)
            update *= tf.where((size > 0) & (update_size > 0), size / update_size, 1.0)
        self.assign(self.means[index], mean)
        self.assign(self.squares[index], square)
        self.assign_sub(variable, tf.cast(constants.rate, variable.dtype) * update)


@keras.saving.register_keras_serializable(package="keras_bert")
class BertMuon(BertAdam):
    """Muon for the matrices of the Transformer blocks, with Nesterov momentum `beta_1`, and Adam for the rest."""

    def __init__(self, learning_rate: float | keras.optimizers.schedules.LearningRateSchedule, **settings: Any) -> None:
        super().__init__(learning_rate, **{"beta_2": 0.98, "bias_correction": True, **settings})

    def build(self, variables: list[keras.Variable]) -> None:
        if self.built:
            return
        SummedGradientOptimizer.build(self, variables)
        self.means = self.add_optimizer_variables(variables, "m")
        self.squares = [  # Muon keeps none.
            None if _BLOCK_MATRIX.search(variable.path) else self.add_variable_from_reference(variable, "v")
            for variable in variables
        ]
        if all(square is not None for square in self.squares):
            raise InputError("Muon is for the matrices of BERT's blocks, but none is being trained. Use Adam.")

    def update_step(self, gradient: tf.Tensor, variable: tf.Variable, constants: _Constants) -> None:
        index = self.index_of(variable)
        if self.squares[index] is not None:
            super().update_step(gradient, variable, constants)
            return
        momentum = self.beta_1 * self.means[index].value + gradient
        update = orthogonal_update(gradient + self.beta_1 * momentum)
        if self.weight_decay and self.decays(variable):
            update += self.weight_decay * variable
        self.assign(self.means[index], momentum)
        self.assign_sub(variable, tf.cast(constants.rate, variable.dtype) * update)


def follows_fit(optimizer: keras.Optimizer) -> bool:
    """Whether its schedule takes its length from each call of `fit`."""
    schedule = getattr(inner_optimizer(optimizer), "schedule", None)
    return isinstance(schedule, WarmupLinearDecay) and schedule.num_train_steps is None


def prepare_schedule(optimizer: keras.Optimizer, done: int, total: int | None) -> None:
    """Lays a schedule that has no length over `total` updates, of which some are `done`. Warns if one will run out."""
    inner = inner_optimizer(optimizer)
    if not isinstance(inner, BertAdam) or inner.schedule is None or inner.schedule.fixed_rate is not None:
        return
    first, limit = inner.steps_taken() - done, inner.schedule.num_train_steps
    if limit is None:
        inner.schedule.plan(range(first, first + total) if total else None)
        inner.warn_once_of_no_length()
    elif (last := first + (total or done + 1)) > limit * 1.01:
        logger.warning(
            "Training will reach update %d, but the learning rate is 0 from update %d on. "
            "Leave num_train_steps out, and fit will set it.",
            last,
            limit,
        )


OPTIMIZERS = {"adam": BertAdam, "lamb": BertLamb, "muon": BertMuon}


def create_optimizer(
    learning_rate: float,
    num_train_steps: int | None = None,
    num_warmup_steps: int | None = None,
    optimizer: str = "adam",
    bias_correction: bool | None = None,
    *,
    decay_proportion: float = 1.0,
    warmup_proportion: float = 0.1,
    **settings: Any,
) -> BertAdam:
    """The original's optimizer and schedule. Steps count updates, however many micro-batches each one has.

    >>> float(create_optimizer(1e-4, num_train_steps=1000).learning_rate)
    0.0

    Args:
        learning_rate: The peak rate.
        num_train_steps: When the rate reaches zero: by default at the end of each call of a task's `fit`.
        num_warmup_steps: By default `warmup_proportion` of the steps.
        optimizer: "adam", "lamb" or "muon".
        bias_correction: Off for Adam, as in the original, and on for the others. It steadies fine-tuning on small sets.
        decay_proportion: The last share of the steps, in which the rate falls. Until then it stays at its peak.
        warmup_proportion: The first share, in which it rises.
        **settings: Other arguments of `BertAdam`, such as `weight_decay` and `max_grad_norm`.
    """
    if optimizer not in OPTIMIZERS:
        raise InputError(f"optimizer must be one of {', '.join(OPTIMIZERS)}, but is {optimizer!r}.")
    if num_train_steps is not None and num_train_steps < 1:
        raise InputError(f"num_train_steps must be at least 1, but is {num_train_steps}.")
    return OPTIMIZERS[optimizer](
        WarmupLinearDecay(
            learning_rate, num_train_steps, num_warmup_steps, None, None, decay_proportion, warmup_proportion
        ),
        bias_correction=optimizer != "adam" if bias_correction is None else bias_correction,
        **settings,
    )
