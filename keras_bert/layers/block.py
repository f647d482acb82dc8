"""One Transformer block."""

from typing import Any

import keras
import tensorflow as tf

from keras_bert.config import BertConfig
from keras_bert.layers.activations import activate
from keras_bert.layers.attention import SelfAttention
from keras_bert.layers.dense import Dense
from keras_bert.layers.dropout import branch, dropout
from keras_bert.layers.initializers import encoder_initializer
from keras_bert.layers.layout import PaddedLayout
from keras_bert.layers.normalization import LayerNorm


class TransformerBlock(keras.layers.Layer):
    """Attention, then a feed-forward network. Each is added to its input and the sum is normalised."""

    def __init__(self, config: BertConfig, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.config = config
        policy = self.dtype_policy

        def dense(name: str, units: int) -> Dense:
            return Dense(units, kernel_initializer=encoder_initializer(config), name=name, dtype=policy)

        self.attention = SelfAttention(config, name="attention", dtype=policy)
        self.attention_output = dense("attention_output", config.hidden_size)
        self.attention_norm = LayerNorm(config.layer_norm_eps, name="attention_norm", dtype=policy)
        self.expand = dense("expand", config.intermediate_size)
        self.contract = dense("contract", config.hidden_size)
        self.output_norm = LayerNorm(config.layer_norm_eps, name="output_norm", dtype=policy)

    def build(self, input_shape: tuple[int | None, ...]) -> None:
        for layer in (self.attention, self.attention_output, self.attention_norm, self.expand, self.output_norm):
            layer.build(input_shape)
        self.contract.build((None, self.config.intermediate_size))

    def call(
        self,
        x: tf.Tensor,
        *,
        layout: PaddedLayout,
        positions: tf.Tensor | None = None,
        seed: tf.Tensor | None = None,
        training: bool = False,
    ) -> tuple[tf.Tensor, tf.Tensor | None]:
        """[tokens, hidden] to the same, or to [batch * positions, hidden], and the attention maps."""
        rate = self.config.hidden_dropout_prob
        context, maps = self.attention(x, layout=layout, positions=positions, seed=seed)
        if positions is not None:
            x = layout.pick(x, positions)
        x = self.attention_norm(dropout(self.attention_output(context), rate, branch(seed, 1)) + x)
        wide = activate(self.config.hidden_act, self.expand(x), training)
        return self.output_norm(dropout(self.contract(wide), rate, branch(seed, 2)) + x), maps
