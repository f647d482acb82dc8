"""Calling Keras's callbacks without making the host wait for the device.

Keras turns each step's logs into numbers, which waits for that step to end. Here only a callback that reads them does.
"""

import time
from collections.abc import Mapping, Sequence
from typing import Any

import keras
import tensorflow as tf

_SECONDS_BETWEEN_LINES = 0.5


def to_numbers(logs: Mapping[str, tf.Tensor]) -> dict[str, Any]:
    return {name: value.numpy() if value.shape.rank else float(value) for name, value in logs.items()}


class TakesTensors(keras.callbacks.Callback):
    """A callback whose logs of a batch are still tensors on the device."""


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
