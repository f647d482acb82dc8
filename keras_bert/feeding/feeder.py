"""The one way from a user's data to batches of ids. What is a pair, a label or a batch is decided here alone."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_bert.corpus.dataset import shard_by_rows
from keras_bert.errors import InputError
from keras_bert.feeding import batches, class_weights, ids, in_memory, streams
from keras_bert.feeding.batches import Batch
from keras_bert.feeding.encoding import ONLY, Encoding
from keras_bert.feeding.in_memory import Data
from keras_bert.text.packing import Inputs
from keras_bert.text.strings import to_python, to_strings

DEFAULT_BATCH_SIZE = 32


def is_in_memory(x: object) -> bool:
    return not isinstance(x, tf.data.Dataset | tf.distribute.DistributedDataset) and not streams.is_stream(x)


def can_be_read_twice(x: object) -> bool:
    """Whether reading some batches uses nothing up. A dataset of unknown length may hide a generator."""
    if isinstance(x, keras.utils.PyDataset):
        return x.num_batches is not None
    return is_in_memory(x) or (isinstance(x, tf.data.Dataset) and int(x.cardinality()) > 0)


@dataclasses.dataclass(frozen=True)
class Feeder:
    """Feeds one call of `fit`, `evaluate` or, unless `labelled`, `predict`."""

    encoding: Encoding
    replicas: int = 1
    batch_size: int = DEFAULT_BATCH_SIZE
    labelled: bool = True
    weigh: Callable[[Data], Data] | None = None

    def weighing(self, class_weight: class_weights.ClassWeights | None, data: Data) -> "Feeder":
        """With weights for the classes of these rows or this dataset."""
        if not class_weight:
            return self

        def labels() -> Iterable[tf.Tensor]:
            if not can_be_read_twice(data.x):
                raise InputError('class_weight="balanced" must count the labels first. For such data, give a dict.')
            return [data.y] if is_in_memory(data.x) else (batch[1] for batch in self.dataset(data))

        return dataclasses.replace(
            self, weigh=class_weights.weigher(self.encoding.outputs.get(ONLY), class_weight, labels)
        )

    def look_at(self, data: Data) -> tuple[Data | None, Data]:
        """What can be seen beforehand of the examples, with their parts named, and the data with nothing used up.

        That is all of what is in memory, the first batch of a stream, and empty columns of a dataset's texts.
        """
        if is_in_memory(data.x):
            return self.named_parts(data), data
        if streams.is_stream(data.x):
            first, stream = streams.peek(data.x)
            return self.named_parts(self._parts_of_batch(first)), data._replace(x=stream)
        if not isinstance(data.x, tf.data.Dataset):
            return None, data
        empty = tf.nest.map_structure(lambda each: tf.zeros([0], each.dtype), data.x.element_spec)
        return Data(self.named_parts(Data.of(empty)).x), data

    def dataset(self, data: Data, seed: int | None = None) -> tf.data.Dataset:
        """One pass over a dataset or a stream. With a `seed`, a `PyDataset` is shuffled."""
        if data.y is not None or data.weights is not None:
            raise InputError("A dataset must hold its own labels and weights: (x, y) or (x, y, sample_weight).")
        return self._from_dataset(data.x) if isinstance(data.x, tf.data.Dataset) else self._from_stream(data.x, seed)

    def count_batches(self, data: Data) -> float | None:
        """Of rows or a dataset, if that is known. Among rows, a last batch that is not full counts as its share."""
        if is_in_memory(data.x):
            return in_memory.count_examples(data.x) / self.batch_size
        return int(self.dataset(data).cardinality()) if can_be_read_twice(data.x) else None

    # Examples in memory.

    def named_parts(self, data: Data) -> Data:
        """With the text and the labels taken out of any table or dict that holds them."""
        x, y, weights = self.encoding.regroup(data._replace(x=in_memory.as_columns(data.x)))
        if in_memory.is_frame(y) and ONLY not in self.encoding.outputs:
            y = in_memory.as_columns(y)
        if ids.has_ids(x):
            held = [x.pop(name) for name in ("labels", "label") if name in x]
            y = next(iter(held), None) if y is None else y
        elif isinstance(x, dict):
            found = self.encoding.pick_fields(x)
            x, y = found.x, found.y if y is None else y
        return Data(x, y, weights) if self.labelled else Data(x)

    def rows(self, data: Data) -> Data:
        """Tensors with a row for each example, or for each window where the task reads examples as several."""
        data = self.named_parts(data)
        with tf.device("CPU"):
            data = data._replace(weights=_weight_rows(data.weights))
            if ids.has_ids(data.x):
                inputs = ids.completed({name: ids.to_tensor(column) for name, column in data.x.items()})
                labels = None if data.y is None else self.encoding.label_rows(data.y)
                rows = Data(ids.checked(_numbers_only(inputs), self.encoding.config), labels, data.weights)
            else:
                rows = self.encoding.text_rows(data)
        in_memory.check_same_count(*tf.nest.flatten(rows.given()))
        return rows

    def filled_rows(self, data: Data) -> Data:
        rows = self.rows(data)
        if not in_memory.count_examples(rows.x):
            raise InputError("There are no examples.")
        return rows

    def one_pass(self, rows: Data, seed: int | None) -> tf.data.Dataset:
        return self._batches_of(rows, batches.one_pass(in_memory.count_examples(rows.x), self.batch_size, seed))

    def endless(self, rows: Data, seed: int, start_step: int) -> tf.data.Dataset:
        numbers = batches.endless_passes(in_memory.count_examples(rows.x), self.batch_size, seed, start_step)
        return self._batches_of(rows, numbers)

    def _batches_of(self, rows: Data, numbers: tf.data.Dataset) -> tf.data.Dataset:
        """A dataset of ids from batches of row numbers."""
        dataset = self._encoded(batches.take_rows(self._element(rows), numbers), Data.of, rows_are_checked=True)
        if self.labelled and self.replicas > 1:
            dataset = batches.fill_batches(dataset, -(-self.batch_size // self.replicas) * self.replicas)
        return shard_by_rows(dataset.prefetch(2))

    # Datasets and streams.

    def _from_dataset(self, dataset: tf.data.Dataset) -> tf.data.Dataset:
        spec = dataset.element_spec
        if not self.encoding.is_batched(spec):
            dataset = dataset.ragged_batch(self.batch_size)
        is_text_alone = self._is_text_alone(spec, lambda: next(iter(dataset), spec)[-1])
        parts_of = Data if is_text_alone else Data.of
        return self._encoded(dataset, lambda element: self.named_parts(parts_of(element)), rows_are_checked=False)

    def _from_stream(self, stream: streams.Stream, seed: int | None) -> tf.data.Dataset:
        dataset = streams.to_dataset(stream, lambda batch: self._element(self.rows(self._parts_of_batch(batch))), seed)
        return shard_by_rows(self._encoded(dataset, Data.of, rows_are_checked=True))

    def _parts_of_batch(self, batch: Any) -> Data:
        batch = tuple(batch) if isinstance(batch, list) and _holds_columns(batch) else batch
        data = Data(batch) if self._is_text_alone(batch, lambda: batch[-1]) else Data.of(batch)
        if isinstance(data.x, str | bytes):
            raise InputError("A generator or a PyDataset must give batches: lists of texts, not single texts.")
        return data

    def _is_text_alone(self, element: Any, second_column: Callable[[], Any]) -> bool:
        """For `predict`, two columns of text are a pair if the second has no label names, and else texts and labels."""
        if self.labelled or not isinstance(element, tuple) or len(element) != 2 or not self.encoding.TAKES_PAIRS:
            return False
        if isinstance(element[0], tuple | Mapping):
            return False
        spaces, seconds = list(filter(None, self.encoding.outputs.values())), _strings_in(second_column())
        others = [text for text in seconds if all(space.find(text) is None for space in spaces)]
        if 0 < len(others) < len(seconds):
            raise InputError(
                f"The second column has label names, but also {others[0]!r:.60}. "
                "Give predict the texts alone, or pairs as ((first, second),)."
            )
        return bool(others)

    # From tensors to ids.

    def _element(self, data: Data) -> Batch:
        """As Keras wants a dataset's elements."""
        if data.y is None and data.weights is not None:
            raise InputError("sample_weight needs labels.")
        return data.given() if data.y is not None or isinstance(data.x, tuple) else data.x

    def encode(self, data: Data, rows_are_checked: bool = True) -> Data:
        """Graph code from a batch of tensors to ids, with labels as the loss takes them."""
        if not ids.has_ids(data.x):
            data = self.encoding.encode_batch(data)
        else:
            inputs = _numbers_only(ids.completed(data.x))
            inputs = inputs if rows_are_checked else ids.checked(inputs, self.encoding.config)
            data = Data(inputs, None if data.y is None else self.encoding.encode_labels(data.y), data.weights)
        return self.weigh(data) if self.weigh and data.y is not None else data

    def _encoded(
        self, dataset: tf.data.Dataset, parts_of: Callable[[Any], Data], rows_are_checked: bool
    ) -> tf.data.Dataset:
        has_text = any(spec.dtype == tf.string for spec in tf.nest.flatten(dataset.element_spec))

        @tf.autograph.experimental.do_not_convert  # It would bury the messages of errors.
        def encode(*element: Any) -> Batch:
            is_tuple = isinstance(dataset.element_spec, tuple)
            return self._element(self.encode(parts_of(element if is_tuple else element[0]), rows_are_checked))

        # Batches that are read ahead from a generator would be lost between epochs.
        reads_ahead = has_text and dataset.cardinality() != tf.data.UNKNOWN_CARDINALITY
        return dataset.map(encode, num_parallel_calls=2 if reads_ahead else None)


def _holds_columns(batch: list[Any]) -> bool:
    return 2 <= len(batch) <= 3 and any(hasattr(part, "shape") and part.shape for part in batch[1:])


def _strings_in(column: Any) -> list[str]:
    if isinstance(column, tf.RaggedTensor):
        column = column.flat_values
    cells = keras.tree.flatten(to_python(column) if tf.is_tensor(column) else list(column))
    return to_python(to_strings([cell for cell in cells if isinstance(cell, str | bytes) and cell]))


def _numbers_only(inputs: Inputs) -> Inputs:
    """Without any text that came along with the ids, which cannot go to a device."""
    return {name: column for name, column in inputs.items() if column.dtype != tf.string}


def _weight_rows(weights: Any) -> Any:
    if isinstance(weights, Mapping):
        return {name: _weight_rows(column) for name, column in weights.items()}
    if weights is None:
        return None
    values = np.asarray(weights, np.float32)
    if not (np.isfinite(values) & (values >= 0)).all():
        raise InputError("Every sample_weight must be a finite number that is not negative.")
    return tf.constant(values)
