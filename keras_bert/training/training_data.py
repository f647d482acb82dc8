"""What the recipe may learn about the data of one `fit` before it trains, whatever form that has."""

import dataclasses
import functools
from collections.abc import Iterable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_bert.datafiles.label_cells import CLASSES, REGRESSION
from keras_bert.errors import InputError
from keras_bert.feeding.encoding import ONLY
from keras_bert.feeding.feeder import Feeder, can_be_read_twice, is_in_memory
from keras_bert.feeding.ids import has_ids
from keras_bert.feeding.in_memory import Data, count_examples
from keras_bert.scoring.label_space import LabelSpace
from keras_bert.text.packing import Inputs
from keras_bert.training.linear import LabelMatrix
from keras_bert.training.predictor import Arrays, joined

MOST_EXAMPLES, MOST_CLASSES = 12_000, 1000
_LEAST_OF_A_CLASS = 3


@dataclasses.dataclass(frozen=True)
class Rows:
    parts: list[Any]  # Of texts or of ids.

    def encoded(self, model: keras.Model) -> Iterable[Inputs]:
        predictor, feeder = model.predictor(), model.feeder(labelled=False)
        return (each for x in self.parts for each in ([x] if has_ids(x) else predictor.encoded_parts(feeder, x)[0]))

    def outputs(self, model: keras.Model, **options: Any) -> Arrays:
        """For each example, in order. See `Predictor.batches`."""
        return joined(model.predictor().batches(self.encoded(model), **options))


@dataclasses.dataclass(frozen=True)
class Sample(Rows):
    """Up to `MOST_EXAMPLES` at random, and a few of every class. For a task on tokens, each token is an example."""

    labels: LabelMatrix
    positions: list[np.ndarray] | None = None  # Of those tokens, in each row of `parts`.

    def outputs(self, model: keras.Model, **options: Any) -> Arrays:
        if self.positions is None:
            return super().outputs(model, **options)
        by_row = {}
        for rows, outputs in model.predictor().batches(self.encoded(model), **options):
            by_row.update({row: each[self.positions[row]] for row, each in zip(rows, outputs, strict=True)})
        return np.concatenate([by_row[row] for row in range(len(by_row))])

    @property
    def is_absent(self) -> np.ndarray:
        """The classes that have no example in all the data."""
        return np.asarray(~self.labels.targets.any(0) & (self.labels.kind != REGRESSION))


@dataclasses.dataclass
class TrainingData:
    """`data` is rows as the feeder gives them, or a dataset or a stream. `steps_per_epoch` is the user's."""

    feeder: Feeder
    data: Data
    steps_per_epoch: int | None = None

    @functools.cached_property
    def batches_per_epoch(self) -> float | None:
        """A dataset that does not know its length, as after a `filter`, is counted by reading it."""
        x = self.data.x
        if self.steps_per_epoch or not isinstance(x, tf.data.Dataset) or x.cardinality() != tf.data.UNKNOWN_CARDINALITY:
            return self.steps_per_epoch or self.feeder.count_batches(self.data)
        count = sum(1 for _ in self.feeder.dataset(self.data))
        if next(iter(x), None) is None:
            raise InputError("The dataset is empty, or can be read only once. Give fit steps_per_epoch.")
        return count

    @property
    def can_be_read_again(self) -> bool:
        return can_be_read_twice(self.data.x) or bool(not self.steps_per_epoch and self.batches_per_epoch)

    @functools.cached_property
    def sample(self) -> Sample | None:
        """None unless there is one output with labels, and data that can be read again."""
        space, data = self.feeder.encoding.outputs.get(ONLY), self.data
        if not space or (space.kind == CLASSES and space.size > MOST_CLASSES) or not self.can_be_read_again:
            return None
        if not is_in_memory(data.x):
            count = self.feeder.count_batches(data) or self.batches_per_epoch or 1
            return self._sample_of(space, map(Data.of, self.feeder.dataset(data)), count)
        if data.y is not None and not has_ids(data.x):  # Texts are tokenized only if they are chosen.
            return self._sample_of(space, [self.feeder.weigh(data) if self.feeder.weigh else data], 1)
        return self._sample_of(space, [self.feeder.encode(data)], 1)

    def _sample_of(self, space: LabelSpace, batches: Iterable[Data], count: float) -> Sample | None:
        rng, seen = np.random.default_rng(0), np.zeros(space.size, int)
        parts, positions, targets, weights = [], [], [], []
        for batch in batches:
            if batch.y is None:
                return None
            y, weight, per_row = self._flat(batch)
            is_row_chosen = rng.random(len(y) // per_row) * np.count_nonzero(weight) * count < MOST_EXAMPLES
            is_chosen, is_id = np.repeat(is_row_chosen, per_row), y.ndim == 1 and space.kind == CLASSES
            for label in np.flatnonzero(seen < _LEAST_OF_A_CLASS) if space.kind != REGRESSION else ():
                first = np.flatnonzero((y == label if is_id else y[:, label] > 0) & (weight > 0))[:_LEAST_OF_A_CLASS]
                is_chosen[first], seen[label] = True, seen[label] + len(first)
            if not len(chosen := np.flatnonzero(is_chosen & (weight > 0))):
                continue
            targets.append(y[chosen, None] == np.arange(space.size) if is_id else y[chosen].reshape(len(chosen), -1))
            weights.append(weight[chosen])
            rows, starts = np.unique(chosen // per_row, return_index=True)
            parts.append(tf.nest.map_structure(functools.partial(tf.gather, indices=rows), batch.x))
            positions += np.split(chosen % per_row, starts[1:])
        if not targets:
            return None
        labels = LabelMatrix(space.kind, np.concatenate(targets).astype(np.float32), np.concatenate(weights))
        return Sample(parts, labels, positions if self.feeder.encoding.LABELS_TOKENS else None)

    def _flat(self, batch: Data) -> tuple[np.ndarray, np.ndarray, int]:
        """The label and the weight of each example, or of each token, and how many of them a row has."""
        if self.feeder.encoding.LABELS_TOKENS:
            y, weights = map(np.asarray, self.feeder.encoding.unpack(batch.given())[1][ONLY])
            return y.reshape(weights.size, *y.shape[weights.ndim :]), weights.ravel(), weights.shape[1]
        weights = np.ones(count_examples(batch.x)) if batch.weights is None else np.ravel(batch.weights)
        return np.asarray(batch.y), weights, 1
