"""A dense layer on a text's vector, as sentence-transformers has it."""

from typing import Any

import keras
import tensorflow as tf


class Projection(keras.layers.Layer):
    """With `residual` the input is added to the output, through a second matrix if their widths differ."""

    def __init__(self, width: int, units: int, activation: str, use_bias: bool, residual: bool, **kwargs: Any) -> None:
        super().__init__(dtype="float32", **kwargs)
        self.residual = residual
        self.linear = keras.layers.Dense(units, activation, use_bias, name="linear", dtype="float32")
        self.shortcut = None
        if residual and units != width:
            self.shortcut = keras.layers.Dense(units, use_bias=False, name="shortcut", dtype="float32")
        self.build((None, width))

    def build(self, input_shape: tuple[int | None, ...]) -> None:
        for layer in self.parts().values():
            layer.build(input_shape)

    def parts(self) -> dict[str, keras.layers.Dense]:
        """By their stored names."""
        return {"linear": self.linear} | ({"residual": self.shortcut} if self.shortcut else {})

    def call(self, x: tf.Tensor) -> tf.Tensor:
        if not self.residual:
            return self.linear(x)
        return self.linear(x) + (self.shortcut(x) if self.shortcut else x)
