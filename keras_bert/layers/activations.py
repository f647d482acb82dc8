"""The activations that `BertConfig.hidden_act` names."""

import math
from collections.abc import Callable

import tensorflow as tf

from keras_bert.internals import gradients_owned_by_graph
from keras_bert.layers.graph_kind import is_converted

_Gradient = Callable[[tf.Tensor], tf.Tensor]
_OUTER, _CUBIC = math.sqrt(2 / math.pi), 0.044715


def activate(name: str, x: tf.Tensor, training: bool) -> tf.Tensor:
    """For inference, TensorFlow folds its own GELU into the matrix product before it.

    Training needs that product, so nothing is folded, and derivatives written by hand make fewer passes over memory.
    """
    if name == "silu":  # TensorFlow's own has a derivative that a SavedModel cannot hold.
        return x * tf.sigmoid(x)
    if name not in ("gelu", "gelu_erf"):
        return {"relu": tf.nn.relu, "tanh": tf.tanh, "linear": tf.identity}[name](x)
    if name == "gelu_erf" and is_converted():  # TensorFlow's own uses Erfc, which ONNX lacks.
        return 0.5 * x * (1.0 + tf.math.erf(x / math.sqrt(2)))
    if not training:
        return tf.nn.gelu(x, approximate=name == "gelu")
    with gradients_owned_by_graph():
        return _tanh_gelu(x) if name == "gelu" else _erf_gelu(x)


@tf.custom_gradient
def _erf_gelu(x: tf.Tensor) -> tuple[tf.Tensor, _Gradient]:
    """x·Φ(x), whose derivative is Φ(x) + x·φ(x)."""
    cdf = tf.math.erf(x * math.sqrt(0.5)) * 0.5 + 0.5
    return x * cdf, lambda dy: (tf.exp(tf.square(x) * -0.5) * x * (_OUTER / 2) + cdf) * dy


@tf.custom_gradient
def _tanh_gelu(x: tf.Tensor) -> tuple[tf.Tensor, _Gradient]:
    """x·c for c = (1 + tanh u) / 2 and u = √(2/π)·(x + 0.044715·x³). The derivative of c is 2·c·(1 - c)·u′."""
    # Far from zero c is 0 or 1. Clipping keeps the cube within float16.
    near = tf.clip_by_value(x, -20, 20) if x.dtype == tf.float16 else x
    cdf = tf.tanh((tf.square(near) * (_OUTER * _CUBIC) + _OUTER) * near) * 0.5 + 0.5
    y = x * cdf
    return y, lambda dy: ((tf.square(near) * (6 * _OUTER * _CUBIC) + 2 * _OUTER) * ((1 - cdf) * y) + cdf) * dy


def activate_gated(name: str, x: tf.Tensor, training: bool) -> tf.Tensor:
    """The first half, activated, times the second (Shazeer, 2020)."""
    first, gate = tf.split(x, 2, -1)
    return activate(name, first, training) * gate
