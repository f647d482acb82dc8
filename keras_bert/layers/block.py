"""One Transformer block, with its norms after each sum or before each part."""

from typing import Any

import keras
import tensorflow as tf

from keras_bert.config.bert_config import BertConfig
from keras_bert.layers.activations import activate, activate_gated
from keras_bert.layers.attention import SelfAttention
from keras_bert.layers.dense import encoder_dense
from keras_bert.layers.design import Design
from keras_bert.layers.dropout import branch, dropout
from keras_bert.layers.layout import PaddedLayout
from keras_bert.layers.normalization import LayerNorm
from keras_bert.layers.scorer import Scorer


class TransformerBlock(keras.layers.Layer):
    """Attention, then a feed-forward network. Each is added to its input and the sum is normalised."""

    def __init__(self, config: BertConfig, design: Design, index: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.config, self.design, self.index = config, design, index
        self._activate = activate_gated if design.is_gated else activate
        bias, policy = design.has_biases, self.dtype_policy
        self.attention = SelfAttention(config, index, bias, name="attention", dtype=policy)
        self.attention_output = encoder_dense(config, "attention_output", config.hidden_size, bias, policy)
        self.attention_norm = self.new_norm("attention_norm")
        self.expand = encoder_dense(config, "expand", config.intermediate_size * (1 + design.is_gated), bias, policy)
        self.contract = encoder_dense(config, "contract", config.hidden_size, bias, policy)
        self.output_norm = self.new_norm("output_norm")

    def new_norm(self, name: str) -> keras.Layer:
        return LayerNorm(self.config.layer_norm_eps, self.design.has_biases, name=name, dtype=self.dtype_policy)

    def dropout_rates(self) -> tuple[float, float, float]:
        """After attention, inside the feed-forward network, and after it."""
        return self.config.hidden_dropout_prob, 0.0, self.config.hidden_dropout_prob

    def build(self, input_shape: tuple[int | None, ...]) -> None:
        for layer in (self.attention, self.attention_output, self.attention_norm, self.expand, self.output_norm):
            layer.build(input_shape)
        self.contract.build((None, self.config.intermediate_size))

    def call(
        self,
        x: tf.Tensor,
        *,
        layout: PaddedLayout,
        scorer: Scorer,
        positions: tf.Tensor | None = None,
        seed: tf.Tensor | None = None,
        training: bool = False,
    ) -> tuple[tf.Tensor, tf.Tensor | None]:
        """[tokens, hidden] to the same, or to [batch * positions, hidden], and the attention maps."""
        rates, attention_input = self.dropout_rates(), self.before(self.attention_norm, x)
        context, maps = self.attention(attention_input, layout=layout, scorer=scorer, positions=positions, seed=seed)
        if positions is not None:
            x = layout.pick(x, positions)
        x = self.after(self.attention_norm, dropout(self.attention_output(context), rates[0], branch(seed, 1)) + x)
        wide = self._activate(self.config.hidden_act, self.expand(self.before(self.output_norm, x)), training)
        narrow = self.contract(dropout(wide, rates[1], branch(seed, 3)))
        return self.after(self.output_norm, dropout(narrow, rates[2], branch(seed, 2)) + x), maps

    def kind(self) -> str:
        """Equal for blocks of one encoder that would compute the same from the same weights."""
        weights = [(weight.name, tuple(weight.shape), weight.trainable) for weight in self.weights]
        layers = [(layer.dtype_policy.name, getattr(layer, "lora_alpha", None)) for layer in self.parts().values()]
        return repr((type(self), self.trainable, weights, layers))

    def before(self, norm: LayerNorm, x: tf.Tensor) -> tf.Tensor:
        return x

    def after(self, norm: LayerNorm, total: tf.Tensor) -> tf.Tensor:
        return norm(total)

    def parts(self) -> dict[str | tuple[str, ...], keras.Layer]:
        at = f"encoder.layer.{self.index}"
        return {
            tuple(f"{at}.attention.self.{part}" for part in ("query", "key", "value")): self.attention.qkv,
            f"{at}.attention.output.dense": self.attention_output,
            f"{at}.attention.output.LayerNorm": self.attention_norm,
            f"{at}.intermediate.dense": self.expand,
            f"{at}.output.dense": self.contract,
            f"{at}.output.LayerNorm": self.output_norm,
        }


class PreNormBlock(TransformerBlock):
    """Each part reads its input normalised, and the sums are left alone until the end of the last block."""

    def __init__(self, config: BertConfig, design: Design, index: int, **kwargs: Any) -> None:
        super().__init__(config, design, index, **kwargs)
        self.final_norm = None
        if index == config.num_hidden_layers - 1:
            self.final_norm = self.new_norm("final_norm")
            self.final_norm.build((None, config.hidden_size))

    def before(self, norm: LayerNorm, x: tf.Tensor) -> tf.Tensor:
        return norm(x)

    def after(self, norm: LayerNorm, total: tf.Tensor) -> tf.Tensor:
        return self.final_norm(total) if self.final_norm and norm is self.output_norm else total

    def parts(self) -> dict[str | tuple[str, ...], keras.Layer]:
        return super().parts() | ({"encoder.LayerNorm": self.final_norm} if self.final_norm else {})
