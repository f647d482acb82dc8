"""Batches that Python makes one at a time: a `PyDataset` or a generator."""

import itertools
import random
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import keras
import tensorflow as tf

from keras_bert.errors import InputError
from keras_bert.feeding.batches import Batch, any_size

Stream: TypeAlias = keras.utils.PyDataset | Iterator[Any]


def is_stream(x: object) -> bool:
    return isinstance(x, keras.utils.PyDataset | Iterator) and not isinstance(x, tf.data.Dataset)


def peek(stream: Stream) -> tuple[Any, Stream]:
    """The first batch, and the stream with that batch still in it."""
    if isinstance(stream, keras.utils.PyDataset):
        first = [stream[0]] if stream.num_batches != 0 else []
    else:
        first = list(itertools.islice(stream, 1))
        stream = itertools.chain(first, stream)
    if not first:
        raise InputError("There are no examples.")
    return first[0], stream


def to_dataset(stream: Stream, convert: Callable[[Any], Batch], seed: int | None) -> tf.data.Dataset:
    """`convert` turns each batch into tensors. With a `seed`, a `PyDataset`'s batches come in random order."""
    first, stream = peek(stream)
    spec, rng = tf.nest.map_structure(any_size, convert(first)), None if seed is None else random.Random(seed)
    if not isinstance(stream, keras.utils.PyDataset):
        return tf.data.Dataset.from_generator(lambda: map(convert, stream), output_signature=spec)
    dataset = tf.data.Dataset.from_generator(lambda: map(convert, _epoch(stream, rng)), output_signature=spec)
    count = stream.num_batches
    return dataset if count is None else dataset.apply(tf.data.experimental.assert_cardinality(count))


def _epoch(dataset: keras.utils.PyDataset, rng: random.Random | None) -> Iterator[Any]:
    dataset.on_epoch_begin()
    if dataset.num_batches is None:
        yield from map(dataset.__getitem__, itertools.count())
    order = list(range(dataset.num_batches))
    if rng is not None:
        rng.shuffle(order)
    for index in order[:-1]:
        yield dataset[index]
    last = dataset[order[-1]]
    dataset.on_epoch_end()  # Keras asks for nothing after the last batch, so this cannot wait.
    yield last


def refuse_one_pass(x: object, steps: int | None, argument: str) -> None:
    if isinstance(x, Iterator) and not steps:
        raise InputError(f"A generator can be read only once. For several epochs, make it endless and give {argument}.")
