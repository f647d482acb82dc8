"""Layer normalisation whose statistics are always float32."""

from typing import Any

import keras
import tensorflow as tf

from keras_bert.layers.graph_kind import is_for_this_cpu, is_plain

_FUSED_FROM = 64 * 768


class LayerNorm(keras.layers.Layer):
    """Normalises each token of [tokens, hidden]."""

    def __init__(self, epsilon: float, use_bias: bool = True, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.epsilon, self.use_bias = epsilon, use_bias

    def build(self, input_shape: tuple[int | None, ...]) -> None:
        self.gamma = self.add_weight(input_shape[-1:], "ones", name="gamma", autocast=False)
        self.beta = self.add_weight(input_shape[-1:], "zeros", name="beta", autocast=False) if self.use_bias else 0.0

    def call(self, x: tf.Tensor, training: bool = False) -> tf.Tensor:
        # The fused kernel is oneDNN's, which TensorFlow turns on for CPUs with bfloat16. Without it that route is six
        # times slower. TensorFlow also puts it into graphs on a GPU, which cannot run it.
        if x.dtype == tf.bfloat16 and not training and is_for_this_cpu() and not is_plain():
            # It takes longer to set up than a few tokens take without it.
            return tf.cond(tf.size(x) > _FUSED_FROM, lambda: self._fusable(x), lambda: self._plain(x))
        return self._plain(x)

    def _plain(self, x: tf.Tensor) -> tf.Tensor:
        wide = tf.cast(x, tf.float32)
        centered = wide - tf.reduce_mean(wide, -1, keepdims=True)
        variance = tf.reduce_mean(tf.square(centered), -1, keepdims=True)
        normalized = centered * tf.math.rsqrt(variance + self.epsilon)
        return tf.cast(normalized * tf.cast(self.gamma, tf.float32) + tf.cast(self.beta, tf.float32), x.dtype)

    def _fusable(self, x: tf.Tensor) -> tf.Tensor:
        """The same, as batch normalisation with a channel for each token: TensorFlow makes one kernel of this."""
        tokens, empty = tf.shape(x)[0], tf.constant([])
        normalized = tf.raw_ops.FusedBatchNormV3(
            x=tf.reshape(x, [1, tokens, x.shape[-1], 1]),
            scale=tf.fill([tokens], 1.0),
            offset=tf.fill([tokens], 0.0),
            mean=empty,
            variance=empty,
            epsilon=self.epsilon,
            data_format="NCHW",
        ).y
        return tf.reshape(normalized, tf.shape(x)) * tf.cast(self.gamma, x.dtype) + tf.cast(self.beta, x.dtype)
