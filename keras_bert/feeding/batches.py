"""Batches of rows that are held in memory, and padding a batch with rows that count for nothing."""

from typing import Any, TypeVar

import numpy as np
import tensorflow as tf

from keras_bert.layers.layout import shape_of

Nest = TypeVar("Nest")  # Tensors with a row for each example, in tuples and dicts.
Batch = tuple[Any, ...] | dict[str, tf.Tensor]  # (inputs, labels) with any weights, or inputs alone.


def count_rows(batch: object) -> int | tf.Tensor:
    return shape_of(tf.nest.flatten(batch)[0])[0]


def pad_rows(batch: Nest, multiple: int) -> Nest:
    """Appends rows of zeros up to a multiple, which is at least one row. A row with no input mask has no targets."""
    rows = count_rows(batch)
    is_empty = int(rows == 0) if isinstance(rows, int) else tf.cast(rows == 0, tf.int32)
    missing = -rows % multiple + multiple * is_empty
    if isinstance(missing, int) and missing == 0:
        return batch

    def pad(column: tf.Tensor) -> tf.Tensor:
        return tf.concat([column, tf.zeros([missing, *shape_of(column)[1:]], column.dtype)], 0)

    return tf.nest.map_structure(pad, batch)


def resized(column: np.ndarray, axis: int, size: int) -> np.ndarray:
    """Cut, or padded with zeros, along one axis."""
    result = np.zeros(
        [size if each == axis % column.ndim else old for each, old in enumerate(column.shape)], column.dtype
    )
    overlap = tuple(map(slice, np.minimum(result.shape, column.shape)))
    result[overlap] = column[overlap]
    return result


def split_rows(batch: Nest, parts: int) -> Nest:
    """[rows, ...] to [parts, rows / parts, ...]."""

    def split(column: tf.Tensor) -> tf.Tensor:
        rows, *rest = shape_of(column)
        return tf.reshape(column, [parts, rows // parts, *rest])

    return tf.nest.map_structure(split, batch)


def join_rows(stacked: Nest) -> Nest:
    return tf.nest.map_structure(lambda column: tf.reshape(column, [-1, *shape_of(column)[2:]]), stacked)


def fill_batches(dataset: tf.data.Dataset, batch_size: int) -> tf.data.Dataset:
    """Gives every batch the same static number of rows."""

    def fill(*batch: Any) -> Any:
        padded = pad_rows(batch if len(batch) > 1 else batch[0], batch_size)
        return tf.nest.map_structure(lambda column: tf.ensure_shape(column, [batch_size, *column.shape[1:]]), padded)

    return dataset.map(fill)


def one_pass(count: int, batch_size: int, seed: int | None) -> tf.data.Dataset:
    """Batches of row numbers. With a `seed` they come in a new random order each time that they are read."""
    numbers = tf.data.Dataset.range(count)
    return (numbers if seed is None else numbers.shuffle(count, seed)).batch(batch_size)


def endless_passes(count: int, batch_size: int, seed: int, start_step: int) -> tf.data.Dataset:
    """Full batches of row numbers from one shuffled epoch after another, taken up at any step."""
    first_epoch, skipped = divmod(start_step * batch_size, count)

    def shuffled(epoch: tf.Tensor) -> tf.data.Dataset:
        order = tf.random.experimental.stateless_shuffle(tf.range(count, dtype=tf.int64), tf.stack([seed, epoch]))
        return tf.data.Dataset.from_tensor_slices(order)

    return tf.data.Dataset.counter(first_epoch).flat_map(shuffled).skip(skipped).batch(batch_size, drop_remainder=True)


def take_rows(columns: Batch, numbers: tf.data.Dataset) -> tf.data.Dataset:
    return numbers.map(lambda rows: tf.nest.map_structure(lambda column: tf.gather(column, rows), columns))


def any_size(value: tf.Tensor | tf.RaggedTensor) -> tf.TensorSpec | tf.RaggedTensorSpec:
    if isinstance(value, tf.RaggedTensor):
        inner = value.flat_values.shape[1:].as_list()
        shape = [None] * (value.ragged_rank + 1) + inner
        return tf.RaggedTensorSpec(shape, value.dtype, value.ragged_rank, value.row_splits.dtype)
    return tf.TensorSpec([None] * value.shape.rank, value.dtype)
