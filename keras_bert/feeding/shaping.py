"""Padding batches of ids to the shape of a bucket, on the host. Every replica of a step gets the same shape."""

import math
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from keras_bert.feeding.batches import Batch, resized
from keras_bert.feeding.buckets import Shape
from keras_bert.feeding.encoding import Encoding
from keras_bert.layers.packed import TokenBudget


def mask_of(batch: Batch) -> np.ndarray:
    mask: np.ndarray = (batch[0] if isinstance(batch, tuple) else batch)["input_mask"]
    return mask


def needed_shape(shares: Sequence[Batch], parts: int) -> Shape:
    """The smallest that holds each micro-batch of each replica's share."""
    return Shape.covering([Shape.needed_by(mask) for share in shares for mask in _split(mask_of(share), parts)])


def padded(
    shares: Sequence[Batch], shape: Shape, parts: int, encoding: Encoding, lengths_vary: bool
) -> tuple[list[Batch], TokenBudget]:
    """The shares with empty rows after each micro-batch, and the budget that the tokens of a micro-batch fit.

    If `lengths_vary` from batch to batch, the ids are also cut or padded to the shape's width.
    """

    def with_rows(column: np.ndarray) -> np.ndarray:
        return np.concatenate([resized(part, 0, shape.rows) for part in _split(column, parts)])

    if lengths_vary:
        longest = needed_shape(shares, parts).width  # Past the model's limit, the encoder must see it to refuse it.
        length = max(min(shape.width, encoding.config.max_position_embeddings), longest)
        shares = [encoding.with_length(share, length) for share in shares]
    _, *texts_per_row, length = mask_of(shares[0]).shape
    width = min(shape.width, length)
    budget = TokenBudget(width, min(shape.slots, shape.rows * math.prod(texts_per_row) * width))
    return tf.nest.map_structure(with_rows, list(shares)), budget


def _split(column: np.ndarray, parts: int) -> list[np.ndarray]:
    """Into micro-batches, as the uncompiled step divides it."""
    size = max(-(-len(column) // parts), 1)
    return np.split(resized(column, 0, size * parts), parts)
