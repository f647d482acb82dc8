"""Comparing a reloaded export with the model that the caller gave."""

import re

import numpy as np
import tensorflow as tf

from keras_bert.errors import InputError
from keras_bert.layers.layout import MASKED
from keras_bert.serving.servable import Servable

FLOAT32_TOLERANCE = 1e-3  # For each number.
LOW_PRECISION_TOLERANCE = 0.1  # For the root mean square.


def check_export(path: str, servable: Servable) -> None:
    """Compares the real numbers, where there are any. What is decided from them may tip either way at a near tie."""
    loaded = tf.saved_model.load(path)
    for name, request in servable.requests.items():
        reference = servable.references[name]
        try:
            actual = loaded.signatures[name](**request)
        except tf.errors.InvalidArgumentError as error:
            if not (limit := re.search(r"max_\w+=\d+", error.message)):
                raise
            raise InputError(f"{limit[0]} is too low even for the export's own warm-up requests.") from None
        expected = reference.function(*request.values())
        stable = [key for key in expected if key not in reference.unstable]
        for key in [key for key in stable if expected[key].dtype.is_floating] or stable:
            if key not in actual or not _agree(actual[key], expected[key], servable.is_float32):
                raise InputError(f"The export's {name}/{key} is not the model's, or is NaN, so nothing was written.")


def _agree(actual: tf.Tensor, expected: tf.Tensor, is_float32: bool) -> bool:
    if actual.shape != expected.shape:
        return False
    if not expected.dtype.is_floating:
        return not is_float32 or bool(np.array_equal(actual, expected))
    found, wanted = (tf.cast(each, tf.float32).numpy() for each in (actual, expected))
    real = ~(wanted <= MASKED / 2)
    if not real.any():
        return True
    found, wanted = found[real], wanted[real]
    if is_float32:
        scale = max(1.0, float(np.median(np.abs(wanted))))
        return bool(np.allclose(found, wanted, FLOAT32_TOLERANCE, FLOAT32_TOLERANCE * scale))
    return relative_error(found, wanted) <= LOW_PRECISION_TOLERANCE


def relative_error(found: np.ndarray, wanted: np.ndarray, least_size: float = 1.0) -> float:
    """The error's root mean square as a share of the values' own, or of `least_size` if they are smaller."""
    return _root_mean_square(found - wanted) / max(least_size, _root_mean_square(wanted))


def _root_mean_square(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(np.square(values))))
