"""The input representation: Figure 2 of the paper."""

from typing import Any

import keras
import tensorflow as tf

from keras_bert.config import BertConfig
from keras_bert.layers.dense import Dense
from keras_bert.layers.dropout import dropout
from keras_bert.layers.initializers import encoder_initializer
from keras_bert.layers.normalization import LayerNorm


class Embeddings(keras.layers.Layer):
    """The sum of a token, a segment and a position embedding, normalised.

    DistilBERT has no segments. ELECTRA's embeddings may be narrower than its blocks, and are then projected.
    """

    def __init__(self, config: BertConfig, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.config = config
        self.norm = LayerNorm(config.layer_norm_eps, name="norm", dtype=self.dtype_policy)
        self.projection = None
        if config.embedding_width != config.hidden_size:
            start = encoder_initializer(config)
            self.projection = Dense(
                config.hidden_size, kernel_initializer=start, name="projection", dtype=self.dtype_policy
            )

    def build(self, input_shape: object = None) -> None:
        def table(name: str, rows: int) -> keras.Variable:
            # Not cast as a whole under mixed precision: only the rows that are looked up are.
            shape = (rows, self.config.embedding_width)
            return self.add_weight(shape, encoder_initializer(self.config), name=name, autocast=False)

        self.words = table("words", self.config.vocab_size)
        self.segments = table("segments", self.config.type_vocab_size) if self.config.traits.has_segments else None
        self.positions = table("positions", self.config.max_position_embeddings)
        self.norm.build((None, self.config.embedding_width))
        if self.projection is not None:
            self.projection.build((None, self.config.embedding_width))

    def call(
        self, word_ids: tf.Tensor, type_ids: tf.Tensor, position_ids: tf.Tensor, seed: tf.Tensor | None = None
    ) -> tf.Tensor:
        """Three vectors of ids, [tokens], to [tokens, hidden]."""
        x = _look_up(self.words, word_ids)
        if self.segments is not None:
            x += _look_up(self.segments, type_ids)
        x = dropout(self.norm(x + _look_up(self.positions, position_ids)), self.config.hidden_dropout_prob, seed)
        return x if self.projection is None else self.projection(x)


def _look_up(table: keras.Variable, ids: tf.Tensor) -> tf.Tensor:
    # Gathering from the variable itself would put it in a mode where each whole read, like the decoder's, copies it.
    return tf.gather(tf.convert_to_tensor(table), ids)
