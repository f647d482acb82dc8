"""Multi-head self-attention."""

from typing import Any

import keras
import tensorflow as tf

from keras_bert.config import BertConfig
from keras_bert.layers.dense import Dense
from keras_bert.layers.dropout import dropout
from keras_bert.layers.initializers import encoder_initializer
from keras_bert.layers.layout import PaddedLayout, merge_rows


class SelfAttention(keras.layers.Layer):
    """softmax(QKᵀ / √d) V for each head, with Q, K and V from one matrix."""

    def __init__(self, config: BertConfig, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.config = config
        self.qkv = Dense(
            3 * config.hidden_size, kernel_initializer=encoder_initializer(config), name="qkv", dtype=self.dtype_policy
        )

    def build(self, input_shape: tuple[int | None, ...]) -> None:
        self.qkv.build(input_shape)

    def call(
        self, x: tf.Tensor, *, layout: PaddedLayout, positions: tf.Tensor | None, seed: tf.Tensor | None
    ) -> tuple[tf.Tensor, tf.Tensor | None]:
        """The context of every token, or only of those at `positions`, and the attention maps if rows are whole."""
        return layout.attend(self._attend, self.qkv(x), positions, seed)

    def _attend(
        self, qkv: tf.Tensor, layout: PaddedLayout, positions: tf.Tensor | None, seed: tf.Tensor | None
    ) -> tuple[tf.Tensor, tf.Tensor]:
        query, key, value = layout.split_heads(qkv)  # each [batch, heads, width, head size]
        if positions is not None:
            query = tf.gather(query, tf.minimum(positions, layout.width - 1), axis=2, batch_dims=1)
        if qkv.dtype == tf.float16:  # Scores can pass its largest value.
            query, key = tf.cast(query, tf.float32), tf.cast(key, tf.float32)

        scores = tf.matmul(query, key, transpose_b=True) * key.shape[-1] ** -0.5  # [batch, heads, queries, width]
        maps = tf.cast(tf.nn.softmax(scores + layout.attention_bias(positions, scores.dtype)), qkv.dtype)
        context = tf.matmul(dropout(maps, self.config.attention_probs_dropout_prob, seed), value)
        return layout.merge_heads(context) if positions is None else merge_rows(context), maps
