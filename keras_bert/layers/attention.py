"""Multi-head self-attention."""

import functools
from typing import Any

import keras
import tensorflow as tf

from keras_bert.config.bert_config import BertConfig
from keras_bert.layers.dense import encoder_dense
from keras_bert.layers.layout import PaddedLayout, merge_rows
from keras_bert.layers.scorer import Place, Scorer


class SelfAttention(keras.layers.Layer):
    """softmax(score(Q, K)) V for each head, with Q, K and V from one matrix."""

    def __init__(self, config: BertConfig, index: int, use_bias: bool, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.config, self.index = config, index
        self.qkv = encoder_dense(config, "qkv", 3 * config.hidden_size, use_bias, self.dtype_policy)

    def build(self, input_shape: tuple[int | None, ...]) -> None:
        self.qkv.build(input_shape)

    def call(
        self, x: tf.Tensor, *, layout: PaddedLayout, scorer: Scorer, positions: tf.Tensor | None, seed: tf.Tensor | None
    ) -> tuple[tf.Tensor, tf.Tensor | None]:
        """The context of every token, or only of those at `positions`, and the attention maps if rows are whole."""
        return layout.attend(functools.partial(self._attend, scorer), self.qkv(x), positions, seed)

    def _attend(
        self, scorer: Scorer, qkv: tf.Tensor, layout: PaddedLayout, positions: tf.Tensor | None, seed: tf.Tensor | None
    ) -> tuple[tf.Tensor, tf.Tensor | None]:
        query, key, value = layout.split_heads(qkv)  # each [batch, heads, width, head size]
        if qkv.dtype == tf.float16:  # Scores can pass its largest value.
            query, key = tf.cast(query, tf.float32), tf.cast(key, tf.float32)
        place = Place(scorer.reach(self.index), self.qkv, positions, seed)
        context, maps = scorer.attend(query, key, value, layout, place)
        return layout.merge_heads(context) if positions is None else merge_rows(context), maps
