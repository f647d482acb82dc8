"""How attention scores a query against a key."""

from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import keras
import tensorflow as tf

from keras_bert.config.bert_config import BertConfig
from keras_bert.layers.dropout import dropout
from keras_bert.layers.layout import PaddedLayout

# Layers and variables by their stored names. A dense layer that is stored in pieces, as Q, K and V are, has several.
Parts = Mapping[str, keras.Layer | keras.Variable] | Mapping[str | tuple[str, ...], keras.Layer]


class Place(NamedTuple):
    """What a scorer knows of a block. It is not told the block's number, since like blocks share one graph."""

    reach: int | None  # As `Scorer.reach` gives it.
    qkv: keras.layers.Dense
    wanted: tf.Tensor | None  # The positions whose results will be read, if not all.
    seed: tf.Tensor | None

    def pick(self, x: tf.Tensor) -> tf.Tensor:
        """The wanted queries of [batch, heads, queries, any]."""
        if self.wanted is None:
            return x
        return tf.gather(x, tf.minimum(self.wanted, tf.shape(x)[2] - 1), axis=2, batch_dims=1)

    def positions(self, key: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Those of the queries, [batch or 1, 1, queries], and of the keys, [keys]."""
        keys = tf.range(tf.shape(key)[2])
        return tf.expand_dims(keys[None] if self.wanted is None else self.wanted, 1), keys


class Scorer(keras.layers.Layer):
    """QKᵀ / √d. An encoder has one scorer for all its blocks, so a subclass's weights are shared among them."""

    NEEDS_EVERY_QUERY: ClassVar[bool] = False  # Or else `score` gets only those whose results will be read.

    def __init__(self, config: BertConfig, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.config = config

    def build(self, input_shape: object) -> None:
        """A subclass makes its weights here, and names them in `parts`."""

    def score(self, query: tf.Tensor, key: tf.Tensor, place: Place) -> tf.Tensor:
        """From two of [batch, heads, positions, head size] to [batch, heads, queries, keys]."""
        return tf.matmul(query, key, transpose_b=True) * key.shape[-1] ** -0.5

    def attend(
        self, query: tf.Tensor, key: tf.Tensor, value: tf.Tensor, layout: PaddedLayout, place: Place
    ) -> tuple[tf.Tensor, tf.Tensor | None]:
        """Each wanted query's context, and the attention maps."""
        if self.NEEDS_EVERY_QUERY:
            scores = place.pick(self.score(query, key, place._replace(wanted=None)))
        else:
            scores = self.score(place.pick(query), key, place)
        maps = tf.cast(tf.nn.softmax(scores + layout.attention_bias(place.wanted, scores.dtype)), value.dtype)
        return tf.matmul(dropout(maps, self.config.attention_probs_dropout_prob, place.seed), value), maps

    def reach(self, block: int) -> int | None:
        """How many positions to either side a query of this block sees, if not all."""
        return None

    def parts(self) -> Parts:
        return {}
