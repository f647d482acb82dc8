"""Every use of something private to Keras or TensorFlow. `tests/test_internals.py` watches each."""

import contextlib
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import keras
import tensorflow as tf
from keras.src.backend.common import AutocastScope
from tensorflow.compiler.tf2xla.python import xla
from tensorflow.python.framework import ops

_ATTRIBUTE = "_keras_bert_gradients"


class PrebuiltModel(keras.Model):
    """A model that has all its variables before `fit`."""

    # Keras would guess one from the shape that `build` was given, and fail to export any model that holds this one.
    _default_save_signature = None

    def _maybe_symbolic_build(self, *args: Any, **kwargs: Any) -> None:
        """Skipped: it averages a batch over the replicas, which crashes on several workers."""


class SummedGradientOptimizer(keras.optimizers.Optimizer):
    """An optimizer that can act on the gradients after they are summed over replicas. Stock ones clip before."""

    def after_sum(self, gradients: list[tf.Tensor], variables: list[tf.Variable]) -> list[tf.Tensor]:
        raise NotImplementedError

    def step_constants(self, learning_rate: tf.Tensor) -> Any:
        """What `update_step` gets in place of the rate, so that it is not computed and traced for each variable."""
        raise NotImplementedError

    def decays(self, variable: tf.Variable) -> bool:
        """Whether the variable is subject to weight decay, which the subclass applies in `update_step`."""
        return bool(self._use_weight_decay(variable))

    def steps_taken(self) -> int:
        """The step that a schedule is given."""
        return int(self._iterations.numpy())

    def index_of(self, variable: tf.Variable) -> int:
        return int(self._get_variable_index(variable))

    def path_of(self, variable: tf.Variable) -> str:
        return str(self._trainable_variables[self.index_of(variable)].path)

    def _all_reduce_sum_gradients(
        self, grads_and_vars: list[tuple[tf.Tensor, tf.Variable]]
    ) -> list[tuple[tf.Tensor, tf.Variable]]:
        dense = [(tf.convert_to_tensor(gradient), variable) for gradient, variable in grads_and_vars]
        gradients, variables = zip(*super()._all_reduce_sum_gradients(dense), strict=True)
        return list(zip(self.after_sum(list(gradients), list(variables)), variables, strict=True))

    def _backend_update_step(self, grads: list[tf.Tensor], variables: list[tf.Variable], rate: tf.Tensor) -> None:
        super()._backend_update_step(grads, variables, self.step_constants(rate))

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


def in_xla() -> bool:
    """Whether XLA will compile it, as it does all of a TPU's work."""
    return not tf.executing_eagerly() and tf.__internal__.get_enclosing_xla_context() is not None


def uncast_values(weights: Sequence[keras.Variable]) -> list[tf.Tensor]:
    """As they are stored. Inside a layer of mixed precision, Keras would give them in the type that it computes in."""
    with AutocastScope(None):
        return [tf.convert_to_tensor(weight) for weight in weights]


def call_stablehlo(module: str, operands: Sequence[tf.Tensor], results: Sequence[tf.TensorSpec]) -> list[tf.Tensor]:
    """Runs a StableHLO program for a GPU, inside a function that XLA compiles."""
    types, shapes = [each.dtype for each in results], [each.shape for each in results]
    options = {"version": 9, "platforms": ["CUDA"], "disabled_checks": ["platform"]}
    return list(xla.call_module(operands, module=module, Tout=types, Sout=shapes, **options))


def is_default(strategy: tf.distribute.Strategy) -> bool:
    """Whether it is the one that holds outside any scope, where TensorFlow picks the device."""
    return type(strategy).__name__ == "_DefaultDistributionStrategy"


@contextlib.contextmanager
def gradients_owned_by_graph() -> Iterator[None]:
    """Hands the derivatives that `tf.custom_gradient` registers meanwhile over to the graph that is being built.

    TensorFlow keeps each in a global table for good. It holds the graph, and so every variable of the model.
    """
    if tf.executing_eagerly():
        yield
        return
    table, graph = ops.gradient_registry._registry, tf.compat.v1.get_default_graph()
    before = set(table)
    yield
    for name in set(table) - before:
        derivative = table[name]["type"]
        if name.startswith("CustomGradient") and not isinstance(derivative, weakref.CallableProxyType):
            setattr(graph, _ATTRIBUTE, [*getattr(graph, _ATTRIBUTE, []), derivative])
            table[name]["type"] = weakref.proxy(derivative)
            weakref.finalize(derivative, table.pop, name, None)


class WrappedDataset(tf.data.Dataset):
    """The same elements as another dataset. TensorFlow has no public base class that a subclass can start from."""

    def __init__(self, dataset: tf.data.Dataset) -> None:
        self._dataset = dataset
        super().__init__(tf.data.experimental.to_variant(dataset))

    @property
    def element_spec(self) -> object:
        return self._dataset.element_spec

    def _inputs(self) -> list[tf.data.Dataset]:
        return [self._dataset]


def attach_mask(tensor: tf.Tensor, mask: tf.Tensor) -> None:
    """For the Keras layers that get this tensor. `compute_mask` is not told which outputs a call has asked for."""
    tensor._keras_mask = mask
