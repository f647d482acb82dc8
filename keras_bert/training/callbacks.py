"""How a task's `fit`, `evaluate` and `predict` call Keras's callbacks."""

import contextlib
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import keras
import tensorflow as tf

from keras_bert.internals import monitor_mode
from keras_bert.training.model_metrics import ModelMetrics
from keras_bert.training.predictor import BatchOutputs
from keras_bert.training.recipe import Plan
from keras_bert.training.training_data import TrainingData

_SECONDS_BETWEEN_LINES = 0.5


def to_numbers(logs: Mapping[str, tf.Tensor]) -> dict[str, Any]:
    return {name: value.numpy() if value.shape.rank else float(value) for name, value in logs.items()}


class TakesTensors(keras.callbacks.Callback):
    """A callback whose logs of a batch are still tensors on the device."""


class Resumable(TakesTensors):
    """A callback that makes a call of `fit` a run, which can be stopped and taken up again at any step."""

    def resume(self, plan: Plan, training: TrainingData) -> int:
        """Restores what an earlier call saved, and returns the number of updates that need not be made."""
        raise NotImplementedError

    def last_logs(self) -> dict[str, float]:
        """Of the end of training. A run has no epochs to take them from."""
        raise NotImplementedError


class AtFirstEpoch(keras.callbacks.Callback):
    def __init__(self, action: Callable[[int], None]) -> None:
        super().__init__()
        self._waiting = [action]

    def on_epoch_begin(self, epoch: int, logs: object = None) -> None:
        if self._waiting:
            self._waiting.pop()(epoch)


class _ProgressBar(TakesTensors, keras.callbacks.ProgbarLogger):
    _read_at = 0.0

    def _numbers_if_due(self, logs: Mapping[str, tf.Tensor]) -> dict[str, Any] | None:
        if self.verbose != 1 or time.monotonic() - self._read_at < _SECONDS_BETWEEN_LINES:
            return None
        numbers, self._read_at = to_numbers(logs), time.monotonic()
        return numbers

    def on_train_batch_end(self, batch: int, logs: Mapping[str, tf.Tensor]) -> None:
        super().on_train_batch_end(batch, self._numbers_if_due(logs))

    def on_test_batch_end(self, batch: int, logs: Mapping[str, tf.Tensor]) -> None:
        super().on_test_batch_end(batch, self._numbers_if_due(logs))


def as_list(callbacks: Any) -> list[keras.callbacks.Callback]:
    """From anything that Keras takes as `callbacks`."""
    return list(keras.tree.flatten(getattr(callbacks, "callbacks", callbacks) or []))


class Callbacks(keras.callbacks.CallbackList):
    """Keras turns each step's logs into numbers, which waits for the device. This does so only if a callback asks."""

    def __init__(
        self, callbacks: Sequence[keras.callbacks.Callback], model: keras.Model, verbose: int | str, **params: Any
    ) -> None:
        has_bar = any(isinstance(each, keras.callbacks.ProgbarLogger) for each in callbacks)
        bar = [_ProgressBar()] if verbose != 0 and not has_bar else []
        super().__init__([*callbacks, *bar], model=model, verbose=verbose, **params)

    def on_train_batch_end(self, batch: int, logs: Mapping[str, tf.Tensor]) -> None:
        self._after_batch("on_train_batch_end", batch, logs)

    def on_test_batch_end(self, batch: int, logs: Mapping[str, tf.Tensor]) -> None:
        self._after_batch("on_test_batch_end", batch, logs)

    def _after_batch(self, hook: str, batch: int, logs: Mapping[str, tf.Tensor]) -> None:
        numbers = None
        for callback in self.callbacks:
            if isinstance(callback, TakesTensors):
                getattr(callback, hook)(batch, logs)
            elif _reads_batches(callback, hook):
                numbers = numbers or to_numbers(logs)
                getattr(callback, hook)(batch, numbers)


def _reads_batches(callback: keras.callbacks.Callback, hook: str) -> bool:
    if type(callback) is keras.callbacks.ModelCheckpoint and callback.save_freq == "epoch":
        return False
    methods = {name: getattr(callback, name, None) for name in (hook, "on_batch_end")}
    return any(
        getattr(method, "__func__", method) is not getattr(keras.callbacks.Callback, name)
        for name, method in methods.items()
    )


@contextlib.contextmanager
def with_monitor_modes(callbacks: Sequence[keras.callbacks.Callback], metrics: ModelMetrics) -> Iterator[None]:
    """Meanwhile `EarlyStopping` and its like know whether the metric that they watch should rise or fall."""
    modes = {each.name: "min" if each.name.endswith("loss") else monitor_mode(each.metric) for each in metrics.logged}
    with contextlib.ExitStack() as afterwards:
        for callback in callbacks:
            if getattr(callback, "mode", None) == "auto" and isinstance(getattr(callback, "monitor", None), str):
                callback.mode = modes.get(callback.monitor.removeprefix("val_")) or "auto"
                afterwards.callback(setattr, callback, "mode", "auto")
        yield


def around_predictions(
    batches: Iterator[BatchOutputs], model: keras.Model, callbacks: Any, verbose: int | str, steps: int | None
) -> Iterator[BatchOutputs]:
    everyone = Callbacks(as_list(callbacks), model, verbose, epochs=1, steps=steps or None)
    model.stop_predicting = False
    everyone.on_predict_begin()
    for step, batch in enumerate(batches):
        everyone.on_predict_batch_begin(step)
        yield batch
        everyone.on_predict_batch_end(step, {"outputs": batch[1]})
        if model.stop_predicting:
            break
    everyone.on_predict_end()
