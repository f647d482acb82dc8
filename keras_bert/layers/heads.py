"""The output layers."""

from typing import Any

import keras
import tensorflow as tf

from keras_bert.config.bert_config import BertConfig
from keras_bert.layers.activations import activate
from keras_bert.layers.design import Design
from keras_bert.layers.initializers import truncated_normal
from keras_bert.layers.layout import shape_of
from keras_bert.layers.normalization import LayerNorm


def output_layer(config: BertConfig, units: int, name: str) -> keras.layers.Dense:
    """The one layer that a task adds. It is small, so it stays float32 and logits lose nothing."""
    layer = keras.layers.Dense(units, kernel_initializer=truncated_normal(config), name=name, dtype="float32")
    layer.build((None, config.hidden_size))
    return layer


class WordDecoder(keras.layers.Layer):
    """Scores each word of the vocabulary. Its matrix is the word embedding table, which is passed in."""

    def __init__(self, config: BertConfig, design: Design, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.supports_masking = True
        self.config = config

    def build(self, input_shape: object = None) -> None:
        self.bias = self.add_weight((self.config.vocab_size,), "zeros", name="bias")

    def transformed(self, x: tf.Tensor, training: bool) -> tf.Tensor:
        return x

    def last_norm(self, pooler: keras.Layer) -> LayerNorm:
        """The one that the decoder reads. Here that is the pooler's, which every head shares."""
        norm: LayerNorm = pooler.norm
        return norm

    def call(self, states: tf.Tensor, word_embeddings: tf.Tensor, training: bool = False) -> tf.Tensor:
        """[..., hidden] to float32 [..., vocabulary]."""
        *leading, hidden = shape_of(states)
        x = self.transformed(tf.reshape(states, [-1, hidden]), training)
        logits = tf.nn.bias_add(tf.matmul(x, word_embeddings, transpose_b=True), self.bias)
        return tf.reshape(tf.cast(logits, tf.float32), [*leading, self.config.vocab_size])

    def parts(self) -> dict[str, keras.Layer | keras.Variable]:
        return {"cls.predictions.bias": self.bias}


class MaskedLMHead(WordDecoder):
    """With a dense layer and a norm of its own before the decoder."""

    def __init__(self, config: BertConfig, design: Design, **kwargs: Any) -> None:
        super().__init__(config, design, **kwargs)
        self._activation = design.masked_lm_act or config.hidden_act
        self.transform = keras.layers.Dense(
            config.embedding_width,
            use_bias=design.has_biases,
            kernel_initializer=truncated_normal(config),
            name="transform",
            dtype=self.dtype_policy,
        )
        self.norm = LayerNorm(config.layer_norm_eps, design.has_biases, name="norm", dtype=self.dtype_policy)

    def build(self, input_shape: object = None) -> None:
        self.transform.build((None, self.config.hidden_size))
        self.norm.build((None, self.config.embedding_width))
        super().build(input_shape)

    def transformed(self, x: tf.Tensor, training: bool) -> tf.Tensor:
        return self.norm(activate(self._activation, self.transform(x), training))

    def last_norm(self, pooler: keras.Layer) -> LayerNorm:
        return self.norm

    def parts(self) -> dict[str, keras.Layer | keras.Variable]:
        at = "cls.predictions.transform"
        return {f"{at}.dense": self.transform, f"{at}.LayerNorm": self.norm} | super().parts()
